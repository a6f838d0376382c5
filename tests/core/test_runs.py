import json

from roundabout.v1 import record_pb2, state_pb2
from roundabout.v1 import service_pb2 as pb
from roundabout_sidecar.records import snapshots
from tests.support.daemon import refusal
from tests.support.events import Sender


def update(daemon, action="UNSPECIFIED", run_id="r1", **fields):
    request = pb.UpdateRunRequest(run_id=run_id, action=f"RUN_ACTION_{action}", **fields)
    return daemon.stub.UpdateRun(request)


def get(daemon, run_id="r1"):
    return daemon.stub.GetRun(pb.GetRunRequest(run_id=run_id))


async def listed(daemon, **fields):
    runs = (await daemon.stub.ListRuns(pb.ListRunsRequest(**fields))).runs
    return [(run.run_id, state_pb2.RunStatus.Name(run.status)[11:].lower()) for run in runs]


async def test_a_run_opens_with_typed_metadata_in_one_record(daemon):
    metadata = {"big": 2**80, "ratio": 0.5, "flag": True, "key": "PROJ-12", "list": [1]}
    for _ in range(2):
        await update(daemon, "OPEN", labels={"team": "a"}, metadata_json=json.dumps(metadata))
    assert [record.type for record in await daemon.records()] == ["run_opened"]
    await update(daemon, metadata_json='{"list": null, "flag": false}')
    await daemon.restart()
    run = (await get(daemon)).run
    del metadata["list"]
    assert json.loads(run.metadata_json) == metadata | {"flag": False}
    assert (run.labels, run.status) == ({"team": "a"}, state_pb2.RUN_STATUS_OPEN)


async def test_a_refused_opening_leaves_no_run(daemon):
    assert await refusal(update(daemon, "OPEN", metadata_json="[1]")) == (
        "invalid",
        "metadata_json: must be a JSON object",
    )
    assert (await refusal(update(daemon, "CLOSE")))[0] == "not_found"
    assert await listed(daemon) == []


async def test_closing_takes_a_snapshot_and_new_work_reopens(daemon):
    w, child = Sender(), Sender("child")
    await daemon.store(
        w.started(),
        w.tool_started(tool="write", path="a.txt"),
        w.tool_completed(duration_us=30, bytes_written=12),
        w.tool_started(tool="write", path="a.txt"),
        w.tool_failed(duration_us=50),
        child.started(parent_id="w1"),
        child.usage(input_tokens=9, cost_micro_usd=4),
        child.tool_started(tool="read", path="b.txt"),
    )
    await daemon.advance(31)
    await daemon.store(child.failed(), w.result())
    snapshot = (await update(daemon, "CLOSE")).snapshot
    assert snapshot == record_pb2.Snapshot(
        duration_us=31_000_000,
        workers={"success": 1, "failed": 1},
        totals={"cost_micro_usd": 4, "input_tokens": 9, "turns": 1, "calls": 3, "failed_calls": 1},
        tools=[
            {
                "tool": "write",
                "completed": 1,
                "failed": 1,
                "total_duration_us": 80,
                "longest_duration_us": 50,
            },
            {"tool": "read", "unfinished": 1},
        ],
        alerts={"stuck": 1},
        files=[{"path": "a.txt", "calls": 2, "bytes_written": 12}, {"path": "b.txt", "calls": 1}],
        files_touched=2,
        bytes_written=12,
    )
    assert (await get(daemon)).snapshot == snapshot

    await daemon.store(Sender("late").started())
    assert await listed(daemon) == [("r1", "open")]
    assert [r.type for r in await daemon.records("run_*")] == ["run_closed", "run_reopened"]
    assert (await get(daemon)).snapshot.workers["live"] == 1


async def test_a_failed_snapshot_does_not_stop_the_close(daemon, monkeypatch):
    await daemon.store(Sender().started())
    monkeypatch.setattr(snapshots.Tally, "add", lambda *_: 1 / 0)
    reply = await update(daemon, "CLOSE")
    assert reply.run.status == state_pb2.RUN_STATUS_CLOSED
    assert reply.snapshot_error == "the snapshot failed: division by zero"
    assert (await daemon.records("run_closed"))[0].run.snapshot_error == reply.snapshot_error


async def test_runs_left_by_a_crash_are_orphaned_until_abandoned(daemon):
    done, stream = Sender(run_id="done"), await daemon.work()
    await update(daemon, "OPEN", run_id="never-closed")
    await stream.store(done.started(), done.result(), Sender(run_id="crashed").started())
    assert await listed(daemon) == [
        ("crashed", "open"),
        ("done", "closed"),
        ("never-closed", "open"),
    ]
    await stream.drop()
    await daemon.advance(3601)
    orphans = [("crashed", "orphaned"), ("never-closed", "orphaned")]
    assert await listed(daemon, status="RUN_STATUS_ORPHANED") == orphans
    await update(daemon, "ABANDON", run_id="crashed")
    assert (await listed(daemon))[0] == ("crashed", "abandoned")


async def test_abandoning_ends_live_workers(daemon):
    await daemon.store(Sender().started())
    await update(daemon, "ABANDON", reason="host is gone")
    assert (await daemon.report("w1")).ending.event.failed.message == "host is gone"


async def test_runs_are_listed_by_age_cost_and_page(daemon):
    for run_id, cost in (("old", 900), ("dear", 500), ("cheap", 1)):
        root, child = Sender(run_id=run_id), Sender("child", run_id=run_id)
        await daemon.store(root.started(task=run_id), child.started(parent_id="w1"))
        await daemon.store(child.usage(cost_micro_usd=cost), child.result(), root.result())
        await daemon.advance(100)
    assert [name for name, _ in await listed(daemon)] == ["cheap", "dear", "old"]
    request = pb.ListRunsRequest(since_ms=250_000, order="RUN_ORDER_COST", page_size=1)
    first = await daemon.stub.ListRuns(request)
    request.page_token = first.next_page_token
    second = await daemon.stub.ListRuns(request)
    found = [(r.task, r.workers, r.totals.cost_micro_usd) for r in (*first.runs, *second.runs)]
    assert (found, second.next_page_token) == ([("dear", 2, 500), ("cheap", 2, 1)], "")
