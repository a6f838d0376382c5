"""Recording and clearing alerts. What they lead to is in `ladder`."""

from roundabout_sidecar.core.control import terms
from roundabout_sidecar.core.state import Alert
from roundabout_sidecar.core.tree import Worker
from roundabout_sidecar.core.views import alert_view
from roundabout_sidecar.core.world import World


def record(world: World, worker: Worker, kind: str, alert: Alert, cause: int) -> int:
    return world.append(
        worker, kind, tool=alert.tool, cause=cause, alert=alert_view(alert)
    ).position


def clear(world: World, worker: Worker, key: str) -> None:
    if alert := worker.state.alerts.pop(key, None):
        record(world, worker, "alert_cleared", alert, alert.position)
        if "block" in alert.actions:
            announce_block(world, worker, alert)


def clear_all(world: World, worker: Worker) -> None:
    for key in list(worker.state.alerts):
        clear(world, worker, key)


def announce_block(world: World, worker: Worker, alert: Alert) -> None:
    for each in worker.subtree() if alert.kind in terms.SUBTREE_ALERTS else (worker,):
        terms.push(world, each)
