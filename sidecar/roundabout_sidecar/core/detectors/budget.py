"""The budget alert: a subtree, or an owner's day, has passed a limit."""

from roundabout_sidecar.core.control import alerts, spend
from roundabout_sidecar.core.detectors import escalation
from roundabout_sidecar.core.projector.alerts import alert_key
from roundabout_sidecar.core.state import MEASURES, NO_LIMITS
from roundabout_sidecar.core.tree import Worker
from roundabout_sidecar.core.world import World
from roundabout_sidecar.records.format import dollars


def check(world: World, worker: Worker, cause: int = 0) -> None:
    """Check every limit over a worker. The top goes first, as its cancel covers the rest."""
    line = (*reversed(worker.ancestors), worker)
    daily = world.policy.daily_cost_for(worker.state.owner) if world.policy.owners else None
    for node in line:
        watched = daily is not None or node.state.alerts or node.state.limits != NO_LIMITS
        if watched and not node.state.remote and (worker.state.live or _has_live_worker(node)):
            _check_day(world, node, daily, cause)
            _check_subtree(world, node, cause)
            _check_priced(
                world, node, daily is not None or node.state.limits.cost is not None, cause
            )
        daily = None


def _has_live_worker(top: Worker) -> bool:
    """A late report of a worker that has ended still counts against the rest of its tree."""
    return any(each.state.live for each in top.subtree())


def _check_day(world: World, root: Worker, limit: int | None, cause: int) -> None:
    owner = root.run.owner
    spent = owner.state.cost_on(world.now)
    message = ""
    if limit is not None and spent > limit:
        message = (
            f"{owner.state.id} has spent {dollars(spent)} today (UTC), "
            f"over the daily limit of {dollars(limit)}"
        )
    _set(world, root, "daily_cost", message, cause)


def _check_subtree(world: World, node: Worker, cause: int) -> None:
    state = node.state
    for measure in MEASURES:
        limit, used = getattr(state.limits, measure), getattr(state.subtree, measure)
        message = ""
        if limit is not None and used > limit:
            who = f"{node} and its descendants have" if state.height else f"{node} has"
            message = (
                f"{who} used {spend.amount_text(measure, used)}, "
                f"over the limit of {spend.amount_text(measure, limit)}"
            )
        _set(world, node, measure, message, cause)


def _check_priced(world: World, node: Worker, limited: bool, cause: int) -> None:
    message = ""
    if limited and node.state.subtree.unpriced_turns:
        message = (
            f"{node} is under a dollar limit, but a model call has no known cost; "
            "report the cost, or add the model to [prices]"
        )
    _set(world, node, escalation.UNKNOWN_COST, message, cause)


def _set(world: World, node: Worker, rule: str, message: str, cause: int) -> None:
    if not message:
        alerts.clear(world, node, alert_key("budget", rule))
    elif not node.state.cancel:
        escalation.raise_alert(world, node, "budget", rule, message, cause=cause)
