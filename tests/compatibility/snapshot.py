"""Writes a data folder that uses all of the stored format, and what reading it gives.

Run `python -m tests.compatibility.snapshot` once when the format's version rises, and commit the
new folder. The folders of earlier versions never change.
"""

import asyncio
import gzip
import json
import tempfile
from pathlib import Path

from google.protobuf.json_format import MessageToDict

from roundabout.v1 import service_pb2 as pb
from roundabout_sidecar.store.schema import MIGRATIONS
from tests.support.daemon import RARE_HEARTBEATS, Daemon
from tests.support.events import Sender

FORMATS = Path(__file__).with_name("formats")
POLICY = f"""{RARE_HEARTBEATS}
[owners.default]
daily_cost_usd = 100
"""
# The clock stands still for this long after the last event, and the test begins there.
LAST_SECONDS = 40


async def fill(daemon):
    lead, kid = Sender("lead", "live"), Sender("kid", "live")
    looper, doomed = Sender("looper", "live"), Sender("doomed", "live")
    await daemon.stub.UpdateRun(
        pb.UpdateRunRequest(
            run_id="live",
            action=pb.RUN_ACTION_OPEN,
            labels={"team": "search"},
            metadata_json='{"ticket": 12345678901234567890}',
        )
    )
    await daemon.store(
        Sender("lead", "live", attempt="a0").started(),
        lead.started(name="lead", labels={"café": "☕"}, limits={"cost_micro_usd": 5_000_000}),
        lead.usage(input_tokens=900, cache_read_tokens=50, output_tokens=40, cost_micro_usd=10_000),
        lead.spawned("kid", task="Look it up", limits={"cost_micro_usd": 1_000_000}),
        lead.spawned("late", grants={"names": ["search"]}),
        lead.note("half way", fraction=0.5, checkpoint_json='{"page": 3}'),
        kid.started(parent_id="lead"),
        kid.progress(tool_selected={"call_id": "c1", "tool": "search", "reason": "it is cheap"}),
        kid.tool_started(args={"query": "aardvark", "password": "hunter2hunter2"}),
        kid.tool_completed(result="x" * 70_000),
        kid.request("p1", permit={"call_id": "c2", "tool": "fetch"}),
        kid.request("q1", question={"text": "Which region?", "options": ["eu", "us"]}),
        kid.progress(document_proposal={"document": "report", "edit": {"text": "A proposal"}}),
        doomed.started(),
        doomed.tool_started(tool="hang"),
        looper.started(),
    )
    for number in range(6):
        call_id = f"c{number}"
        await daemon.store(looper.tool_started(call_id), looper.tool_failed(call_id))
    revision = {"document": "report", "writer": "lead", "edits": [{"text": "The first draft"}]}
    await daemon.stub.ReviseDocument(pb.ReviseDocumentRequest(run_id="live", **revision))
    await daemon.command(lead, steer={"text": "Try the mirror"}, actor="ops")
    await daemon.cancel(doomed, reason="too slow", command_id="stop-1")

    done, keyed = Sender("done", "past", owner="acme"), Sender("keyed", "past", "", "acme")
    once = keyed.started()
    once.idempotency_key = "only-once"
    await daemon.store(done.started(), done.result({"free": "12G"}), once, keyed.failed())
    await daemon.stub.UpdateRun(pb.UpdateRunRequest(run_id="past", action=pb.RUN_ACTION_CLOSE))
    foreign = (await daemon.records(run_id="past"))[0]
    foreign.run_id, foreign.origin_log, foreign.origin_position = "restored", "0123456789abcdef", 1
    await daemon.stub.Restore(pb.RestoreRequest(records=[foreign]))
    await daemon.advance(LAST_SECONDS)


async def read(daemon):
    stub = daemon.stub
    workers = (await stub.ListWorkers(pb.ListWorkersRequest(include_finished=True))).workers
    runs = (await stub.ListRuns(pb.ListRunsRequest())).runs
    found = {
        "records": await daemon.records(),
        "reports": [await daemon.report(worker.ref) for worker in workers],
        "runs": [await stub.GetRun(pb.GetRunRequest(run_id=run.run_id)) for run in runs],
        "documents": [
            await stub.GetDocument(pb.GetDocumentRequest(run_id="live", document="report"))
        ],
    }
    return {name: [MessageToDict(each) for each in messages] for name, messages in found.items()}


async def write(folder):
    folder.mkdir(parents=True)
    with tempfile.TemporaryDirectory() as scratch:
        daemon = await Daemon(Path(scratch, "data"), POLICY).start()
        await fill(daemon)
        contents = await read(daemon)
        await daemon.stop()
        database = daemon.folder.database.read_bytes()
    (folder / "roundabout.db.gz").write_bytes(gzip.compress(database, mtime=0))
    (folder / "contents.json.gz").write_bytes(gzip.compress(json.dumps(contents).encode(), mtime=0))


if __name__ == "__main__":
    asyncio.run(write(FORMATS / str(len(MIGRATIONS))))
