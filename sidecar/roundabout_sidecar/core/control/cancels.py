"""Cancelling a subtree, and revoking the cancel."""

from roundabout.v1 import record_pb2
from roundabout_sidecar.core.control import inbox, interrupts, spend
from roundabout_sidecar.core.control.orders import Order, may_undo, rank
from roundabout_sidecar.core.state import Command
from roundabout_sidecar.core.tree import Worker
from roundabout_sidecar.core.world import World
from roundabout_sidecar.errors import FORBIDDEN, NOT_FOUND, Refused


def execute_cancel(world: World, order: Order) -> list[Worker]:
    command, force = order.command, order.command.cancel.force
    under = [worker for top in order.tops for worker in top.subtree()]
    running = [each for each in under if each.state.live or (force and _may_run_on(each))]
    if not running:
        raise order.not_live()
    # Only the sidecar may say that an alert issued it, and the force is a command of its own.
    command.cancel.Clear()
    reached = []
    for top in order.tops:
        if not applies(top, command):
            reached += send_again(world, top)
        reached += cancel(world, top, command)
    if force:
        reached += interrupts.force(world, order, running)
    return list(dict.fromkeys(reached))


def _may_run_on(worker: Worker) -> bool:
    """Whether a force can still reach the process of a worker that has ended."""
    state = worker.state
    if state.has_process or state.finished or state.imported:
        return state.has_process
    return state.streamed and (state.wraps_command or interrupts.is_wrapped(worker))


def execute_revoke(world: World, order: Order) -> list[Worker]:
    revoked = []
    for top in order.tops:
        if top.state.cancel and not may_undo(top, order, top.state.cancel.message()):
            whose = "a budget's cancel, an operator's, or that of a worker above it"
            raise Refused(FORBIDDEN, f"a worker may not revoke {whose}")
        if above := next((each for each in top.ancestors if each.state.cancel), None):
            raise Refused(FORBIDDEN, f"the cancel stands on {above}; revoke it there")
        revoked += standing_under(top, every_cancel=not order.target[2])
    if not revoked:
        raise Refused(NOT_FOUND, "there is no cancel to revoke")
    revoke(world, revoked, order.command)
    if passed := next(filter(None, (spend.passed_over(world, each) for each, _ in revoked)), ""):
        order.warnings.append(
            f"{passed}; a new attempt is stopped again unless that limit is raised"
        )
    return [worker for worker, _ in revoked]


def revoke(
    world: World, cancelled: list[tuple[Worker, Command]], command: record_pb2.Command
) -> None:
    for worker, standing in cancelled:
        inbox.issue(world, worker, command, cause=standing.position)


def cancel_for_alert(world: World, top: Worker, kind: str, reason: str, cause: int) -> None:
    command = inbox.own_command(world, reason)
    command.cancel.alert_kind = kind
    cancel(world, top, command, cause)
    if kind == "deadline" and (standing := top.state.cancel):
        standing.timeout = standing.id == command.command_id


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
    return not standing or rank(worker, command) > rank(worker, standing.message())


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
