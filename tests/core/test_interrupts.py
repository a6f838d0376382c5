"""Interrupts, forced cancels, and calls whose code goes on."""

import pytest

from roundabout_sidecar.core import events
from roundabout_sidecar.core.control import inbox
from roundabout_sidecar.core.lifecycle import presence
from tests.core.simulation import OBEYS, Core
from tests.support.events import Sender


def in_two_calls(policy="", obeys=OBEYS, **fields):
    core, worker = Core(policy), Sender()
    core.store(worker.started(obeys=obeys, **fields), worker.tool_started("c1"), stream_id=1)
    core.advance(1)
    core.store(worker.tool_started("c2", "ssh_exec"), stream_id=1)
    return core, worker


def interrupted(worker, call_id="c1", **fields):
    return worker.tool_failed(call_id, error_type="Interrupted", **fields)


def test_interrupts_take_the_open_calls_oldest_first_and_each_end_applies_its_own():
    core, worker = in_two_calls()
    core.command("w1", interrupt={}, reason="too slow")
    core.command("w1", interrupt={}, actor="ada")
    sent = [(each.interrupt.call_id, each.reason) for each in core.sent("interrupt")]
    assert sent == [("c1", "too slow"), ("c2", "interrupted by ada")]

    first = core.sent("interrupt")[0].command_id
    inbox.acknowledge(core.world, core.worker("w1"), first, inbox.APPLIED)
    assert [each.state for each in core.view("w1").commands] == [inbox.DELIVERED, 1]
    core.store(interrupted(worker), stream_id=1)
    assert [each.status.command_id for each in core.records("command_applied")] == [first]
    assert len(core.view("w1").commands) == 1
    assert core.worker("w1").state.status == "running"


def test_a_call_that_waits_on_a_child_is_passed_over():
    core, worker = Core(""), Sender()
    opening = worker.started(obeys=OBEYS), worker.tool_started("c1"), worker.spawned("child")
    core.store(*opening, worker.tool_started("c2"), stream_id=1)
    core.command("w1", interrupt={})
    assert core.sent("interrupt")[0].interrupt.call_id == "c2"


def test_an_interrupt_of_a_finished_call_or_worker_is_refused():
    core, worker = in_two_calls()
    core.store(worker.tool_completed("c1"), stream_id=1)
    missing = core.refusal("w1", interrupt={"call_id": "c1"})
    assert missing == ("NOT_FOUND", "r1/w1 has no open call c1")
    core.store(worker.result(), stream_id=1)
    assert core.refusal("w1", interrupt={})[0] == "FINISHED"


@pytest.mark.parametrize("command", [{"interrupt": {}}, {"cancel": {"force": True}}])
def test_a_client_that_does_not_obey_is_reported_and_sent_nothing_new(command):
    core, worker = in_two_calls(obeys=[])
    response = core.command("w1", **command)
    assert list(response.unable) == [worker.ref]
    assert "r1/w1 is unable: its client does not obey interrupt" in response.warning
    assert len(core.records("command_unable")) == 1
    assert [each for each in core.view("w1").commands if each.unable]

    presence.attach(core.world, core.worker("w1"), 2)
    assert not core.sent("interrupt")
    assert not any(each.cancel.force for each in core.sent("cancel"))


def test_an_interrupt_that_has_no_effect_is_overdue_unless_the_client_said_why():
    core, _ = in_two_calls()
    core.command("w1", interrupt={})
    core.command("w1", interrupt={})
    second = core.sent("interrupt")[1].command_id
    inbox.acknowledge(core.world, core.worker("w1"), second, inbox.DELIVERED, "it is in C code")
    core.advance(11)
    shown = [(each.overdue, each.unable) for each in core.view("w1").commands]
    assert shown == [(True, ""), (False, "it is in C code")]


def test_policy_interrupts_only_the_call_that_is_stuck():
    core, worker = in_two_calls(
        '[tools.ssh_exec]\ntimeout_seconds = 5\nstuck_ladder = ["interrupt"]'
    )
    core.advance(6)
    [command] = core.sent("interrupt")
    assert (command.interrupt.call_id, command.actor) == ("c2", "sidecar")
    assert command.reason == "ssh_exec has been running for 5.0s"
    core.store(interrupted(worker, "c2"), stream_id=1)
    assert not core.view("w1").alerts


@pytest.mark.parametrize("still_running", [False, True])
def test_a_late_result_of_an_interrupted_call_is_not_counted_again(still_running):
    core, worker = in_two_calls()
    core.store(interrupted(worker, still_running=still_running), stream_id=1)
    for late in (worker.tool_completed("c1"), worker.tool_failed("c1")):
        assert core.apply(late, 1).status == events.REJECTED
    view = core.view("w1")
    assert (view.totals.calls, view.totals.failed_calls) == (2, 1)
    assert len(view.still_running) == still_running

    core.store(worker.progress(tool_exited={"call_id": "c1"}), stream_id=1)
    assert not core.view("w1").still_running
    # The id may be used again.
    core.store(worker.tool_started("c1"), worker.tool_completed("c1"), stream_id=1)
    assert core.view("w1").totals.calls == 3


def test_a_forced_cancel_follows_the_plain_one_to_the_whole_subtree_and_goes_with_its_revoke():
    core, _ = in_two_calls()
    core.store(Sender("child").started(parent_id="w1", obeys=OBEYS), stream_id=1)
    core.command("w1", cancel={})
    assert len(core.command("w1", cancel={"force": True}).workers) == 2
    sent = [(each.worker.worker_id, each.cancel.force) for each in core.sent("cancel")]
    assert sent == [("w1", False), ("child", False), ("w1", True), ("child", True)]
    core.command("w1", revoke={})
    assert [each.kind for each in core.view("child").commands] == ["revoke"]


def test_a_worker_that_timed_out_in_a_call_shows_it_as_still_running_until_it_returns():
    core, worker = in_two_calls(limits={"timeout_ms": 5000})
    core.advance(10)
    state = core.worker("w1").state
    assert (state.status, state.has_process) == ("failed", True)
    assert [call.tool for call in core.view("w1").still_running] == ["search", "ssh_exec"]

    core.command("w1", cancel={"force": True})
    assert core.sent("cancel")[-1].cancel.force
    core.store(worker.tool_completed("c1"), worker.tool_failed("c2"), stream_id=1)
    assert (state.has_process, state.totals.calls) == (False, 2)


def test_a_force_is_taken_for_a_worker_that_timed_out_in_no_call_only_under_a_wrapper():
    for obeys in (OBEYS, ["interrupt", "process"]):
        core = Core()
        core.store(Sender().started(obeys=obeys), stream_id=1)
        core.store(Sender("child").started(parent_id="w1", limits={"timeout_ms": 1}), stream_id=2)
        core.advance(1)
        core.advance(2)
        assert core.view("child").ending.inferred
        if "process" in obeys:
            assert core.command("child", cancel={"force": True}).workers
            assert core.records("command")[-1].command.cancel.force
        else:
            assert core.refusal("child", cancel={"force": True})[0] == "FINISHED"


def test_calls_that_outlast_an_ending_are_forgotten_when_the_process_goes():
    core, worker = in_two_calls()
    core.store(worker.failed(cancelled=True, still_running=["c2"]), stream_id=1)
    core.advance(100)
    assert [call.call_id for call in core.view("w1").still_running] == ["c2"]
    presence.detach(core.world, core.worker("w1"), 1)
    core.advance(0)
    assert not core.worker("w1").state.has_process
