"""Tool calls as OpenInference spans, sent to Phoenix over OTLP/gRPC in the SDK's batch size."""

import hashlib
import json
import os
import subprocess
import sys
import time
import urllib.request
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import grpc
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from opentelemetry.proto.trace.v1.trace_pb2 import Span, Status

from benchmarks.drivers import Call, Findings, serve
from benchmarks.processes import family, require_only_loopback, resident_megabytes

_BATCH = 512
_PATIENCE_SECONDS = 600
_SHORTEST_PAUSE = 0.05
_WEB_PORT, _GRPC_PORT = 6006, 4317
_COUNT = {"query": "{ projects { edges { node { recordCount } } } }"}
_DIRECT = urllib.request.build_opener(urllib.request.ProxyHandler({}))


def drive(calls: list[Call], folder: str) -> Findings:
    require_only_loopback()
    batches = [_batch(calls[first : first + _BATCH]) for first in range(0, len(calls), _BATCH)]
    began = time.perf_counter()
    with _phoenix(Path(folder)) as (pid, wait):
        wait(lambda: 0 if _is_ready() else _SHORTEST_PAUSE)
        findings = {"start": time.perf_counter() - began, "idle": resident_megabytes(family(pid))}
        # The first query is slow, and is no part of the work.
        _count()
        options = [("grpc.enable_http_proxy", 0)]
        with grpc.insecure_channel(f"127.0.0.1:{_GRPC_PORT}", options) as channel:
            grpc.channel_ready_future(channel).result(_PATIENCE_SECONDS)
            export = channel.unary_unary(
                "/opentelemetry.proto.collector.trace.v1.TraceService/Export", bytes, bytes
            )
            began = time.perf_counter()
            for batch in batches:
                export(batch, timeout=_PATIENCE_SECONDS)
        # Its reply means queued, not stored.
        wait(lambda: _pause_until_stored(len(calls), time.perf_counter() - began))
        findings["seconds"] = time.perf_counter() - began
        return findings | {"loaded": resident_megabytes(family(pid)), "read": _read_back()}


@contextmanager
def _phoenix(folder: Path) -> Iterator[tuple[int, Callable[[Callable[[], float]], None]]]:
    settings = {
        "PHOENIX_WORKING_DIR": str(folder),
        "PHOENIX_HOST": "127.0.0.1",
        "PHOENIX_PORT": str(_WEB_PORT),
        "PHOENIX_GRPC_PORT": str(_GRPC_PORT),
        "PHOENIX_TELEMETRY_ENABLED": "false",
        "PHOENIX_ALLOW_EXTERNAL_RESOURCES": "false",
    }
    log = folder / "phoenix.log"
    with log.open("w") as output:
        process = subprocess.Popen(
            [Path(sys.executable).with_name("phoenix"), "serve"],
            # None of the user's own settings, which could name their real database.
            env={"PATH": os.environ["PATH"], "HOME": str(folder), **settings},
            cwd=folder,
            stdout=output,
            stderr=output,
        )

    def wait(next_pause: Callable[[], float]) -> None:
        deadline = time.monotonic() + _PATIENCE_SECONDS
        while pause := next_pause():
            if process.poll() is not None or time.monotonic() > deadline:
                sys.exit(f"Phoenix ended or stalled:\n{log.read_text()[-4000:]}")
            time.sleep(pause)

    try:
        yield process.pid, wait
    finally:
        process.terminate()
        with suppress(subprocess.TimeoutExpired):
            process.wait(15)
        process.kill()


def _batch(calls: list[Call]) -> bytes:
    request = ExportTraceServiceRequest()
    request.resource_spans.add().scope_spans.add().spans.extend(map(_span, calls))
    return bytes(request.SerializeToString())


def _span(call: Call) -> Span:
    """A trace for each worker."""
    now = time.time_ns()
    span = Span(
        trace_id=hashlib.sha256(call.worker.encode()).digest()[:16],
        span_id=os.urandom(8),
        name=call.tool,
        start_time_unix_nano=now - 1_000_000,
        end_time_unix_nano=now,
        status=Status(
            code=Status.STATUS_CODE_ERROR if call.error else Status.STATUS_CODE_OK,
            message=call.error,
        ),
    )
    for key, text in {
        "openinference.span.kind": "TOOL",
        "tool.name": call.tool,
        "tool.id": call.call_id,
        "input.value": call.args_json,
        "output.value": call.result_json,
    }.items():
        span.attributes.add(key=key).value.string_value = text
    return span


def _ask(path: str, body: object = None) -> bytes:
    request = urllib.request.Request(
        f"http://127.0.0.1:{_WEB_PORT}{path}",
        json.dumps(body).encode() if body else None,
        {"content-type": "application/json"},
    )
    with _DIRECT.open(request, timeout=_PATIENCE_SECONDS) as response:
        return bytes(response.read())


def _is_ready() -> bool:
    with suppress(OSError):
        _ask("/readyz")
        return True
    return False


def _count() -> int:
    projects = json.loads(_ask("/graphql", _COUNT))["data"]["projects"]["edges"]
    return sum(project["node"]["recordCount"] for project in projects)


def _pause_until_stored(sent: int, elapsed: float) -> float:
    """Half the likely time left, since each count takes Phoenix as long as two spans."""
    if (stored := _count()) >= sent:
        return 0
    left = elapsed * (sent - stored) / max(stored, 1)
    return max(_SHORTEST_PAUSE, min(left / 2, elapsed / 2))


def _read_back() -> int:
    first_page = "/v1/projects/default/spans?limit=1000"
    page: dict[str, Any] = json.loads(_ask(first_page))
    count = len(page["data"])
    while cursor := page["next_cursor"]:
        page = json.loads(_ask(f"{first_page}&cursor={cursor}"))
        count += len(page["data"])
    return count


if __name__ == "__main__":
    serve(drive)
