"""Interrupt, pause, resume, limit and a forced cancel, from each place that gives them."""

import pytest

import roundabout
from roundabout import Cancel, Interrupt, Pause, Refused, SupervisorTools, peek, supervise
from tests.sdk.supervisor.support import Puppet

ABLE = {"obeys": ["interrupt", "pause"]}
WAKE = {"wake_on_trouble": True, "timeout": 30}


def spend(worker, micro_usd):
    worker.send(progress={"model_ended": {"usage": {"cost_micro_usd": micro_usd}}})


def interrupts(worker):
    commands = worker.commands()
    return [(c.interrupt.call_id, c.reason) for c in commands if c.HasField("interrupt")]


def test_an_interrupt_names_its_call_or_takes_the_oldest(shared):
    worker = Puppet(shared, "w", **ABLE)
    with pytest.raises(Refused, match="no open call"):
        roundabout.interrupt(worker)
    worker.hang(call_id="a"), worker.hang(call_id="b")
    with pytest.raises(ValueError, match="call is an OpenCall"):
        roundabout.interrupt(worker, call="")

    assert "Open calls: fetch (a), fetch (b)" in peek(worker).render()
    assert roundabout.interrupt(worker, "first") == [f"{shared.run_id}/w"]
    roundabout.interrupt(worker, "second", call=peek(worker).open_calls[1])
    assert interrupts(worker) == [("a", "first"), ("b", "second")]

    left = {"call_id": "a", "error_type": "Interrupted", "still_running": True}
    worker.send(progress={"tool_failed": left})
    assert "Still running: fetch has not returned" in peek(worker).render()


def test_a_worker_that_cannot_obey_is_returned_logged_and_shown(shared, caplog):
    old = Puppet(shared, "old")
    old.hang()
    for command in (roundabout.interrupt, roundabout.pause):
        reached = command(old)
        assert reached.unable == (f"{shared.run_id}/old",)
        assert reached.warning and reached.warning in caplog.text
    seen = peek(old)
    assert not seen.paused and "Unable: it cannot obey the pause" in seen.render()
    outcome = supervise(old, **WAKE)
    assert {each.kind for each in outcome.problems} == {"unable"}
    roundabout.interrupt(old)
    assert supervise(outcome, wake_on_trouble=True, timeout=0).status == "timed_out"


def test_decisions_are_carried_out_in_turn(shared):
    worker, paused = Puppet(shared, "w", **ABLE), []
    worker.hang()
    script = [Interrupt("hung"), Pause("review"), "resume", Cancel("enough", force=True)]

    def decide(check_in):
        paused.append(peek(worker).paused)
        return script.pop(0) if script else None

    outcome = supervise(worker, on_checkin=decide, check_in_seconds=0.05, timeout=30)

    assert (outcome.status, paused[:4]) == ("cancelled", [False, False, True, False])
    assert interrupts(worker) == [("1", "hung")]
    assert any(each.cancel.force for each in worker.commands())
    assert "overdue: it has not acted on the cancel" in outcome.render()


def test_a_pause_is_named_once_and_only_a_limits_is_trouble(shared):
    with roundabout.worker("lead", run_id=shared.run_id) as lead:
        child = lead.spawn("dig", name="held", budget_usd=1)
        worker = Puppet(shared, child.worker_id, **ABLE)
        Puppet(shared, "below", child.worker_id, **ABLE)
        assert len(child.pause("review")) == 2
        outcome = supervise(child, wake_on_trouble=True, timeout=0)
        assert outcome.status == "timed_out"
        assert [each.message for each in outcome.problems] == [f"by {lead.worker_id}: review"]
        child.resume()

        spend(worker, 1_500_000)
        assert [each.kind for each in supervise(child, **WAKE).problems] == ["budget", "paused"]
        assert supervise("below", **WAKE).status == "trouble"
        child.limit(budget_usd=3)
        assert (child.limits.budget_usd, peek(child).paused) == (3, False)


def test_no_worker_loosens_a_hold_outside_its_descendants(shared, monkeypatch):
    outsider = Puppet(shared, "outsider", **ABLE)
    roundabout.pause(outsider)
    with (
        roundabout.worker("top", run_id=shared.run_id, budget_usd=1) as top,
        roundabout.worker("inner", budget_usd=1) as inner,
    ):
        assert roundabout.flush(20)
        for target in (inner, top, outsider):
            with pytest.raises(Refused, match="only its own descendants"):
                roundabout.limit(target, budget_usd=9)
            with pytest.raises(Refused, match="only its own descendants"):
                roundabout.resume(target)
    monkeypatch.setenv("ROUNDABOUT_PARENT_ID", "outsider")
    with pytest.raises(Refused, match="runs under the worker outsider"):
        roundabout.limit(outsider, budget_usd=9)
    with pytest.raises(TypeError, match="'budget'"):
        roundabout.limit(outsider, budget=9)


def test_a_model_has_the_same_commands(shared):
    def launch(child, arguments):
        workers.append(Puppet(shared, child.worker_id, **({} if workers else ABLE)))
        workers[-1].hang()

    workers, tools = [], SupervisorTools(launch)
    with roundabout.worker("lead", run_id=shared.run_id):
        tools.call("spawn", {"task": "dig", "budget_usd": 1}), tools.call("spawn", {"task": "old"})
        able, old = ({"worker": each.worker_id} for each in workers)

        assert tools.call("interrupt", {**able, "reason": "hung"}).startswith("Sent")
        assert interrupts(workers[0]) == [("1", "hung")]
        assert tools.call("interrupt", old).startswith("Warning")
        tools.call("pause", able)
        assert "Paused: by" in tools.call("peek", able)
        assert tools.call("resume", able).startswith("Resumed")
        spend(workers[0], 500_000)
        assert "Refused (invalid)" in tools.call("limit", {**able, "budget_usd": 0.1})
        assert "is set" in tools.call("limit", {**able, "budget_usd": 2})
        tools.call("cancel", {**able, "force": True})
        assert any(each.cancel.force for each in workers[0].commands())
