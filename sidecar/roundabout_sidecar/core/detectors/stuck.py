"""The stuck alert: a call has been open, or the worker silent, for too long."""

from roundabout_sidecar.core.control import alerts
from roundabout_sidecar.core.detectors import escalation
from roundabout_sidecar.core.detectors.due import Due
from roundabout_sidecar.core.policy import micros
from roundabout_sidecar.core.state import Call
from roundabout_sidecar.core.tree import Worker
from roundabout_sidecar.core.world import World
from roundabout_sidecar.records.format import duration


def check(world: World, worker: Worker, due: Due) -> None:
    state = worker.state
    standing = [] if state.idle or state.requests else _raise(world, worker, due)
    if state.alerts:
        for key, alert in list(state.alerts.items()):
            if alert.kind == "stuck" and key not in standing:
                alerts.clear(world, worker, key)


def has_call_within_timeout(world: World, worker: Worker, now: int) -> bool:
    calls = worker.state.calls.values()
    return any(now < call.since + _allowed(world, worker, call) for call in calls)


def _raise(world: World, worker: Worker, due: Due) -> list[str]:
    """Returns the keys of the alerts that should stand."""
    state, standing = worker.state, []
    for call in state.calls.values():
        if not call.delegating and due.passed(call.since + _allowed(world, worker, call)):
            name = call.tool or f"a call to {call.model or 'the model'}"
            rule = "tool_call" if call.tool else "model_call"
            message = f"{name} has been running for {duration(due.now - call.opened)}"
            key = escalation.raise_alert(
                world, worker, "stuck", rule, message, tool=call.tool, cause=call.position
            )
            standing.append(key)
    silence = micros(worker.rules.stuck.silent_seconds)
    if not (state.calls or state.awaits_others or state.paused) and due.passed(
        state.active + silence
    ):
        message = f"no activity and no open call for {duration(due.now - state.active)}"
        standing.append(escalation.raise_alert(world, worker, "stuck", "silence", message))
    return standing


def _allowed(world: World, worker: Worker, call: Call) -> int:
    declared, rules = world.policy.tools.get(call.tool), worker.rules.stuck
    if declared and declared.timeout_seconds:
        return micros(declared.timeout_seconds)
    return call.timeout or micros(rules.tool_seconds if call.tool else rules.model_seconds)
