"""Cancelling a subtree, and revoking the cancel."""

from roundabout.v1 import record_pb2
from roundabout_sidecar.core.control import inbox
from roundabout_sidecar.core.state import Command
from roundabout_sidecar.core.tree import Worker
from roundabout_sidecar.core.world import World


def cancel(world: World, top: Worker, command: record_pb2.Command, cause: int = 0) -> list[Worker]:
    """Cancel a worker and its live descendants. It stands on `top` even if that has ended."""
    reached = []
    for worker in top.subtree():
        if not worker.state.cancel and (worker.state.live or worker is top):
            # Each node cancels its own workers when it gets the first cancel's record.
            if not (worker.state.remote and (cause or worker is not top)):
                entry = inbox.issue(world, worker, command, cause=cause)
                cause = cause or entry.position
            reached.append(worker)
    return reached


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
