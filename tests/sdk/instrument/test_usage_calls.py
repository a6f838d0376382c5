"""A program that reports its own usage, and is instrumented too."""

import pytest

import roundabout
from tests.sdk.instrument.agents_by_hand import APIS, client_for, create, tokens

TURN = (50, 30, 20, 7)


@pytest.mark.parametrize("api", APIS)
def test_a_call_counts_once_and_another_with_the_same_tokens_counts_too(provider, log, api):
    with roundabout.worker("Ask") as worker:
        used = create(client_for(api), api).usage
        given = used.prompt_tokens if api == "chat" else used.input_tokens
        worker.usage(input_tokens=given, output_tokens=8)
        receipt = worker.usage(input_tokens=given, output_tokens=7)
        worker.usage(input_tokens=given, output_tokens=7)
    assert tokens(log) == [TURN, (given, 0, 0, 8), (given, 0, 0, 7)]
    assert receipt.status == "stored"


def test_it_may_be_reported_before_its_stream_has_ended(provider, log):
    options = {"stream": True, "stream_options": {"include_usage": True}}
    with roundabout.worker("Ask") as worker:
        for chunk in create(client_for("chat"), "chat", **options):
            if used := chunk.usage:
                worker.usage(input_tokens=used.prompt_tokens, output_tokens=used.completion_tokens)
    assert tokens(log) == [TURN]


def test_a_cost_is_never_dropped(provider, log, caplog):
    with roundabout.worker("Ask") as worker:
        create(client_for("chat"), "chat")
        worker.usage(input_tokens=100, output_tokens=7, cost_usd=1)
    assert tokens(log) == [TURN, (100, 0, 0, 7)]
    assert "counts twice" in caplog.text
