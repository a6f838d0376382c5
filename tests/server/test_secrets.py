import hashlib
import json

from roundabout.v1.service_pb2 import PeekRequest
from tests.server.support import STORED, monitor, publish, timeline
from tests.support.events import Sender

BODY = hashlib.sha256(b"made up").hexdigest()[:36]
SECRET = "ghp" + "_" + BODY


def everything_kept_or_shown(sidecar, worker, events):
    live = monitor(sidecar.stub)
    assert publish(sidecar, *events) == [STORED] * len(events)
    streamed = []
    while not any(record.HasField("ending") for record in streamed):
        streamed += next(live).records.records
    messages = [*streamed, *timeline(sidecar), sidecar.stub.Peek(PeekRequest(worker=worker.ref))]
    found = {
        "streams": b"".join(message.SerializeToString() for message in messages),
        "metrics": sidecar.get("/metrics").encode(),
        "wal": (sidecar.data_dir / "roundabout.db-wal").read_bytes(),
    }
    sidecar.stop()
    found["database"] = (sidecar.data_dir / "roundabout.db").read_bytes()
    found["log"] = sidecar.log.read_bytes()
    return found


def places(found, text):
    return {place for place, content in found.items() if text.encode() in content}


def test_a_secret_reaches_no_file_stream_or_metric(sidecar):
    worker = Sender()
    arguments = {
        "nested": [{"deep": {"value": SECRET, "password": BODY}}],
        "body": json.dumps({"api_key": BODY}),
        "url": f"https://example.com/?access_token={BODY}",
    }
    events = [
        worker.started(task=f"harmless words and {SECRET}"),
        worker.tool_started(args=arguments),
        worker.tool_completed(result={"output": f"found {SECRET}"}),
        worker.tool_started("c2"),
        worker.tool_failed("c2", f"bad credentials {SECRET}"),
        worker.result(SECRET),
    ]
    found = everything_kept_or_shown(sidecar, worker, events)
    assert places(found, "harmless words") == {"streams", "wal", "database"}
    assert places(found, BODY[:8]) == set()


def test_a_huge_result_is_cut_without_exposing_a_secret_at_the_cut(sidecar):
    worker = Sender()
    # Secrets lie end to end through the first 2 MB, so that the cut falls among them.
    text = f"😀 {SECRET} " * 45_000 + "😀" * 2_000_000
    events = [worker.started(), worker.tool_started(), worker.tool_completed(), worker.result()]
    events[2].progress.tool_completed.result_json = json.dumps(text, ensure_ascii=False)
    found = everything_kept_or_shown(sidecar, worker, events)
    assert places(found, "😀") == {"streams", "wal", "database"}
    assert places(found, SECRET[:7]) == set()

    [record] = [record for record in timeline(sidecar.start()) if record.cuts]
    assert record.cuts[0].size_bytes > 8_000_000
    kept = json.loads(record.event.progress.tool_completed.result_json)
    assert "\N{REPLACEMENT CHARACTER}" not in str(kept)
