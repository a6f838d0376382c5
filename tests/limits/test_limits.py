"""Each limit of docs/limits.md, at its edge and far past it, in a sidecar with capped memory."""

import json
import re
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import pytest

from tests.fuzz.samples import export_of, span
from tests.limits import probes
from tests.limits.client import Client, TurnedDown
from tests.limits.memory import cap_memory
from tests.limits.probes import KIB, MIB, detail, event, json_string, text


class Limit(NamedTuple):
    most: int
    far: int
    refusal: str
    probe: Callable


def spawned(field, make):
    return detail("spawned", field, make, child_id="child")


def nested(depth):
    return "[" * depth + "]" * depth


options = event(
    lambda w, count: w.request(question={"text": "?", "options": probes.names(count)}),
    lambda sent: sent.request,
)
result = event(lambda w, size: w.result(text(size - 2)), lambda sent: sent.result)
partial = event(lambda w, size: w.failed(partial_json=json_string(size)), lambda sent: sent.failed)
checkpoint = detail("note", "checkpoint_json", json_string)
call_id = detail("tool_started", "call_id", text, tool="t")
grants = spawned("grants", lambda count: {"names": probes.names(count)})
label_value = spawned("labels", lambda size: {"a": text(size)})
previews = detail(
    "tool_started", "traits", lambda n: {"preview_fields": probes.names(n)}, call_id="c", tool="t"
)
edit = detail("document_proposal", "edit", lambda size: {"text": text(size)}, document="d")
requests = probes.repeated(lambda w, name: w.request(name, question={"text": "?"}))
proposals = probes.repeated(
    lambda w, name: w.progress(document_proposal={"document": "d", "edit": {"text": name}})
)

CONSUMED, TOO_LARGE = "the limit is 768 KiB", "413 .*16 MiB"
REFUSED = {
    "message": Limit(16 * MIB, 64 * MIB, "RESOURCE_EXHAUSTED .*16777216", probes.message),
    "message, gzipped": Limit(16 * MIB, 64 * MIB, "RESOURCE_EXHAUSTED", probes.compressed_message),
    "batch": Limit(20_000, 400_000, "events: .*the limit is 20000", probes.batch),
    "vast batch": Limit(20_000, 8_000_000, "400,000 protobuf messages", probes.batch),
    "result": Limit(768 * KIB, 15 * MIB, f"value_json: .*{CONSUMED}", result),
    "partial result": Limit(768 * KIB, 15 * MIB, f"partial_json: .*{CONSUMED}", partial),
    "checkpoint": Limit(768 * KIB, 15 * MIB, f"checkpoint_json: .*{CONSUMED}", checkpoint),
    "answer": Limit(768 * KIB, 15 * MIB, f"value_json: .*{CONSUMED}", probes.answer),
    "metadata": Limit(768 * KIB, 2 * MIB, "768 KiB of metadata", probes.metadata),
    "document": Limit(768 * KIB, 2 * MIB, "may hold 768 KiB", probes.document),
    "JSON depth": Limit(64, 7 * MIB, "64 levels", detail("tool_completed", "result_json", nested)),
    "tree depth": Limit(64, 1000, "64 workers deep", probes.tree),
    "id": Limit(128, 15 * MIB, "worker_id: .*128 characters", probes.worker_id),
    "name": Limit(256, 15 * MIB, "name: .*256 bytes", spawned("name", text)),
    "call id": Limit(256, 15 * MIB, "call_id: .*256 bytes", call_id),
    "labels": Limit(64, 100_000, "labels: .*the limit is 64", spawned("labels", probes.labels)),
    "label value": Limit(KIB, 15 * MIB, "labels: .*1 KiB", label_value),
    "run labels": Limit(64, 1000, "may have 64 labels", probes.run_labels),
    "grants": Limit(1024, 500_000, "grants.names: .*1024", grants),
    "preview fields": Limit(64, 100_000, "preview_fields: .*the limit is 64", previews),
    "document edit": Limit(768 * KIB, 15 * MIB, f"edit.text: .*{CONSUMED}", edit),
    "options": Limit(64, 500_000, "options: .*the limit is 64", options),
    "open requests": Limit(256, 2000, "256 open requests", requests),
    "open proposals": Limit(10_000, 15_000, "10,000 proposals", proposals),
    "edits": Limit(256, 100_000, "edits: .*256", probes.edits),
    "steering text": Limit(16 * KIB, 15 * MIB, "steer.text: .*16 KiB", probes.steering_text),
    "unread steers": Limit(100, 1000, "100 unread messages", probes.unread_steers),
    "search text": Limit(1000, 15 * MIB, "text: .*1,000 characters", probes.search_text),
    "web body": Limit(MIB, 8 * MIB, "413 .*1048576", probes.web_body),
    "web address": Limit(8190, 32 * KIB, "400 .*8190 bytes", probes.web_address),
    "ops request": Limit(16 * KIB, 32 * KIB, "hung up", probes.ops_request),
    "hook body": Limit(16 * MIB, 48 * MIB, TOO_LARGE, probes.hook_body),
    "hook body, gzipped": Limit(16 * MIB, 4096 * MIB, TOO_LARGE, probes.compressed_hook_body),
    "hook values": Limit(400_000, 5_500_000, "400,000 values", probes.hook_values),
    "export, gzipped": Limit(16 * MIB, 4096 * MIB, TOO_LARGE, probes.compressed_export),
    "export values": Limit(400_000, 5_500_000, "413 .*400,000 values", probes.export_values),
    "export messages": Limit(400_000, 8_000_000, "EXHAUSTED .*400,000", probes.export_messages),
    "export spans": Limit(20_000, 100_000, "413 .*20,000 spans", probes.export_spans),
}

# The detail, its field, how to fill it, and the most that is kept.
CUT = {
    "arguments": ("tool_started", "args_json", json_string, 64 * KIB),
    "output": ("tool_completed", "result_json", json_string, 64 * KIB),
    "path": ("tool_started", "path", text, 4 * KIB),
    "error type": ("tool_failed", "error_type", text, 256),
}


@pytest.mark.parametrize("name", REFUSED)
def test_taken_whole_up_to_the_limit_and_refused_by_name_far_past_it(new_client, name):
    limit = REFUSED[name]
    limit.probe(new_client(), limit.most)
    with pytest.raises(TurnedDown, match=limit.refusal):
        limit.probe(new_client(), limit.far)


@pytest.mark.parametrize("name", CUT)
def test_kept_whole_up_to_the_limit_and_cut_far_past_it(new_client, name):
    kind, field, make, most = CUT[name]
    detail(kind, field, make, call_id="c", tool="t")(new_client(), most)
    client = new_client()
    client.start()
    sent = {"call_id": "c", "tool": "t", field: make(15 * MIB)}
    client.publish(client.worker.progress(**{kind: sent}))
    record = client.records()[-1]
    assert most / 2 < len(getattr(getattr(record.event.progress, kind), field).encode()) <= most
    assert [cut.size_bytes for cut in record.cuts] == [15 * MIB]


def test_a_vast_payload_in_a_span_stays_text(new_client):
    client, output = new_client(), {"output.value": f"[{'{},' * 5_000_000}{{}}]"}
    export = export_of([span(1, trace=client.trace, **output)])
    client.http("/v1/traces", json.dumps(export).encode())
    [record] = client.records("worker_tool_completed")
    assert json.loads(record.event.progress.tool_completed.result_json).startswith("[{},{},")


def test_only_the_newest_open_calls_are_followed(new_client):
    client = new_client()
    client.start()
    calls = probes.names(2000)
    client.publish(*(client.worker.tool_started(name, args={"n": name}) for name in calls))
    worker = client.call("Peek", worker=client.worker.ref).report.worker
    assert [call.call_id for call in worker.open_calls] == calls[-256:]
    assert len(client.records("worker_tool_started")) == len(calls)


def test_a_page_is_bounded_whatever_is_asked_for(new_client):
    client = new_client()
    client.publish(*(client.sender(name).started() for name in probes.names(1001)))
    page = client.call("ListWorkers", run_id=client.run_id, page_size=2**32 - 1)
    assert (len(page.workers), bool(page.next_page_token)) == (1000, True)


def test_spans_that_wait_for_a_parent_are_stored_once_room_is_short(new_client):
    client, output = new_client(), {"output.value": text(8 * MIB - 10 * KIB)}
    stored = []
    for number in range(2, 9):
        orphan = span(number, 1, trace=client.trace, **output)
        client.http("/v1/traces", json.dumps(export_of([orphan])).encode())
        stored.append(len(client.records("worker_tool_completed")))
    # Four fit, and a fifth is the one request by which the room may be overfull.
    assert stored[:4] == [0] * 4
    assert all(sent - count <= 5 for sent, count in enumerate(stored, 1))


def test_live_workers(start_sidecar):
    client = Client(start_sidecar("[stuck]\nsilent_seconds = 3600"))
    cap_memory(client.sidecar.process)
    workers = [client.sender(name) for name in probes.names(25_000)]
    client.publish(*(worker.started() for worker in workers[:20_000]))
    with pytest.raises(TurnedDown, match=r"20,000 live workers.*max_live_workers"):
        client.publish(*(worker.started() for worker in workers[20_000:]))
    client.publish(workers[0].result(), client.worker.started())


def test_the_memory_cap_bites(sidecar):
    probes.hook_body(Client(sidecar), 100 * KIB)
    cap_memory(sidecar.process, room=8 * MIB)
    with pytest.raises(TurnedDown):
        probes.hook_body(Client(sidecar), 16 * MIB)


def test_the_manual_gives_each_figure():
    manual = (Path(__file__).parents[2] / "docs/limits.md").read_text()
    units = {"": 1, " KiB": KIB, " MiB": MIB}
    figures = {
        int(digits.replace(",", "")) * units[unit]
        for digits, unit in re.findall(r"(\d[\d,]*)( [KM]iB)?", manual)
    }
    assert {limit.most for limit in REFUSED.values()} | {row[3] for row in CUT.values()} <= figures
