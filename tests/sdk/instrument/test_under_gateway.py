"""A process that reports its own calls, behind a gateway."""

import sys

import openai
import pytest

import roundabout
from roundabout._types.gateway import REPORTED_HEADER, URL_VARIABLE
from roundabout_sidecar.wrappers.gateway.server import Settings, running_in_thread
from roundabout_sidecar.wrappers.gateway.spend import Spend
from tests.sdk.instrument.agents_by_hand import client_for, create, tokens, tool_events
from tests.support.provider import Call, Turn, turns

TURN = (50, 30, 20, 7)
# It never calls instrument().
PROGRAM = """
import openai, roundabout

def ask():
    list(client.chat.completions.create(model="m", messages=[], stream=True))

@roundabout.tool
def search():
    return "nothing"

client = openai.OpenAI()
with roundabout.worker("Ask", worker_id="inner") as worker:
    ask()
    search()
    with worker.model_call("m") as call:
        ask()
        call.usage(input_tokens=1)
ask()
"""


def test_each_call_counts_once_under_run(provider, log, instrument_sidecar):
    provider.reset(turns(Turn(calls=[Call("search")]), "done"))
    ran = instrument_sidecar.cli(
        "run", "--gateway", "--worker-id", "outer", "--", sys.executable, "-c", PROGRAM
    )
    by_worker = sorted(
        zip((r.worker_id for r in log("worker_model_ended")), tokens(log), strict=True)
    )
    assert by_worker == [("inner", (1, 0, 0, 0)), ("inner", TURN), ("outer", TURN)]
    assert tool_events(log) == ["started", "completed"]
    assert "3 model calls, 1 tool call, 215 tokens" in ran.stderr
    assert not any(REPORTED_HEADER in each.headers for each in provider.requests)


def test_the_gateway_keeps_its_own_total_of_calls_that_it_does_not_report(provider, log):
    spend = Spend(budget_usd=0.0001)
    with roundabout.worker("Run") as root:
        settings = Settings({"openai": provider.url}, root=root, spend=spend)
        with running_in_thread(settings) as gateway:
            client = client_for("chat", base_url=gateway.base_url("openai"))
            options = {"model": "gpt-4o", "messages": [], "extra_headers": {REPORTED_HEADER: "1"}}
            send = client.chat.completions.create
            with root.model_call():
                list(send(**options, stream=True))
                with pytest.raises(openai.BadRequestError, match="Roundabout stopped"):
                    send(**options)
    assert (provider.calls, spend.model_calls, tokens(log)) == (1, 1, [(0, 0, 0, 0)])


def test_the_header_goes_only_to_the_gateway(provider, log, monkeypatch):
    monkeypatch.setenv(URL_VARIABLE, f"{provider.url}/secret")
    with roundabout.worker("Ask"):
        create(client_for("chat"), "chat")
        create(client_for("chat", base_url=f"{provider.url}/secret/openai"), "chat")
    assert [REPORTED_HEADER in each.headers for each in provider.requests] == [False, True]


def test_a_gateway_that_stands_alone_ignores_the_header(provider, log):
    with running_in_thread(Settings({"openai": provider.url})) as gateway:
        url = gateway.base_url("openai", log.run_id)
        create(client_for("chat", base_url=url), "chat", extra_headers={REPORTED_HEADER: "1"})
    assert tokens(log) == [TURN]
