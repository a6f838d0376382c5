"""Spend that cannot be counted is said to be so, and a limit warns before it is passed."""

import pytest

from roundabout_sidecar.core.policy import parse_policy
from tests.support.events import Sender

DOLLAR = 1_000_000
TWO_DOLLARS = {"cost_micro_usd": 2 * DOLLAR}
DAILY = '[owners."*"]\ndaily_cost_usd = 2\n'
STOP = "[budget]\nstop_on_unknown_cost = true\n"


async def standing(daemon, worker):
    return {alert.rule: alert for alert in (await daemon.worker(worker)).alerts}


@pytest.mark.parametrize(
    "policy, root_limits, own_limits, alerted",
    [
        ("", {}, TWO_DOLLARS, "child"),
        ("", {}, {"tokens": 1000}, "child"),
        ("", TWO_DOLLARS, {}, "root"),
        (DAILY, {}, {}, "root"),
        ("[prices.m]\ninput = 1\noutput = 1", {}, TWO_DOLLARS, "child"),
    ],
)
async def test_a_call_with_no_usage_is_unmeasured_and_names_the_remedy(
    start_daemon, policy, root_limits, own_limits, alerted
):
    daemon, root, child = await start_daemon(policy), Sender("root"), Sender("child")
    await daemon.store(
        root.started(limits=root_limits), child.started(parent_id="root", limits=own_limits)
    )
    [receipt] = await daemon.store(child.usage())
    assert await daemon.alerts() == [(alerted, "budget", "no_usage")]
    alert = (await standing(daemon, alerted))["no_usage"]
    assert alert.action == "notify"
    for text in (alert.message, receipt.warning):
        assert 'stream_options={"include_usage": True}' in text and "stream_usage=True" in text
    await daemon.restart()
    totals = (await daemon.worker(root)).subtree_totals
    assert (totals.turns, totals.unpriced_turns, totals.unmeasured_turns) == (1, 1, 1)


async def test_a_failed_call_or_a_reported_zero_is_not_unmeasured(daemon):
    worker = Sender()
    failed = {"usage": {"model": "m"}, "error": "429"}
    receipts = await daemon.store(
        worker.started(limits=TWO_DOLLARS),
        worker.progress(model_ended=failed),
        worker.usage(cost_micro_usd=0),
        worker.result(),
    )
    assert not any(receipt.warning for receipt in receipts)
    assert (await daemon.worker(worker)).totals.unpriced_turns == 0
    assert await daemon.alerts() == []


async def test_a_call_whose_tokens_are_estimated_for_lack_of_usage_alerts(start_daemon):
    daemon, root, child = await start_daemon(), Sender("root"), Sender("child")
    await daemon.store(root.started(limits=TWO_DOLLARS), child.started(parent_id="root"))
    usage = {"model": "m", "input_tokens": 9, "cost_micro_usd": 9, "estimated": True}
    await daemon.store(child.usage(**usage))
    assert await daemon.alerts() == []
    await daemon.store(child.progress(model_ended={"usage": usage, "no_usage": True}))
    await daemon.restart()
    await daemon.store(child.usage(**usage))
    assert "stream_usage=True" in (await standing(daemon, root))["no_usage"].message


async def test_shed_calls_with_no_usage_stay_unmeasured(daemon):
    worker = Sender()
    shed = {"turns": 3, "usage": [{"model": "m", "turns": 3}]}
    _, receipt = await daemon.store(
        worker.started(limits=TWO_DOLLARS), worker.progress(omitted=shed)
    )
    assert "no usage" in receipt.warning
    assert (await daemon.worker(worker)).totals.unmeasured_turns == 3


async def test_an_unknown_price_warns_only_under_a_dollar_limit(daemon):
    limited, free = Sender("limited"), Sender("free")
    await daemon.store(limited.started(limits=TWO_DOLLARS), free.started(limits={"tokens": 99}))
    warned, quiet = await daemon.store(limited.usage(input_tokens=5), free.usage(input_tokens=5))
    assert "a call to m has no known cost" in warned.warning and "[prices]" in warned.warning
    assert not quiet.warning


@pytest.mark.parametrize("usage", [{}, {"input_tokens": 5}])
@pytest.mark.parametrize("from_the_start", [True, False])
async def test_policy_can_stop_on_unknown_cost(start_daemon, usage, from_the_start):
    daemon, worker = await start_daemon(STOP if from_the_start else ""), Sender()
    await daemon.store(worker.started(limits=TWO_DOLLARS), worker.usage(**usage))
    assert bool((await daemon.worker(worker)).commands) == from_the_start
    await daemon.engine.set_policy(parse_policy(STOP))
    assert [each.kind for each in (await daemon.worker(worker)).commands] == ["cancel"]


@pytest.mark.parametrize("limits", [TWO_DOLLARS, {"tokens": 1000}, {"turns": 10}])
async def test_a_limit_on_unseen_model_calls_warns_once_evident_and_at_the_ending(daemon, limits):
    worker = Sender()
    calls = [worker.started(limits=limits)]
    calls += [worker.tool_started(f"c{n}", args={"n": n}) for n in range(7)]
    receipts = await daemon.store(*calls, worker.result())
    assert [n for n, receipt in enumerate(receipts) if "not measured" in receipt.warning] == [5, 8]


async def test_model_calls_that_a_child_reports_or_that_are_open_have_been_seen(daemon):
    root, child = Sender("root"), Sender("child")
    receipts = await daemon.store(
        root.started(limits={"turns": 9}),
        child.started(parent_id="root", limits={"turns": 9}),
        child.progress(model_started={"call_id": "m1"}),
        *(w.tool_started(f"c{n}", args={"n": n}) for w in (root, child) for n in range(6)),
        child.usage("m1", cost_micro_usd=1),
        child.result(),
        root.result(),
    )
    assert not any(receipt.warning for receipt in receipts)


@pytest.mark.parametrize(
    "section, rule", [("budget]\n", "cost"), ("owners.'*']\ndaily_", "daily_cost")]
)
async def test_a_warning_at_four_fifths_only_notifies_and_clears(start_daemon, section, rule):
    daemon, worker = await start_daemon(f"[{section}cost_usd = 1"), Sender()
    await daemon.store(worker.started(), worker.usage(cost_micro_usd=799_999))
    assert not await standing(daemon, worker)
    await daemon.store(worker.usage(cost_micro_usd=1, estimated=True))
    [(raised, alert)] = (await standing(daemon, worker)).items()
    assert (raised, alert.action) == (f"near_{rule}", "notify")
    assert "~$0.80" in alert.message and "80% of the" in alert.message
    assert not (await daemon.worker(worker)).commands

    await daemon.engine.set_policy(parse_policy(f"[{section}cost_usd = 2"))
    assert not await standing(daemon, worker)
    await daemon.store(worker.usage(cost_micro_usd=DOLLAR))
    assert list(await standing(daemon, worker)) == [f"near_{rule}"]
    await daemon.store(worker.usage(cost_micro_usd=DOLLAR))
    assert list(await standing(daemon, worker)) == [rule]


async def test_a_late_report_of_a_child_that_timed_out_stops_its_parents_tree(daemon):
    root, child, sibling = Sender("root"), Sender("child"), Sender("sibling")
    await daemon.store(
        root.started(limits={"cost_micro_usd": DOLLAR}),
        sibling.started(parent_id="root"),
        child.started(parent_id="root", limits={"timeout_ms": 1000}),
    )
    await daemon.advance(15)
    assert (await daemon.worker(child)).ended_at_us
    await daemon.store(child.usage(cost_micro_usd=50 * DOLLAR))
    assert "used $50.00, over the limit of $1.00" in (await standing(daemon, root))["cost"].message
    for worker in (root, sibling):
        assert [each.kind for each in (await daemon.worker(worker)).commands] == ["cancel"]
