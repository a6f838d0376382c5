import pytest

from roundabout.v1 import record_pb2, service_pb2
from roundabout.v1.event_pb2 import Permit
from roundabout_sidecar.engine.streamless import StreamlessWorker, raise_if_retry_later
from roundabout_sidecar.errors import UNAVAILABLE, Refused
from tests.support.events import Sender


def streamless(daemon, sender, owner=""):
    return StreamlessWorker(daemon.engine, owner, sender.ref.run_id, sender.ref.worker_id)


async def started(daemon, **fields):
    sender = Sender()
    worker = streamless(daemon, sender)
    await worker.publish([sender.started(**fields)])
    return sender, worker


async def test_events_are_stored_under_the_owner(daemon):
    sender = Sender(owner="")
    worker = streamless(daemon, sender, "ann")
    assert await worker.read_state() is None
    await worker.publish([sender.started(task="dig")])
    state = await worker.read_state()
    assert (state.ref.owner, state.task) == ("ann", "dig")
    assert await streamless(daemon, sender).read_state() is None


async def test_each_permit_gets_its_own_verdict(start_daemon):
    daemon = await start_daemon(
        '[tools.read]\n[tools.erase]\n[tools.deploy]\napproval = "person"\n'
    )
    sender = Sender()
    worker = streamless(daemon, sender)
    start = sender.started(grants={"names": ["read", "deploy"]})
    first = await worker.request_permit(Permit(call_id="1", tool="read"), preceded_by=[start])
    assert first.status == "granted"
    denied = await worker.request_permit(Permit(call_id="2", tool="erase"))
    assert denied.status == "denied"
    assert "erase" in denied.reason
    unchecked = await worker.request_permit(Permit(call_id="3", tool="read", args_json="{"))
    assert unchecked.status == "unchecked"
    assert "args_json" in unchecked.reason
    waiting = await worker.request_permit(Permit(call_id="4", tool="deploy"))
    assert waiting.status == "needs_approval"
    await daemon.advance(0.01)
    assert not (await worker.read_state()).open_requests


async def test_a_steer_stays_pending_until_it_is_taken_once(daemon):
    sender, worker = await started(daemon)
    await daemon.command(sender, steer={"text": "go left"})
    await worker.publish([sender.note()])
    assert await worker.acknowledge(take_steers=False) == []

    later = streamless(daemon, sender)
    await later.publish([sender.note()])
    assert await later.acknowledge(take_steers=True) == ["go left"]
    assert await later.acknowledge(take_steers=True) == []
    await later.publish([sender.note()])
    assert await later.acknowledge(take_steers=True) == []
    assert len(await daemon.records("command_applied")) == 1


async def test_another_worker_s_commands_are_left_alone(daemon):
    sender, worker = await started(daemon)
    child = Sender(worker_id="child")
    await worker.publish([child.started(parent_id=sender.ref.worker_id)])
    assert [each.ref.worker_id for each in await worker.live_children()] == ["child"]
    await daemon.command(child, steer={"text": "for the child"})
    await daemon.cancel(child)
    await worker.publish([child.note(), sender.note()])
    assert (worker.cancel_reason, await worker.acknowledge(take_steers=True)) == (None, [])


@pytest.mark.parametrize("reason", ["too slow", ""])
async def test_a_cancel_is_seen_by_reading_or_publishing_and_outlasts_an_ack(daemon, reason):
    sender, worker = await started(daemon)
    assert worker.cancel_reason is None
    await daemon.cancel(sender, reason=reason)
    await worker.publish([sender.note()])
    assert worker.cancel_reason == reason
    await worker.acknowledge(take_steers=True)

    later = streamless(daemon, sender)
    (status,) = (await later.read_state()).commands
    assert later.cancel_reason == reason
    assert status.state != record_pb2.COMMAND_STATE_APPLIED


def test_retry_later_becomes_a_refusal_that_names_the_cause():
    stored = service_pb2.Receipt(status=service_pb2.RECEIPT_STATUS_STORED)
    later = service_pb2.Receipt(
        status=service_pb2.RECEIPT_STATUS_RETRY_LATER, refusal={"message": "the disk is full"}
    )
    with pytest.raises(Refused, match="the disk is full") as refused:
        raise_if_retry_later([stored, later])
    assert refused.value.code == UNAVAILABLE
