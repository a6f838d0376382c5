"""Ways to try a limit. Each sends something of a given size and checks that it arrived whole."""

import gzip
import json

import grpc

from roundabout.v1.service_pb2 import PublishRequest, PublishResponse
from tests.fuzz.samples import export_of, span

KIB, MIB = 1 << 10, 1 << 20
_TRACES = "/opentelemetry.proto.collector.trace.v1.TraceService/Export"


def text(size):
    return "-" * size


def json_string(size):
    return f'"{text(size - 2)}"'


def names(count):
    return [f"n{number}" for number in range(count)]


def labels(count):
    return dict.fromkeys(names(count), "v")


def event(build, read):
    """For a limit on one event, which `build` makes from a sender and a size."""

    def probe(client, size):
        client.start()
        sent = build(client.worker, size)
        client.publish(sent)
        stored = [each.event for each in client.records() if each.event.seq == sent.seq]
        assert [read(each) for each in stored] == [read(sent)]

    return probe


def detail(name, field, make, **others):
    """For a limit on one field of a progress event."""
    return event(
        lambda worker, size: worker.progress(**{name: {field: make(size), **others}}),
        lambda sent: getattr(getattr(sent.progress, name), field),
    )


def repeated(build):
    """For a limit on how many may be open."""

    def probe(client, count):
        client.start()
        client.publish(*(build(client.worker, name) for name in names(count)))
        assert len(client.records()) == count + 1

    return probe


def message(client, size, compression=None):
    client.start()
    client.publish(client.worker.note(text(size - 100)), compression=compression)
    assert client.records()[-1].cuts[0].size_bytes == size - 100


def compressed_message(client, size):
    message(client, size, grpc.Compression.Gzip)


def worker_id(client, length):
    client.publish(client.sender("w" * length).started())
    assert client.records()[0].worker_id == "w" * length


def tree(client, depth):
    ids = names(depth)
    pairs = zip(["", *ids], ids, strict=False)
    client.publish(*(client.sender(child).started(parent_id=above) for above, child in pairs))
    assert len(client.records()[-1].ancestors) == depth - 1


def steering_text(client, size):
    client.start()
    client.call("Command", target=client.worker.ref, steer={"text": text(size)})
    assert client.records("command")[0].command.steer.text == text(size)


def unread_steers(client, count):
    client.start()
    for name in names(count):
        client.call("Command", target=client.worker.ref, steer={"text": name})
    assert len(client.records("command")) == count


def answer(client, size):
    client.start()
    client.publish(client.worker.request(question={"text": "which?"}))
    given = {"request_id": "q1", "value_json": json_string(size)}
    client.call("Command", target=client.worker.ref, answer=given)
    assert client.records("answer")[0].command.answer.value_json == json_string(size)


def run_labels(client, count):
    client.start()
    for key, value in labels(count).items():
        run = client.call("UpdateRun", run_id=client.run_id, labels={key: value}).run
    assert run.labels == labels(count)


def metadata(client, size):
    client.start()
    parts = {name: text(size // 4 - 4) for name in names(4)}
    for name, part in parts.items():
        client.call("UpdateRun", run_id=client.run_id, metadata_json=json.dumps({name: part}))
    assert json.loads(client.call("GetRun", run_id=client.run_id).run.metadata_json) == parts


def document(client, size):
    client.start()
    for revision, name in enumerate(names(4)):
        _revise(client, revision, [{"section": name, "text": text(size // 4 - 2)}])
    assert [each.text for each in _document(client).sections] == [text(size // 4 - 2)] * 4


def edits(client, count):
    client.start()
    _revise(client, 0, [{"section": name, "text": "x"} for name in names(count)])
    assert len(_document(client).sections) == count


def _revise(client, revision, edits):
    place = {"run_id": client.run_id, "document": "d", "writer": "me"}
    client.call("ReviseDocument", **place, base_revision=revision, edits=edits)


def _document(client):
    return client.call("GetDocument", run_id=client.run_id, document="d").document


def search_text(client, length):
    client.publish(client.worker.started(task="marrow"))
    assert client.call("Search", run_id=client.run_id, text="marrow".ljust(length)).records


def web_body(client, size):
    client.start()
    command = {"command": "cancel", "run_id": client.run_id, "worker_id": "w"}
    client.http("/api/commands", json.dumps(command).ljust(size).encode())
    assert client.records("command")


def web_address(client, size):
    assert client.http(f"/api/runs?x={text(size - 40)}")


def ops_request(client, size):
    assert client.http("/healthz", port="ops", padding=text(size - 300))


def _gzipped(document, size):
    """A gzip stream may be many streams end to end, so even a vast one is quick to make."""
    data = json.dumps(document).encode()
    whole, rest = divmod(size - len(data), 16 * MIB)
    return gzip.compress(data + b" " * rest, 1) + gzip.compress(b" " * 16 * MIB) * whole


def _hook(client, response):
    call = {"tool_name": "Read", "tool_use_id": "c", "tool_response": response}
    return {"session_id": client.run_id, "hook_event_name": "PostToolUse", **call}


def _post(client, path, body, **options):
    assert b"rejected" not in client.http(path, body, **options)
    return client.records("worker_tool_completed")


def _with_many(document, item, count):
    return json.dumps(document).encode().replace(b'"<many>"', b"[%s]" % b",".join([item] * count))


def hook_body(client, size):
    body = json.dumps(_hook(client, text(size - 200))).encode()
    [record] = _post(client, "/hooks/claude-code", body)
    assert record.cuts[0].size_bytes == size - 198


def compressed_hook_body(client, size):
    body = _gzipped(_hook(client, "ok"), size)
    assert _post(client, "/hooks/claude-code", body, **{"Content-Encoding": "gzip"})


def hook_values(client, count):
    body = _with_many(_hook(client, "<many>"), b"{}", count - 10)
    assert _post(client, "/hooks/claude-code", body)


def compressed_export(client, size):
    body = _gzipped(export_of([span(1, trace=client.trace)]), size)
    assert _post(client, "/v1/traces", body, **{"Content-Encoding": "gzip"})


def export_values(client, count):
    export = export_of([span(1, trace=client.trace) | {"events": "<many>"}])
    assert _post(client, "/v1/traces", _with_many(export, b"{}", count - 20))


def export_messages(client, count):
    from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

    kind = {"key": "gen_ai.operation.name", "value": {"string_value": "execute_tool"}}
    one = {"trace_id": client.trace.to_bytes(16), "span_id": b"12345678", "attributes": [kind]}
    # Messages that are joined end to end are read as one.
    first = ExportTraceServiceRequest(resource_spans=[{"scope_spans": [{"spans": [one]}]}])
    more = ExportTraceServiceRequest(resource_spans=[{}]).SerializeToString()
    assert not client.send_bytes(_TRACES, first.SerializeToString() + more * (count - 10))
    assert client.records("worker_tool_completed")


def export_spans(client, count):
    """Each is inside the one before, and only the first and the last are of a known kind."""
    trace = {"traceId": client.run_id}
    between = [trace | {"spanId": f"{n + 1:x}", "parentSpanId": f"{n:x}"} for n in range(1, count)]
    last = span(count, count - 1, trace=client.trace)
    spans = [span(1, 0, "invoke_agent", client.trace), *between[:-1], last]
    [record] = _post(client, "/v1/traces", json.dumps(export_of(spans)).encode())
    assert record.worker_id == f"{1:016x}"


def batch(client, count):
    # Messages that are joined end to end are read as one.
    data = PublishRequest(events=[{}]).SerializeToString() * count
    reply = client.send_bytes("/roundabout.v1.EventService/Publish", data)
    assert len(PublishResponse.FromString(reply).receipts) == count
