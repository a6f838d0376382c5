"""Spawning a child again after it has ended."""

import pytest

from roundabout.v1 import event_pb2, record_pb2
from roundabout_sidecar.core import events, replication
from roundabout_sidecar.core.lifecycle import presence
from tests.core.simulation import START, Core
from tests.support.events import Sender


@pytest.fixture
def core():
    return Core("")


@pytest.fixture
def parent(core):
    parent = Sender("parent")
    core.store(parent.started(), parent.spawned("child"))
    return parent


@pytest.fixture
def first(core, parent):
    first = Sender("child", attempt="first")
    core.store(first.started(), first.note(checkpoint_json="3"), stream_id=1)
    return first


def status(core):
    return core.worker("child").state.status


def test_a_failed_child_is_pending_again_and_starts_from_its_checkpoint(core, parent, first):
    core.store(first.failed(), parent.spawned("child"))
    assert (status(core), core.view("child").HasField("ending")) == ("pending", False)
    core.advance(200)
    assert not core.view("child").alerts

    second = Sender("child", attempt="second")
    core.store(second.started())
    assert core.worker("child").state.checkpoint == core.records("worker_note")[0].position
    assert (status(core), core.view("child").attempts) == ("running", 2)


def test_one_that_does_not_start_again_times_out(core, parent, first):
    core.advance(20)
    core.store(first.failed(), parent.spawned("child"))
    core.advance(299)
    assert status(core) == "pending"
    core.advance(2)
    assert core.view("child").ending.outcome == record_pb2.OUTCOME_TIMED_OUT
    assert "did not start" in core.records("worker_failed")[-1].event.failed.message


@pytest.mark.parametrize(("seconds", "before"), [(1, "lost"), (61, "failed")])
def test_a_lost_attempt_is_not_revived_beside_the_next(core, parent, first, seconds, before):
    presence.detach(core.world, core.worker("child"), 1)
    core.advance(seconds)
    assert status(core) == before
    core.store(parent.spawned("child"))
    assert core.apply(first.note("back"), 2).status == events.SUPERSEDED
    assert status(core) == "pending"


def test_a_result_and_a_cancel_stand(core, parent, first):
    core.store(first.result(), parent.spawned("child"))
    assert status(core) == "succeeded"
    second = Sender("child", attempt="second")
    core.store(second.started())
    core.command("child", cancel={})
    core.store(second.failed(cancelled=True), parent.spawned("child"))
    assert (status(core), len(core.records("worker_failed"))) == ("cancelled", 1)
    core.command("child", revoke={})
    core.store(parent.spawned("child"))
    assert status(core) == "pending"


@pytest.mark.parametrize(("sent", "expected"), [(-1, "failed"), (1, "pending")])
def test_a_first_spawn_that_arrives_late_does_not_hide_the_failure(core, sent, expected):
    parent, child = Sender("parent"), Sender("child")
    core.store(parent.started(), child.started(parent_id="parent"))
    failed, spawned = child.failed(), parent.spawned("child")
    failed.time_us, spawned.time_us = START, START + sent
    core.store(failed, spawned)
    assert status(core) == expected


def test_nor_does_a_spawn_that_a_parent_repeats_on_moving_to_another_node(core):
    parent, child = Sender("parent", attempt="a"), Sender("child")
    standing = [parent.started(), parent.spawned("child")]
    core.store(*standing, child.started(), child.failed())
    other = Core("")
    for record in core.exported():
        replication.follow(other.world, record)

    admitted = [other.intake.admit(each) for each in standing]
    events.resume(other.world, ("default", "r1", "parent"), "a", admitted, event_pb2.Omitted(), 1)
    assert (other.worker("parent").stream_id, status(other)) == (1, "failed")
