"""Cancelling a subtree, and revoking the cancel."""

from roundabout.v1 import record_pb2
from roundabout_sidecar.core.control import inbox
from roundabout_sidecar.core.state import Command
from roundabout_sidecar.core.tree import MAX_DEPTH, Worker
from roundabout_sidecar.core.world import World


def cancel(world: World, top: Worker, command: record_pb2.Command, cause: int = 0) -> list[Worker]:
    """Cancel a worker and its live descendants. It stands on `top` even if that has ended."""
    reached = []
    for worker in top.subtree():
        if (
            applies(top, command)
            if worker is top
            else worker.state.live and not worker.state.cancel
        ):
            # Each node cancels its own workers when it gets the first cancel's record.
            if not (worker.state.remote and (cause or worker is not top)):
                entry = inbox.issue(world, worker, command, cause=cause)
                cause = cause or entry.position
            reached.append(worker)
    return reached


def send_again(world: World, top: Worker) -> list[Worker]:
    """Repeat the cancel on `top` for each worker on another node that it has not reached."""
    reached = []
    for worker in top.subtree():
        state = worker.state
        standing = state.cancel or top.state.cancel
        delivered = state.cancel and state.cancel.state >= inbox.DELIVERED
        if standing and state.remote and state.live and not (state.imported or delivered):
            inbox.issue(world, worker, standing.message())
            reached.append(worker)
    return reached


def applies(worker: Worker, command: record_pb2.Command) -> bool:
    """A second cancel replaces the first only if it is harder to revoke."""
    standing = worker.state.cancel
    return not standing or _rank(worker, command) > _rank(worker, standing.message())


def may_revoke(worker: Worker, issuer_id: str) -> bool:
    """Whether that ancestor may revoke the worker's cancel."""
    standing = worker.state.cancel
    own = record_pb2.Command(issuer_id=issuer_id)
    return not standing or _rank(worker, own) >= _rank(worker, standing.message())


def _rank(worker: Worker, cancel: record_pb2.Command) -> int:
    """How many generations above the worker one must be to revoke it."""
    if cancel.issuer_id in worker.ancestor_ids:
        return 1 + worker.ancestor_ids.index(cancel.issuer_id)
    # Any other alert is raised again if its cause comes back, so a parent may try again.
    return MAX_DEPTH if cancel.cancel.alert_kind in ("", "budget") else 0


def inherit(world: World, worker: Worker) -> None:
    """Apply an ancestor's standing cancel to a worker that has just joined the tree."""
    for ancestor in worker.ancestors:
        if (standing := ancestor.state.cancel) and not standing.imported:
            cancel(world, worker, standing.message(), standing.position)
            return


def standing_under(top: Worker, *, every_cancel: bool = False) -> list[tuple[Worker, Command]]:
    """The workers in a subtree that the cancel on its top has reached, or that any cancel has."""
    top_id = top.state.cancel.id if top.state.cancel else None
    return [
        (worker, standing)
        for worker in top.subtree()
        if (standing := worker.state.cancel) and (every_cancel or standing.id == top_id)
    ]
