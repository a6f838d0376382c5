"""Worker state, as the daemon reports it, in cases that the random runs only touch on."""

import pytest

from roundabout.v1 import service_pb2 as pb
from roundabout_sidecar.core.control import commands
from roundabout_sidecar.errors import INVALID, Refused
from tests.core.simulation import Core
from tests.support.daemon import refusal, statuses
from tests.support.events import Sender
from tests.support.permits import permit


async def imported_copy(start_daemon, source):
    target = await start_daemon()
    await target.stub.Restore(pb.RestoreRequest(records=await source.records()))
    return target


async def test_imported_workers_are_as_they_were_live(start_daemon):
    source = await start_daemon()
    waiting, idle, busy = Sender("waiting"), Sender("idle"), Sender("busy")
    await source.store(waiting.started(), waiting.request(question={"text": "which?"}))
    await source.store(idle.started(), idle.progress(idle={}))
    await source.command(idle, steer={"text": "left"})
    await source.store(
        busy.started(),
        busy.note("half way", fraction=0.5),
        busy.note("", checkpoint_json="[1]"),
        busy.progress(model_started={"call_id": "m1", "model": "m"}),
    )
    target = await imported_copy(start_daemon, source)
    assert [await target.state(each) for each in (waiting, idle)] == ["waiting", "idle"]
    copy = await target.worker(busy)
    assert (copy.note, copy.fraction, copy.open_calls[0].model) == ("half way", 0.5, "m")
    for each in (waiting, idle, busy):
        assert await target.worker(each) == await source.worker(each)


async def test_imported_commands_and_requests_are_shown_but_never_acted_on(start_daemon):
    source, worker = await start_daemon(), Sender()
    await source.store(worker.started(), worker.request(question={"text": "which?"}))
    await source.cancel(worker)
    target = await imported_copy(start_daemon, source)
    code, message = await refusal(target.command(worker, answer={"request_id": "q1"}))
    assert (code, "was imported" in message) == ("finished", True)
    for again in (Sender("child").started(parent_id="w1"), Sender(attempt="a2").started()):
        assert not (await target.publish(again)).commands


async def test_an_imported_request_does_not_keep_its_worker_live(start_daemon):
    source, worker = await start_daemon(), Sender()
    await source.store(worker.started(), worker.request(question={"text": "which?"}))
    target = await imported_copy(start_daemon, source)
    await target.advance(3601)
    assert await target.state(worker) == "failed"


async def test_permits_that_are_never_acknowledged_do_not_fill_the_inbox(daemon):
    worker = Sender()
    await daemon.store(worker.started())
    for number in range(150):
        reply = await daemon.publish(permit(worker, f"c{number}", "search"))
        assert reply.commands[-1].answer.request_id == f"c{number}"
        assert len(reply.commands) <= 32
    await daemon.command(worker, steer={"text": "left"})
    assert (await daemon.publish(worker.note())).commands[-1].steer.text == "left"


async def test_every_permit_of_one_large_batch_is_answered_or_rejected(daemon):
    worker = Sender()
    reply = await daemon.publish(*(permit(worker, f"c{n}", "search") for n in range(1030)))
    assert statuses(reply.receipts) == ["stored"] * 1024 + ["rejected"] * 6
    assert len(reply.commands) == 1024


def test_answers_that_are_never_acknowledged_do_not_fill_the_inbox():
    core, worker = Core(""), Sender()
    for number in range(300):
        core.store(worker.request(f"q{number}", question={"text": "which?"}))
        core.command("w1", answer={"request_id": f"q{number}"})
    core.command("w1", steer={"text": "left"})
    assert len(core.view("w1").commands) == 257


def test_a_worker_keeps_its_newest_64_labels():
    core, worker = Core(), Sender()
    for start in range(20):
        labels = {f"k{start}-{number}": "v" for number in range(64)}
        core.store(worker.started(labels=labels))
    assert core.view("w1").labels == labels


async def test_a_rejected_first_event_creates_no_worker(daemon):
    reply = await daemon.publish(Sender().spawned("w1"))
    assert statuses(reply.receipts) == ["rejected"]
    assert not (await daemon.stub.ListWorkers(pb.ListWorkersRequest(include_finished=True))).workers
    assert not await daemon.records()


def test_a_command_of_no_known_kind_is_refused():
    core, worker = Core(), Sender()
    core.store(worker.request(question={"text": "which?"}))
    # Field 15, empty: a kind from a later version of the protocol.
    request = pb.CommandRequest.FromString(b"\x7a\x00")
    with pytest.raises(Refused, match="needs cancel, revoke, steer, answer, ") as refused:
        commands.execute(core.world, request, ("default", "r1", "w1"))
    assert refused.value.code == INVALID
    assert len(core.view("w1").open_requests) == 1
