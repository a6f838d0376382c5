"""The gateway's own totals, with a sidecar and without."""

import asyncio

import pytest

import roundabout
from roundabout_sidecar.wrappers.gateway.spend import Spend

# At $2.50 and $10 a million, this is $0.35.
CALL = {"model": "gpt-4o", "input_tokens": 100_000, "output_tokens": 10_000}
CHEAP = '[prices."gpt-4o"]\ninput = 0.1\noutput = 0.1\n'


async def test_a_budget_holds_with_no_sidecar():
    spend = Spend(0.70)
    for _ in range(3):
        assert await spend.refusal() is None
        spend.add(CALL)
    assert await spend.refusal() == "it has used $1.05, over the limit of $0.70"


@pytest.mark.parametrize(
    ("calls", "line"),
    [
        ([], "no model call came through the gateway"),
        ([CALL], "1 model call, 2 tool calls, 110,000 tokens, $0.35"),
        ([CALL | {"estimated": True}], "1 model call, 2 tool calls, 110,000 tokens, ~$0.35"),
        (
            [CALL | {"model": "home-made"}],
            "1 model call, 2 tool calls, 110,000 tokens, cost unknown;"
            " the cost of 1 model call is unknown",
        ),
        (
            [{}],
            "1 model call, 2 tool calls, tokens unknown, cost unknown;"
            " the cost of 1 model call is unknown",
        ),
        (
            [CALL, {"model": "gpt-4o"}],
            "2 model calls, 2 tool calls, at least 110,000 tokens, at least $0.35;"
            " the cost of 1 model call is unknown",
        ),
    ],
)
def test_the_summary_marks_what_is_estimated_or_unknown(calls, line):
    spend = Spend()
    spend.count_tool_calls(2)
    for usage in calls:
        spend.add(usage)
    assert spend.summary() == line


def test_a_call_that_failed_unanswered_is_free():
    spend = Spend()
    spend.add({"model": "gpt-4o"}, failed=True)
    assert spend.summary() == "1 model call, 0 tool calls, 0 tokens, $0.00"


def test_it_says_when_a_budget_cannot_hold(caplog):
    spend = Spend(1)
    spend.add(CALL | {"model": "unheard-of"})
    assert spend.summary().endswith("so the budget could not be enforced in full")
    assert "not fully enforced: a call to unheard-of has no known cost" in caplog.text


async def test_a_sidecar_with_other_prices_decides_while_it_answers(start_sidecar, monkeypatch):
    sidecar = start_sidecar(CHEAP)
    monkeypatch.setenv("ROUNDABOUT_ADDRESS", sidecar.address)
    spend = Spend(0.10)
    async with roundabout.worker("task", budget_usd=0.10) as worker:
        spend.defer_to_sidecar(worker)
        assert await asyncio.to_thread(roundabout.flush)
        worker.usage(**CALL)
        spend.add(CALL)
        assert await spend.refusal() is None
        assert (await asyncio.to_thread(spend.summary)).endswith("110,000 tokens, $0.011")

        sidecar.kill()
        worker.usage(**CALL)
        spend.add(CALL)
        assert await spend.refusal() == "it has used $0.70, over the limit of $0.10"
