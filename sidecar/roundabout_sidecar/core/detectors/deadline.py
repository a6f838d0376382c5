"""The deadline alert: a worker has not finished, or not started, in time."""

from roundabout_sidecar.core.control import alerts, pauses
from roundabout_sidecar.core.detectors import escalation
from roundabout_sidecar.core.detectors.due import Due
from roundabout_sidecar.core.policy import micros
from roundabout_sidecar.core.tree import Worker
from roundabout_sidecar.core.world import World
from roundabout_sidecar.records.format import duration


def check(world: World, worker: Worker, due: Due) -> None:
    state = worker.state
    if not state.pending:
        rule, allowed, verb = "timeout", state.limits.timeout, "finish"
    else:
        rule, allowed, verb = "start", micros(worker.rules.deadline.start_seconds), "start"
    if allowed is None or not due.passed(state.started + allowed):
        alerts.clear(world, worker, "deadline")
        pauses.resume_for_alert(world, worker, "deadline")
    elif not state.cancel:
        message = f"{worker} did not {verb} within {duration(allowed)}"
        if call := next(iter(state.calls.values()), None):
            name = call.tool or "a model call"
            message += f"; {name} has been running for {duration(due.now - call.opened)}"
        escalation.raise_alert(world, worker, "deadline", rule, message)
