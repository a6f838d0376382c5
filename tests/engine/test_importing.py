import secrets

from roundabout.v1 import service_pb2 as pb
from tests.support.daemon import statuses
from tests.support.events import Sender


async def eventful(daemon):
    root, child = Sender("root"), Sender("child")
    opening = pb.UpdateRunRequest(run_id="r1", action="RUN_ACTION_OPEN", metadata_json='{"n": 1}')
    await daemon.stub.UpdateRun(opening)
    await daemon.store(root.started(limits={"cost_micro_usd": 5}), root.spawned("child"))
    proposal = (
        child.started(parent_id="root"),
        child.progress(document_proposal={"document": "notes", "edit": {"text": "hello"}}),
    )
    _, proposed = await daemon.store(*proposal)
    await daemon.stub.ReviseDocument(
        pb.ReviseDocumentRequest(
            run_id="r1",
            document="notes",
            writer="editor",
            proposal=proposed.position,
            edits=[{"text": "hello"}],
        )
    )
    await daemon.store(child.tool_started(), child.request(question={"text": "which?"}))
    await daemon.command(child, answer={"request_id": "q1", "value_json": '"left"'})
    await daemon.advance(31)
    await daemon.store(child.tool_completed(result="Error: no", is_error=False))
    await daemon.store(child.usage(input_tokens=3, cost_micro_usd=9))
    await daemon.store(child.failed(cancelled=True), root.failed(cancelled=True))
    await daemon.stub.UpdateRun(pb.UpdateRunRequest(run_id="r1", action="RUN_ACTION_CLOSE"))
    return await daemon.records()


async def restore(daemon, records):
    return statuses((await daemon.stub.Restore(pb.RestoreRequest(records=records))).receipts)


async def test_restored_records_are_the_same_records_and_the_same_standing(start_daemon):
    source = await start_daemon()
    target = await start_daemon("[budget]\ncalls = 0\n[prices.m]\ninput = 99\noutput = 99")
    records = await eventful(source)
    assert await restore(target, records) == ["stored"] * len(records)
    await target.restart()
    await target.advance(7200)
    assert await target.records() == records

    for worker in ("root", "child"):
        original, copy = await source.report(worker), await target.report(worker)
        for field in ("state", "totals", "subtree_totals", "elapsed_us", "parent_id", "attempts"):
            assert getattr(copy.worker, field) == getattr(original.worker, field), field
    for call, request in (
        ("GetDocument", pb.GetDocumentRequest(run_id="r1", document="notes")),
        ("GetRun", pb.GetRunRequest(run_id="r1")),
    ):
        original, copy = [await getattr(each.stub, call)(request) for each in (source, target)]
        if call == "GetRun":
            original.run.active_at_us = copy.run.active_at_us
        assert copy == original

    for daemon in (source, target):
        assert await restore(daemon, records) == ["duplicate"] * len(records)


async def test_causes_follow_their_records_to_new_positions(start_daemon):
    source, target = await start_daemon(), await start_daemon()
    records = await eventful(source)
    await target.store(Sender(run_id="other").started())
    for half in (records[:7], records[7:]):
        await restore(target, half)
    copies = await target.records(run_id="r1")
    assert [r.cause for r in copies] == [r.cause and r.cause + 1 for r in records]
    third = await start_daemon()
    await restore(third, copies)
    assert await third.records() == records


async def test_an_edited_record_is_checked_and_redacted(start_daemon):
    source, target = await start_daemon(), await start_daemon()
    records = await eventful(source)
    secret = "ghp_" + secrets.token_hex(18)
    next(r for r in records if r.type == "alert").alert.message = f"saw {secret}"
    next(r for r in records if r.type == "worker_started").event.progress.started.task = secret
    records[-1].origin_log = ""
    assert await restore(target, records) == ["stored"] * (len(records) - 1) + ["rejected"]
    assert secret not in str(await target.records())


async def test_a_worker_of_our_own_is_never_overwritten(start_daemon):
    source, target = await start_daemon(), await start_daemon()
    for daemon in (source, target):
        await daemon.store(Sender().started())
    assert await restore(target, await source.records()) == ["rejected"]
