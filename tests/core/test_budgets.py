import asyncio

import pytest

from roundabout.v1 import state_pb2
from roundabout_sidecar.core.state import MAX_OPEN_CALLS
from tests.support.daemon import refusal
from tests.support.events import Sender
from tests.support.permits import ask_permit, permit, verdicts

DOLLAR = 1_000_000
DAY = 86_400_000_000


async def five_children_sharing_a_dollar(daemon):
    root, children = Sender("root"), [Sender(f"c{n}") for n in range(5)]
    await daemon.store(root.started(limits={"cost_micro_usd": DOLLAR}))
    await daemon.store(*(child.started(parent_id="root") for child in children))
    return root, children


async def cancelled(daemon):
    return [
        each.worker_id
        for each in await daemon.records("command")
        if each.command.HasField("cancel")
    ]


async def test_children_overspending_at_once_raise_one_alert_and_are_all_cancelled(daemon):
    root, children = await five_children_sharing_a_dollar(daemon)
    await asyncio.gather(*(daemon.store(c.usage(cost_micro_usd=300_000)) for c in children))
    for _ in range(2):
        assert await daemon.alerts() == [("root", "budget", "cost")]
        assert sorted(await cancelled(daemon)) == ["c0", "c1", "c2", "c3", "c4", "root"]
        assert (await daemon.worker(root)).subtree_totals.cost_micro_usd == 1_500_000
        await daemon.restart()
        await daemon.store(children[0].usage(cost_micro_usd=0))


async def test_with_permits_parallel_children_cannot_overspend(daemon):
    _, children = await five_children_sharing_a_dollar(daemon)
    asks = [permit(c, c.ref.worker_id, reserve_micro_usd=300_000) for c in children]
    await asyncio.gather(*map(daemon.store, asks))
    assert sorted((await verdicts(daemon)).values()) == ["budget.cost"] * 2 + ["granted"] * 3
    guards = [(each.guard.rule, each.guard.refused) for each in await daemon.records("guard")]
    assert guards == [("budget.cost", True)] * 2
    await daemon.restart()
    assert await ask_permit(daemon, children[0], "big", reserve_micro_usd=100_001) == "budget.cost"
    assert await ask_permit(daemon, children[0], "fits", reserve_micro_usd=100_000) == "granted"
    assert await daemon.alerts() == []


@pytest.mark.parametrize("release", ["call ends", "worker ends", "expiry"])
async def test_a_reservation_is_released(start_daemon, release):
    daemon = await start_daemon("[control]\npermit_seconds = 10")
    _, (holder, other, *_) = await five_children_sharing_a_dollar(daemon)
    assert await ask_permit(daemon, holder, "all", reserve_micro_usd=DOLLAR) == "granted"
    await daemon.advance(9)
    assert await ask_permit(daemon, other, "early") == "budget.cost"
    if release == "expiry":
        await daemon.advance(2)
    else:
        await daemon.store(holder.usage("all") if release == "call ends" else holder.result())
    assert await ask_permit(daemon, other, "late", reserve_micro_usd=DOLLAR) == "granted"


@pytest.mark.parametrize(("in_code", "in_policy"), [(2, 9), (9, 2)])
@pytest.mark.parametrize("measure", ["cost", "tokens", "turns", "calls"])
async def test_the_stricter_limit_holds_for_the_subtree(start_daemon, measure, in_code, in_policy):
    key, field, unit = (measure, measure, 1)
    if measure == "cost":
        key, field, unit = "cost_usd", "cost_micro_usd", DOLLAR
    daemon = await start_daemon(f"[workers.lead.budget]\n{key} = {in_policy}")
    root, child = Sender("root"), Sender("child")
    [receipt] = await daemon.store(root.started(name="lead", limits={field: in_code * unit}))
    assert getattr(receipt.terms.limits, field) == 2 * unit

    def one_of_each(w):
        return w.usage(cost_micro_usd=DOLLAR, cache_read_tokens=1), w.tool_completed(tool="t")

    await daemon.store(child.started(parent_id="root"), *one_of_each(root), *one_of_each(child))
    assert await daemon.alerts() == []
    assert await ask_permit(daemon, child, "p", "t" * (measure == "calls")) == f"budget.{measure}"
    await daemon.store(*one_of_each(child))
    assert await daemon.alerts() == [("root", "budget", measure)]
    assert await cancelled(daemon) == ["root", "child"]


@pytest.mark.parametrize(("in_code", "in_policy"), [(5, 20), (20, 5)])
async def test_the_stricter_time_limit_holds_for_the_subtree(start_daemon, in_code, in_policy):
    daemon = await start_daemon(f"[deadline]\nseconds = {in_policy}")
    await daemon.store(Sender("root").started(limits={"timeout_ms": in_code * 1000}))
    await daemon.advance(4)
    [receipt] = await daemon.store(Sender("child").started(parent_id="root"))
    assert (receipt.terms.limits.timeout_ms, await cancelled(daemon)) == (1000, [])
    await daemon.advance(1)
    assert await cancelled(daemon) == ["root", "child"]


async def test_spend_adds_up_over_attempts(daemon):
    for attempt in ("a1", "a2"):
        w = Sender(attempt=attempt)
        await daemon.store(w.started(limits={"turns": 1}), w.usage())
    assert await daemon.alerts() == [("w1", "budget", "turns")]


async def test_an_owners_day_spans_runs_and_restarts(start_daemon):
    daemon = await start_daemon('owners."*".daily_cost_usd = 1\nowners.ann.daily_cost_usd = 5')
    first, second, ann = Sender("first"), Sender("second", "r2"), Sender("ann", owner="ann")
    await daemon.store(first.usage(cost_micro_usd=700_000), first.result())
    await daemon.restart()
    assert await ask_permit(daemon, second, "p", reserve_micro_usd=400_000) == "budget.daily_cost"
    await daemon.store(second.usage(cost_micro_usd=400_000), ann.usage(cost_micro_usd=2 * DOLLAR))
    assert await daemon.alerts() == [("second", "budget", "daily_cost")]
    assert await cancelled(daemon) == ["second"]


async def test_a_worker_blocked_for_the_day_goes_on_the_next(start_daemon):
    daemon = await start_daemon('budget.ladder = ["block"]\nowners."*".daily_cost_usd = 1')
    w = Sender()
    await daemon.store(w.usage(cost_micro_usd=2 * DOLLAR))
    assert await ask_permit(daemon, w, "today") == "alert.budget"
    daemon.clock.wall_offset += DAY
    assert await ask_permit(daemon, w, "tomorrow") == "granted"
    await daemon.store(w.usage("tomorrow", cost_micro_usd=1))
    assert not (await daemon.worker(w)).alerts


@pytest.mark.parametrize(
    ("usage", "cost"),
    [
        ({"model": "big-1"}, 1000 * 3 + 100 * 0.5 + 10 * 3 + 15),
        ({"model": "big-mini-1"}, 1111),
        ({"model": "big[1m]"}, 2222),
        ({"model": "big-1", "cost_micro_usd": 0}, 0),
    ],
)
async def test_cost_is_the_workers_figure_or_else_the_closest_price(start_daemon, usage, cost):
    daemon = await start_daemon("""[prices]
        "big*" = {input = 3, output = 15, cache_read = 0.5}
        "big-mini*" = {input = 1, output = 1}
        "big[1m]" = {input = 2, output = 2}""")
    w, cached = Sender(), {"cache_read_tokens": 100, "cache_write_tokens": 10}
    await daemon.store(w.usage(input_tokens=1000, output_tokens=1, **cached, **usage))
    totals = (await daemon.worker(w)).totals
    assert (totals.cost_micro_usd, totals.unpriced_turns) == (cost, 0)


async def test_each_omitted_turn_without_a_price_counts_as_unpriced(start_daemon):
    daemon, w = await start_daemon("[prices]\nknown = {input = 2, output = 2}"), Sender()
    usage = [{"model": model, "input_tokens": 50, "turns": 5} for model in ("known", "unknown")]
    await daemon.store(w.progress(omitted={"turns": 10, "usage": usage}))
    totals = (await daemon.worker(w)).totals
    assert (totals.cost_micro_usd, totals.turns, totals.unpriced_turns) == (100, 10, 5)


async def test_unknown_cost_under_a_dollar_limit_warns_without_cancelling(daemon):
    _, (child, *_) = await five_children_sharing_a_dollar(daemon)
    await daemon.store(child.usage(input_tokens=5), Sender("free").usage(input_tokens=5))
    await daemon.advance(5)
    assert await daemon.alerts() == [("root", "budget", "unknown_cost")]
    assert await cancelled(daemon) == []


async def test_allowances_are_carved_from_the_parent_and_what_is_unspent_returns(daemon):
    root, a, wish = Sender("root"), Sender("a"), {"cost_micro_usd": 600_000}
    await daemon.store(root.started(limits={"cost_micro_usd": DOLLAR}))
    receipts = await daemon.store(root.spawned("a", limits=wish), root.spawned("b", limits=wish))
    assert [each.terms.limits.cost_micro_usd for each in receipts] == [600_000, 400_000]
    await daemon.restart()
    [third] = (await daemon.publish(root.spawned("c", limits=wish))).receipts
    assert third.refusal.code == state_pb2.REFUSAL_CODE_LIMIT
    assert (await refusal(daemon.worker("c")))[0] == "not_found"
    assert await ask_permit(daemon, root, "own") == "budget.cost"

    [started] = await daemon.store(a.started(limits={"cost_micro_usd": 9 * DOLLAR}))
    assert started.terms.limits.cost_micro_usd == 600_000
    assert await ask_permit(daemon, a, "m", reserve_micro_usd=600_000) == "granted"
    await daemon.store(a.usage("m", cost_micro_usd=100_000), a.result())
    [third] = await daemon.store(root.spawned("c", limits=wish))
    assert third.terms.limits.cost_micro_usd == 500_000


async def test_calls_beyond_those_that_are_tracked_count_once(daemon):
    worker, calls = Sender(), [f"c{n}" for n in range(MAX_OPEN_CALLS + 44)]
    await daemon.store(worker.started(), *map(worker.tool_started, calls))
    await daemon.store(*(worker.tool_completed(call, call) for call in [*calls, "never started"]))
    assert (await daemon.worker(worker)).totals.calls == len(calls) + 1
