"""What is wrong with a worker, as read from its report."""

import hashlib
from collections.abc import Iterator
from dataclasses import dataclass

from roundabout._supervisor.targets import label
from roundabout._types.format import duration
from roundabout._types.text import fit
from roundabout.v1 import record_pb2, state_pb2
from roundabout.v1.record_pb2 import WorkerRef


@dataclass(frozen=True)
class Problem:
    """Something that stands against a worker. The other ids are that worker's."""

    # The same for as long as it stands, until an alert takes its next step.
    problem_id: str
    # An alert's kind, or paused, overdue, unable or still_running.
    kind: str
    message: str
    # Whether it ends a wait with wake_on_trouble.
    trouble: bool
    owner: str
    run_id: str
    worker_id: str

    def render(self, max_chars: int = 2000) -> str:
        return fit(f"{label(self)}: {self.kind}: {' '.join(self.message.split())}", max_chars)


def problem_id(ref: WorkerRef, *identity: object) -> str:
    whole = repr((ref.owner, ref.run_id, ref.worker_id, *identity))
    return "p-" + hashlib.sha256(whole.encode()).hexdigest()[:12]


def problems_of(worker: state_pb2.Worker) -> tuple[Problem, ...]:
    ref = worker.ref
    return (
        *(alert_problem(ref, alert) for alert in worker.alerts),
        *_command_problems(worker),
        *([_pause_problem(worker)] if worker.HasField("paused") else []),
        *(_call_problem(ref, call) for call in worker.still_running),
    )


def alert_problem(ref: WorkerRef, alert: record_pb2.Alert) -> Problem:
    step = "" if alert.action == "notify" else f" (policy: {alert.action})"
    identity = alert.rule, alert.tool, alert.raised_at_us, alert.action
    trouble = not alert.rule.startswith("near_")
    return _problem(ref, alert.kind, alert.message + step, trouble, *identity)


def was_ended_by_sidecar(worker: state_pb2.Worker) -> bool:
    """Whether it was given up as lost, never started, or was cancelled by an alert."""
    if not worker.HasField("ending"):
        return False
    cancel = next((each for each in worker.commands if each.kind == "cancel"), None)
    return cancel.actor == "sidecar" if cancel else worker.ending.inferred


def _command_problems(worker: state_pb2.Worker) -> Iterator[Problem]:
    if worker.HasField("ending") and not worker.ending.inferred:
        return
    for command in worker.commands:
        what = f"the {command.kind} by {command.actor}"
        if command.unable:
            message = f"it cannot obey {what}: {command.unable}"
            # Not by the command's id: a supervisor that repeats it would be woken for ever.
            identity = worker.started_at_us, command.kind, command.unable
            yield _problem(worker.ref, "unable", message, True, *identity)
        if command.overdue and command.state != record_pb2.COMMAND_STATE_APPLIED:
            message = _with_reason(f"it has not acted on {what}", command.reason)
            yield _problem(worker.ref, "overdue", message, True, command.command_id)


def _pause_problem(worker: state_pb2.Worker) -> Problem:
    paused = worker.paused
    where = "" if paused.worker_id == worker.ref.worker_id else f" on {paused.worker_id}"
    message = _with_reason(f"by {paused.actor}{where}", paused.reason)
    return _problem(worker.ref, "paused", message, bool(paused.alert_kind), message)


def _call_problem(ref: WorkerRef, call: state_pb2.OpenCall) -> Problem:
    message = f"{call.tool or 'a model call'} has not returned after {duration(call.age_us / 1e6)}"
    return _problem(ref, "still_running", message, False, call.call_id)


def _with_reason(text: str, reason: str) -> str:
    return f"{text}: {reason}" if reason else text


def _problem(ref: WorkerRef, kind: str, message: str, trouble: bool, *identity: object) -> Problem:
    made_id = problem_id(ref, kind, *identity)
    return Problem(made_id, kind, message, trouble, ref.owner, ref.run_id, ref.worker_id)
