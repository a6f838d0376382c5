"""Permits and allowances against limits, on the pure core."""

import random

import pytest

from roundabout.v1 import record_pb2
from roundabout_sidecar.core import claims, events
from roundabout_sidecar.core.lifecycle import presence
from roundabout_sidecar.core.state import MEASURES
from tests.core.simulation import POLICY, Core, RandomRun
from tests.support.events import Sender

DOLLAR = 1_000_000
DAILY = '[owners."*"]\ndaily_cost_usd = 0.5\n'


def granted(core):
    answers = (record.command.answer for record in core.records("permit", "answer"))
    return sum(answer.verdict == record_pb2.VERDICT_GRANTED for answer in answers)


def ask(worker, number, cents=40, **permit):
    return worker.request(f"q{number}", permit={"reserve_micro_usd": cents * 10_000, **permit})


@pytest.mark.parametrize("call_id", ["", "same"])
@pytest.mark.parametrize("same_request_id", [False, True])
def test_each_permit_reserves_whatever_ids_it_has(call_id, same_request_id):
    core, worker = Core(""), Sender()
    core.store(worker.started(limits={"cost_micro_usd": DOLLAR}))
    core.store(*(ask(worker, 0 if same_request_id else n, call_id=call_id) for n in range(10)))
    assert granted(core) == 2


def test_a_call_releases_one_reservation_that_named_no_call():
    core, worker = Core(""), Sender()
    core.store(worker.started(limits={"cost_micro_usd": DOLLAR}))
    core.store(ask(worker, 0, tool="buy"), ask(worker, 1, tool="buy"))
    core.store(worker.tool_started("c1", "other"), worker.tool_completed("c1"), ask(worker, 2))
    assert granted(core) == 2
    core.store(worker.tool_started("c2", "buy"), worker.tool_completed("c2"))
    core.store(ask(worker, 3), ask(worker, 4))
    assert granted(core) == 3


def test_a_reservation_does_not_lapse_while_its_call_is_open():
    core, worker = Core(""), Sender()
    core.store(worker.started(limits={"cost_micro_usd": DOLLAR}), ask(worker, 0, 90, call_id="m"))
    core.store(worker.progress(model_started={"call_id": "m"}))
    core.advance(601)
    core.store(ask(worker, 1))
    assert granted(core) == 1


def test_a_worker_given_up_as_lost_keeps_its_reservation_until_it_lapses():
    core, parent, child = Core(""), Sender("p"), Sender("c")
    core.store(parent.started(limits={"cost_micro_usd": DOLLAR}))
    core.store(child.started(parent_id="p"), ask(child, 0, 90, call_id="m"), stream_id=1)
    core.store(child.progress(model_started={"call_id": "m"}), stream_id=1)
    presence.detach(core.world, core.worker("c"), 1)
    core.advance(61)
    assert core.view("c").ending.outcome == record_pb2.OUTCOME_LOST
    core.world.forget_finished(core.world.changes)
    core.store(ask(parent, 1))
    assert granted(core) == 1

    core.advance(540)
    core.store(ask(parent, 2))
    assert granted(core) == 2
    core.world.forget_finished(core.world.changes)
    assert [worker_id for *_, worker_id in core.world.workers] == ["p"]


def test_a_child_that_runs_again_cannot_use_an_allowance_that_has_gone_to_another():
    core, parent, first, second = Core(""), Sender("p"), Sender("a"), Sender("b")
    whole = {"cost_micro_usd": DOLLAR}
    core.store(parent.started(limits=whole), parent.spawned("a", limits=whole), first.failed())
    core.store(parent.spawned("b", limits=whole), second.started(), ask(second, 0, 90))
    again = Sender("a", attempt="a2")
    core.store(again.started(), ask(again, 1, 90))
    assert granted(core) == 1


def test_a_superseded_attempts_spend_counts_once():
    core, old, new = Core(""), Sender(attempt="a1"), Sender(attempt="a2")
    core.store(
        old.started(limits={"cost_micro_usd": DOLLAR}),
        new.started(limits={"cost_micro_usd": DOLLAR}),
    )
    late = old.usage(cost_micro_usd=50 * DOLLAR)
    assert core.apply(late).status == events.SUPERSEDED
    core.apply(late)
    view = core.view("w1")
    assert (view.totals.cost_micro_usd, view.totals.turns) == (50 * DOLLAR, 1)
    assert [command.kind for command in view.commands] == ["cancel"]


def test_a_call_that_skips_its_approval_is_reported():
    core, worker = Core(), Sender()
    core.store(ask(worker, 0, 0, call_id="c1", tool="deploy"))
    core.command("w1", answer={"request_id": "q0", "verdict": "VERDICT_GRANTED"})
    core.store(worker.tool_started("c1", "deploy"), worker.tool_started("c2", "deploy"))
    [warning] = core.records("guard")
    assert (warning.guard.rule, warning.guard.call_id) == ("approval", "c2")


def reserved_under(top, measure):
    return sum(
        getattr(r, measure) for each in top.subtree() for r in each.state.reservations.values()
    )


def set_aside_for(worker):
    """By walking the tree, which the running totals are there to avoid."""
    held = worker.state.reservations.values()
    below = sum(each.cost for each in held) + sum(map(set_aside_for, worker.children.values()))
    return max(below, (claims.allowance(worker) or 0) - worker.state.subtree.cost)


@pytest.mark.parametrize("seed", range(25))
def test_granted_reservations_never_exceed_a_limit(seed):
    core, dice = (
        Core(POLICY.replace('["block", "cancel"]', '["notify"]') + DAILY),
        random.Random(seed),
    )
    run, grants = RandomRun(core, seed), 0
    for number in range(200):
        run.step()
        if not run.senders:
            continue
        name = dice.choice(sorted(run.senders))
        permit = {"call_id": dice.choice(["", "c1", "c2"]), "tool": dice.choice(["", "search"])}
        before = len(core.records())
        core.apply(ask(run.senders[name], f"p{number}", dice.randint(1, 9), **permit))
        answers = [r.command.answer for r in core.records()[before:] if r.type == "permit"]

        owner = core.world.owners["default"]
        roots = [each for each in core.world.workers.values() if not each.ancestors]
        assert owner.claims.set_aside == sum(map(set_aside_for, roots))
        for each in core.world.workers.values():
            assert each.claims[:4] == tuple(reserved_under(each, m) for m in MEASURES)
        if [answer.verdict for answer in answers] != [record_pb2.VERDICT_GRANTED]:
            continue
        grants += 1
        worker = core.worker(name)
        for node in (worker, *worker.ancestors):
            for measure in ("cost", "calls" if permit["tool"] else "turns"):
                if (limit := getattr(node.state.limits, measure)) is not None:
                    assert (
                        getattr(node.state.subtree, measure) + reserved_under(node, measure)
                        <= limit
                    )
        assert owner.state.cost + sum(reserved_under(each, "cost") for each in roots) <= DOLLAR / 2
    assert grants
