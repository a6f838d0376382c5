"""Raising alerts, and taking the steps that policy maps them to."""

from roundabout_sidecar.core.control import commands, inbox
from roundabout_sidecar.core.detectors import alerts
from roundabout_sidecar.core.policy import AlertRules, Ladder, Loop, micros
from roundabout_sidecar.core.state import Alert
from roundabout_sidecar.core.tree import Worker
from roundabout_sidecar.core.world import World

# Nothing is known to be wrong yet, so this one never goes past a notice.
UNKNOWN_COST = "unknown_cost"


def raise_alert(
    world: World,
    worker: Worker,
    key: str,
    rule: str,
    message: str,
    *,
    tool: str = "",
    cause: int = 0,
) -> None:
    """Raise an alert unless it stands already. Its key is its kind, then any ":subject"."""
    if key not in worker.state.alerts:
        alert = Alert(key.partition(":")[0], rule, message, world.now.wall, tool=tool)
        worker.state.alerts[key] = alert
        climb(world, worker, alert, cause)


def climb(world: World, worker: Worker, alert: Alert, cause: int = 0) -> None:
    """Take the alert's next step, if its ladder has one."""
    rules: AlertRules | Loop = getattr(worker.rules, alert.kind)
    remaining = _ladder(world, rules, alert)[len(alert.actions) :]
    alert.next_step = None
    if not remaining:
        return
    if len(remaining) > 1 and isinstance(rules, AlertRules):
        alert.next_step = world.now.monotonic + micros(rules.step_seconds)
    action = remaining[0]
    alert.actions.append(action)
    record_type = "alert_escalated" if alert.position else "alert"
    position = alerts.record(world, worker, record_type, alert, alert.position or cause)
    alert.position = alert.position or position

    command = inbox.own_command(world, alert.message)
    if action == "steer" and len(worker.state.inbox) < commands.MAX_UNREAD_STEERS:
        command.steer.text = f"Supervisor's notice ({alert.kind}): {alert.message}"
        inbox.issue(world, worker, command, cause=position)
    elif action == "block":
        alerts.announce_block(world, worker, alert)
    elif action == "cancel":
        command.cancel.alert_kind = alert.kind
        commands.cancel(world, worker, command, position)
        if alert.kind == "deadline" and (standing := worker.state.cancel):
            standing.timeout = standing.id == command.command_id


def _ladder(world: World, rules: AlertRules | Loop, alert: Alert) -> Ladder:
    if alert.rule == UNKNOWN_COST:
        return ("notify",)
    tool = world.policy.tools.get(alert.tool)
    return getattr(tool, f"{alert.kind}_ladder", None) or rules.ladder
