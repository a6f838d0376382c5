"""The demo's supervisor: it reads records and sends cancels on one Monitor stream."""

import queue
import time
from collections.abc import Collection
from dataclasses import dataclass, field

import grpc
from rich.console import Console
from rich.text import Text

from roundabout.v1 import record_pb2, service_pb2
from roundabout.v1.service_pb2_grpc import EventServiceStub
from roundabout_sidecar.cli import format
from roundabout_sidecar.terminal import printable

_TIMEOUT_SECONDS = 40


@dataclass
class Observed:
    """What the supervisor saw of one worker."""

    alerts: list[str] = field(default_factory=list)
    ending: record_pb2.Record | None = None


def supervise(
    sidecar: EventServiceStub, run_id: str, workers: Collection[str], console: Console
) -> dict[str, Observed]:
    """Prints the run's records until every worker has ended, or the timeout passes."""
    observations = {worker: Observed() for worker in workers}
    began = time.monotonic()

    def report(who: str, text: str, style: str) -> None:
        when = f"{time.monotonic() - began:5.1f}s  "
        console.print(
            Text.assemble((when, "dim"), (f"{who:<12}", "bold"), (printable(text), style)),
            soft_wrap=True,
        )

    outbox: queue.SimpleQueue[service_pb2.MonitorRequest | None] = queue.SimpleQueue()
    scope = service_pb2.Scope(run_id=run_id)
    subscription = service_pb2.Subscribe(scope=scope, cursor="start", check_in_ms=-1)
    outbox.put(service_pb2.MonitorRequest(subscribe=subscription))
    frames = sidecar.Monitor(iter(outbox.get, None), timeout=_TIMEOUT_SECONDS)
    try:
        for frame in frames:
            for record in frame.records.records:
                if described := _describe(record):
                    report(record.worker_id, *described)
                observed = observations[record.worker_id]
                if record.HasField("ending"):
                    observed.ending = record
                elif record.type == "alert":
                    observed.alerts.append(record.alert.kind)
                    if record.alert.kind == "loop":
                        report("supervisor", f"cancels {record.worker_id}", "bold magenta")
                        outbox.put(_cancel(record))
            if all(observed.ending for observed in observations.values()):
                break
    except grpc.RpcError as error:
        if error.code() != grpc.StatusCode.DEADLINE_EXCEEDED:
            raise
    finally:
        outbox.put(None)
        frames.cancel()
    return observations


def _cancel(alert: record_pb2.Record) -> service_pb2.MonitorRequest:
    command = service_pb2.CommandRequest(
        target=record_pb2.WorkerRef(run_id=alert.run_id, worker_id=alert.worker_id),
        actor="supervisor",
        reason=f"reported {alert.alert.kind}",
        cancel=record_pb2.Cancel(),
    )
    return service_pb2.MonitorRequest(decision=service_pb2.Decision(command=command))


def _describe(record: record_pb2.Record) -> tuple[str, str] | None:
    """The text and style for a record, or None to skip it."""
    gist = format.gist(record)
    match record.type:
        case "worker_started":
            return f"starts: {gist}", ""
        case "worker_tool_started":
            return f"calls {gist}", ""
        case "worker_tool_completed":
            return f"  ok: {record.preview}", "dim"
        case "worker_tool_failed":
            return f"  failed: {record.preview}", "dim"
        case "alert":
            return f"ALERT {record.alert.kind}: {record.alert.message}", "bold yellow"
        case "command" if record.command.HasField("interrupt"):
            return "has its call interrupted by policy", "magenta"
        case "command":
            return f"is sent a cancel by the {record.command.actor}", "magenta"
        case "worker_complete":
            return f"returns {gist}", "bold green"
        case "worker_failed" if record.ending.outcome == record_pb2.OUTCOME_CANCELLED:
            return "stops: cancelled", "bold red"
        case "worker_failed":
            return f"fails: {gist}", "bold red"
    return None
