"""Pause and resume, and the `limit` command."""

import pytest

from roundabout.v1.record_pb2 import VERDICT_DENIED, VERDICT_GRANTED
from tests.core.simulation import OBEYS, Core
from tests.support.events import Sender

PAUSING = '[budget]\nladder = ["pause"]\n[deadline]\nladder = ["pause"]\n'
DOLLAR = 1_000_000
AS_PARENT = {"issuer": {"worker_id": "w1"}}


def family(policy="", child_obeys=OBEYS, **limits):
    core, parent, child = Core(policy), Sender(), Sender("child")
    core.store(parent.started(obeys=OBEYS, limits=limits), stream_id=1)
    core.store(child.started(parent_id="w1", obeys=child_obeys), stream_id=2)
    return core, parent, child


def spend(core, worker, dollars):
    core.store(worker.usage(cost_micro_usd=round(dollars * DOLLAR)))


def budget(dollars):
    return {"cost_micro_usd": round(dollars * DOLLAR)}


def set_budget(dollars):
    return {"limits": budget(dollars)}


def ask_permit(core, worker, request_id, **permit):
    core.store(worker.request(request_id, permit=permit))
    answer = core.sent("answer")[-1].answer
    return answer.verdict, answer.rule


def test_a_pause_holds_a_subtree_with_later_workers_and_attempts_and_nobody_is_stuck():
    core, _, _ = family()
    assert len(core.command("w1", pause={}, reason="lunch", actor="ada").workers) == 2
    assert (core.terms("child").paused, core.terms("child").pause_reason) == (True, "lunch")
    for start in (
        Sender("late").started(parent_id="child", obeys=OBEYS),
        Sender(attempt="a2").started(obeys=OBEYS),
    ):
        assert core.apply(start, 3).terms.paused
    core.advance(3600)
    paused = core.view("late").paused
    assert (paused.worker_id, paused.actor, paused.reason) == ("w1", "ada", "lunch")
    assert core.worker("late").state.status == "waiting"
    assert not core.records("alert")

    assert core.refusal("child", resume={}) == (
        "FORBIDDEN",
        "the pause stands on w1; resume it there",
    )
    assert len(core.command("w1", resume={}).workers) == 3
    assert not core.terms("late").paused
    core.advance(29)
    assert not core.records("alert")
    core.advance(2)
    assert [each.worker_id for each in core.records("alert")] == ["late"]
    assert core.refusal("w1", resume={})[0] == "NOT_FOUND"


def test_a_call_that_hangs_is_stuck_even_while_its_worker_is_paused():
    core, _, child = family()
    core.store(child.tool_started())
    core.command("w1", pause={})
    core.advance(31)
    assert [alert.rule for alert in core.view("child").alerts] == ["tool_call"]


def test_a_resume_says_which_pause_still_stands():
    core, _, _ = family()
    core.command("w1", pause={})
    core.command("child", pause={}, actor="ada", reason="look at this")
    response = core.command("w1", resume={})
    assert response.warning == "r1/child is still paused by ada: look at this"
    assert (core.terms("w1").paused, core.terms("child").paused) == (False, True)


def test_a_whole_run_is_paused_and_resumed():
    core, _, _ = family()
    core.command("child", pause={})
    assert len(core.command("", pause={}).workers) == 2
    core.command("", resume={})
    assert not core.terms("w1").paused
    assert not core.terms("child").paused


def test_a_client_that_cannot_pause_is_reported_and_carries_on():
    core, _, child = family(child_obeys=[])
    assert list(core.command("w1", pause={}).unable) == [child.ref]
    view = core.view("child")
    assert not view.HasField("paused")
    assert [(each.kind, bool(each.unable)) for each in view.commands] == [("pause", True)]
    assert ask_permit(core, child, "q1", tool="search") == (VERDICT_GRANTED, "")
    assert [each.worker_id for each in core.records("command_unable")] == ["child"]


def test_a_worker_at_its_limit_waits_until_a_person_raises_it():
    core, _, child = family(PAUSING, **budget(2))
    spend(core, child, 2.5)
    assert core.terms("child").paused
    assert core.view("child").paused.alert_kind == "budget"
    assert ask_permit(core, child, "q1") == (VERDICT_DENIED, "paused")
    over = "r1/w1 has used $2.50, over the limit of $2.00"
    assert core.refusal("w1", resume={}) == ("LIMIT", f"{over}; raise that limit, or cancel it")
    assert core.refusal("w1", limit=set_budget(2.4))[0] == "INVALID"

    assert not core.command("w1", limit=set_budget(5)).warning
    terms = core.terms("child")
    assert (terms.paused, terms.limits.cost_micro_usd) == (False, 5 * DOLLAR)
    assert not core.view("w1").alerts
    spend(core, child, 3)
    assert core.terms("child").paused


def test_a_budget_holds_by_a_cancel_where_a_client_cannot_pause():
    core, _, child = family(PAUSING, child_obeys=[], **budget(2))
    spend(core, child, 3)
    core.store(Sender("late").started(parent_id="w1"), stream_id=3)
    assert [each.worker.worker_id for each in core.sent("cancel")] == ["child", "late"]
    assert "it cannot be paused" in core.sent("cancel")[0].reason
    assert core.terms("w1").paused


@pytest.mark.parametrize("spender", ["child", "w1"])
def test_a_wrapper_that_cannot_pause_is_cancelled_only_for_its_own_spend_or_time(spender):
    core, senders = Core(PAUSING), {"w1": Sender(), "child": Sender("child")}
    limits = budget(2) | {"timeout_ms": 5000}
    core.store(senders["w1"].started(obeys=["interrupt", "process"], limits=limits), stream_id=1)
    core.store(senders["child"].started(parent_id="w1", obeys=OBEYS), stream_id=2)
    spend(core, senders[spender], 3)
    assert bool(core.sent("cancel")) == (spender == "w1")
    assert not core.view("w1").HasField("paused")
    core.advance(5)
    assert core.worker("w1").state.cancel


def test_a_pause_at_a_limit_outlasts_the_worker_that_holds_the_limit():
    core, parent, child = family(PAUSING, **budget(2))
    spend(core, child, 3)
    core.store(parent.failed())
    assert core.terms("child").paused
    core.command("w1", limit=set_budget(9))
    assert not core.terms("child").paused


def test_a_permit_that_cannot_fit_pauses_but_one_behind_other_reservations_is_denied():
    core, _, child = family(PAUSING, **budget(2))
    assert ask_permit(core, child, "q1", reserve_micro_usd=2 * DOLLAR)[0] == VERDICT_GRANTED
    assert ask_permit(core, child, "q2", reserve_micro_usd=DOLLAR) == (
        VERDICT_DENIED,
        "budget.cost",
    )
    assert ask_permit(core, child, "q3", reserve_micro_usd=3 * DOLLAR) == (VERDICT_DENIED, "paused")
    assert [alert.rule for alert in core.view("w1").alerts] == ["next_call"]
    core.advance(100)
    assert core.terms("child").paused

    core.command("w1", limit=set_budget(5))
    assert not core.terms("child").paused
    assert ask_permit(core, child, "q4", reserve_micro_usd=3 * DOLLAR)[0] == VERDICT_GRANTED


def test_a_pause_at_the_daily_limit_ends_with_the_day():
    core, _, child = family(PAUSING + "[owners.default]\ndaily_cost_usd = 2")
    spend(core, child, 3)
    assert "daily limit" in core.command("w1", limit=set_budget(9)).warning
    assert core.terms("child").paused
    core.advance(86_400)
    assert not core.terms("child").paused


def test_a_pause_at_a_deadline_ends_when_the_time_is_extended():
    core, _, _ = family(PAUSING, timeout_ms=10_000)
    core.advance(11)
    assert core.terms("child").paused
    assert core.refusal("w1", limit={"limits": {"timeout_ms": 5000}})[0] == "INVALID"
    core.command("w1", limit={"limits": {"timeout_ms": 20_000}})
    assert not core.terms("child").paused
    core.advance(10)
    assert core.terms("child").paused


def test_raising_a_limit_leaves_an_operators_pause():
    core, _, child = family(PAUSING, **budget(2))
    core.command("w1", pause={}, actor="ada")
    spend(core, child, 3)
    assert core.command("w1", limit=set_budget(5)).warning == "r1/w1 is still paused by ada"
    assert core.terms("child").paused


def test_a_set_limit_overrides_code_and_policy_and_stays_for_later_attempts():
    core, _, _ = family("[budget]\ncost_usd = 1\ncalls = 7", **budget(2))
    core.command("w1", limit=set_budget(5))
    again = core.apply(Sender(attempt="a2").started(limits=budget(50)), 3).terms.limits
    assert (again.cost_micro_usd, again.calls) == (5 * DOLLAR, 7)


def test_after_a_budgets_cancel_a_higher_limit_lets_a_rerun_go_on():
    core, parent, child = family(**budget(2))
    spend(core, child, 3)
    core.store(child.failed(cancelled=True), parent.failed(cancelled=True))
    assert "it can be run again" in core.command("w1", limit=set_budget(5)).warning
    cancels = len(core.sent("cancel"))
    core.store(Sender(attempt="a2").started(limits=budget(2)), stream_id=3)
    core.store(Sender("child", attempt="a2").started(parent_id="w1"), stream_id=3)
    assert len(core.sent("cancel")) == cancels


def test_a_revoke_warns_that_the_limit_is_still_passed():
    core, parent, child = family(**budget(2))
    spend(core, child, 3)
    core.store(child.failed(cancelled=True), parent.failed(cancelled=True))
    assert "stopped again unless that limit is raised" in core.command("w1", revoke={}).warning
    core.command("w1", limit=set_budget(5))
    assert not core.apply(Sender(attempt="a2").started(limits=budget(2))).terms.paused
    assert not core.worker("w1").state.cancel


def test_a_limit_for_a_worker_that_finished_within_its_limits_is_refused():
    core, _, child = family()
    core.store(child.result())
    assert core.refusal("child", limit=set_budget(5))[0] == "FINISHED"


@pytest.mark.parametrize("command", [{"limit": set_budget(9)}, {"resume": {}}])
@pytest.mark.parametrize("issuer", ["w1", "child"])
def test_no_worker_frees_itself_or_an_ancestor(command, issuer):
    core, _, child = family(PAUSING, **budget(2))
    spend(core, child, 3)
    assert core.refusal("w1", issuer={"worker_id": issuer}, **command)[0] == "FORBIDDEN"


def test_a_parent_raises_an_allowance_only_within_its_own_limit_policy_and_an_operators():
    core, parent = Core("[workers.cheap.budget]\ncost_usd = 4"), Sender()
    core.store(parent.started(limits=budget(3)), stream_id=1)
    core.store(parent.spawned("child", name="cheap", limits=budget(1)))
    assert core.refusal("child", limit=set_budget(3.5), **AS_PARENT) == (
        "LIMIT",
        "the limit of $3.00 on r1/w1 leaves only $2.00 more; raise that first",
    )
    core.command("child", limit=set_budget(3), **AS_PARENT)
    assert core.worker("w1").claims.set_aside == 3 * DOLLAR

    core.command("w1", limit=set_budget(10))
    assert "past policy's" in core.refusal("child", limit=set_budget(5), **AS_PARENT)[1]
    core.command("child", limit=set_budget(2))
    assert "an operator" in core.refusal("child", limit=set_budget(3), **AS_PARENT)[1]


def test_a_parent_resumes_its_own_pause_but_not_an_operators():
    core, _, _ = family()
    core.command("child", pause={}, **AS_PARENT)
    core.command("child", resume={}, **AS_PARENT)
    core.command("child", pause={})
    assert core.refusal("child", resume={}, **AS_PARENT)[0] == "FORBIDDEN"
