"""What the table cannot show: things found by id alone, streams, and the record of who acted."""

import grpc
import pytest
from grpc_health.v1 import health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha import reflection_pb2, reflection_pb2_grpc

from roundabout.v1 import service_pb2 as pb
from roundabout_sidecar.core.policy import Policy
from roundabout_sidecar.engine.engine import open_engine
from roundabout_sidecar.store.folder import DataFolder
from tests.auth.support import metadata, new_token
from tests.support.daemon import ManualClock, WorkStream, refusal, statuses
from tests.support.events import Sender


def as_(secured, role, owner="acme"):
    return metadata(secured.tokens[role, owner])


async def test_another_owners_things_are_not_found(daemon, secured):
    theirs = Sender(owner="rival")
    [start, _] = await daemon.store(theirs.started(), theirs.request(question={"text": "Which?"}))
    stub, boss = secured.stub, as_(secured, "supervisor")
    for call in (
        stub.Peek(pb.PeekRequest(worker={"worker_id": "w1"}), metadata=boss),
        stub.GetRun(pb.GetRunRequest(run_id="r1"), metadata=boss),
        stub.Command(pb.CommandRequest(answer={"request_id": "q1"}), metadata=boss),
    ):
        code, message = await refusal(call)
        assert code == "not_found"
        assert "rival" not in message
    async with secured.http.get(f"/api/records/{start.position}", headers=boss) as response:
        assert response.status == 404


async def test_a_stream_cannot_resume_acknowledge_or_publish_for_another_owner(daemon, secured):
    theirs, ours = Sender(owner="rival"), Sender(owner="")
    start = theirs.started()
    await daemon.store(start)
    await daemon.cancel(theirs, command_id="stop")
    before = await daemon.records(owner="rival")
    stream = WorkStream(daemon)
    stream.call = secured.stub.Work(metadata=as_(secured, "worker"))
    receipts = await stream.send(
        theirs.note(),
        ours.started(),
        resume={"workers": [theirs.resumed(start)]},
        acks=[{"worker": theirs.ref, "command_id": "stop", "state": "COMMAND_STATE_DELIVERED"}],
    )
    assert statuses(receipts) == ["rejected", "stored"]
    assert not await stream.drain("commands")
    assert await daemon.records(owner="rival") == before

    # Nor has the other owner used up the command's id.
    stop = pb.CommandRequest(target={"worker_id": "w1"}, cancel={}, command_id="stop", actor="me")
    await secured.stub.Command(stop, metadata=as_(secured, "supervisor"))
    command = await stream.next("commands")
    assert (command.worker.owner, command.actor) == ("acme", "the-supervisor")


async def test_one_owner_cannot_probe_or_use_up_the_origins_of_another(daemon, secured):
    def restoring(owner, position):
        opened = {"owner": owner, "run_id": "old", "type": "run_opened", "run": {}}
        origin = {"origin_log": "a" * 16, "origin_position": position}
        return pb.RestoreRequest(records=[opened | origin])

    await daemon.stub.Restore(restoring("rival", 1))
    for position in (1, 2):
        call = secured.stub.Restore(
            restoring("acme", position), metadata=as_(secured, "supervisor")
        )
        assert (await refusal(call))[0] == "forbidden"
    assert statuses((await daemon.stub.Restore(restoring("rival", 2))).receipts) == ["stored"]


async def test_a_cancel_with_no_target_does_not_mean_the_whole_owner(daemon, secured):
    await daemon.store(Sender(owner="acme").started())
    call = secured.stub.Command(pb.CommandRequest(cancel={}), metadata=as_(secured, "supervisor"))
    assert (await refusal(call))[0] == "invalid"


async def test_a_worker_token_cannot_approve_as_a_person(daemon, secured):
    parent, child = Sender("parent", owner="acme"), Sender("child", owner="acme")
    permit = {"call_id": "c1", "tool": "deploy", "approval": "APPROVAL_PERSON"}
    await daemon.store(
        parent.started(), child.started(parent_id="parent"), child.request(permit=permit)
    )
    grant = {"request_id": "q1", "verdict": "VERDICT_GRANTED"}
    for issuer in (None, parent.ref, child.ref):
        request = pb.CommandRequest(answer=grant, issuer=issuer)
        call = secured.stub.Command(request, metadata=as_(secured, "worker"))
        assert (await refusal(call))[0] == "forbidden"
    await secured.stub.Command(pb.CommandRequest(answer=grant), metadata=as_(secured, "supervisor"))


async def test_health_and_pages_are_open_and_reflection_is_not(secured):
    health = await health_pb2_grpc.HealthStub(secured.channel).Check(
        health_pb2.HealthCheckRequest()
    )
    assert health.status == health.SERVING
    async with secured.http.get("/") as response:
        assert response.status == 200
    reflect = reflection_pb2_grpc.ServerReflectionStub(secured.channel).ServerReflectionInfo
    asking = [reflection_pb2.ServerReflectionRequest(list_services="")]
    assert "EventService" in str(await reflect(asking, metadata=as_(secured, "viewer")).read())
    with pytest.raises(grpc.aio.AioRpcError, match="needs a token"):
        await reflect().read()


async def test_sidecars_with_one_fingerprint_key_have_one_key_id(tmp_path):
    async def key_id(name, environ):
        folder = DataFolder(tmp_path / name)
        async with open_engine(folder, Policy(), ManualClock(), environ) as engine:
            sender = Sender()
            await engine.publish(
                pb.PublishRequest(events=[sender.started(), sender.tool_started()])
            )
            pages = [page async for page in engine.reads.timeline(pb.TimelineRequest())]
            return pages[-1].records[-1].fingerprint_key_id

    shared = {"ROUNDABOUT_FINGERPRINT_KEY": new_token()}
    assert await key_id("a", shared) == await key_id("b", shared) != await key_id("c", {})
