"""Holding a subtree before its next calls, and releasing it."""

from roundabout.v1 import record_pb2
from roundabout_sidecar.core.control import cancels, inbox, spend, terms
from roundabout_sidecar.core.control.orders import Order, may_undo
from roundabout_sidecar.core.projector.commands import pause_key
from roundabout_sidecar.core.state import SUBTREE_ALERTS, Command
from roundabout_sidecar.core.tree import Worker
from roundabout_sidecar.core.world import World
from roundabout_sidecar.errors import FORBIDDEN, LIMIT, NOT_FOUND, Refused
from roundabout_sidecar.records import remedies
from roundabout_sidecar.records.cost import Totals

# The rule that denies a permit which the worker should ask for again after the pause.
RULE = "paused"


def execute_pause(world: World, order: Order) -> list[Worker]:
    tops = [top for top in order.tops if _live_under(top)]
    if not tops:
        raise order.not_live()
    # Only the sidecar may say that an alert issued it.
    order.command.pause.Clear()
    reached = [worker for top in tops for worker in pause(world, top, order.command)]
    under = [worker for top in tops for worker in _live_under(top)]
    order.unable.extend((each, _why_unable(each)) for each in under if not each.state.can("pause"))
    return reached


def pause(world: World, top: Worker, command: record_pb2.Command, cause: int = 0) -> list[Worker]:
    """Returns the workers that it reached: none if its issuer has paused them already."""
    if pause_key(command) in top.state.pauses:
        return []
    inbox.issue(world, top, command, cause=cause)
    reached = _live_under(top)
    announce(world, top, command)
    return reached


def announce(world: World, top: Worker, command: record_pb2.Command) -> None:
    """Tell the workers at home here of a pause that has just been projected."""
    terms.push_subtree(world, top)
    standing = top.state.pauses[pause_key(command)]
    for worker in _live_under(top):
        _check_obeyed(world, worker, standing)


def inherit(world: World, worker: Worker) -> None:
    """For a worker that has just started, or joined the tree with its descendants."""
    for node in (worker, *worker.ancestors):
        for standing in [each for each in node.state.pauses.values() if not each.imported]:
            for each in _live_under(worker):
                _check_obeyed(world, each, standing)


def _check_obeyed(world: World, worker: Worker, standing: Command) -> None:
    state = worker.state
    if state.can("pause") or state.remote or state.cancel:
        return
    why, command = _why_unable(worker), standing.message()
    inbox.mark_unable(world, worker, standing, why)
    # Only the workers inside a wrapper spend, and each of those is held or cancelled by itself.
    spends = not state.wraps_command or state.totals != Totals()
    if (kind := command.pause.alert_kind) in SUBTREE_ALERTS and (spends or kind != "budget"):
        # The limit must hold all the same.
        reason = f"{command.reason}; it cannot be paused, since {why}"
        cancels.cancel_for_alert(world, worker, kind, reason, standing.position)


def _why_unable(worker: Worker) -> str:
    return remedies.cannot("pause", wraps_command=worker.state.wraps_command)


def execute_resume(world: World, order: Order) -> list[Worker]:
    order.command.resume.Clear()
    wide = not order.target[2]
    named = [each for top in order.tops for each in top.subtree()] if wide else order.tops
    paused = [worker for worker in named if worker.state.pauses]
    if not paused:
        above = None if wide else order.tops[0].state.nearest_pause
        if above:
            holder = above.message().worker.worker_id
            raise Refused(FORBIDDEN, f"the pause stands on {holder}; resume it there")
        raise Refused(NOT_FOUND, "there is no pause to resume")
    refusals = {worker: _resume_refusal(world, worker, order) for worker in paused}
    tops = [worker for worker, refusal in refusals.items() if not refusal]
    if not tops:
        raise next(filter(None, refusals.values()))
    for top in tops:
        _resume(world, top, order.command)
    under = [worker for top in order.tops for worker in _live_under(top)]
    warn_if_still_paused(order, under)
    return list(
        dict.fromkeys(each for top in tops for each in _live_under(top) if not each.state.paused)
    )


def _resume_refusal(world: World, worker: Worker, order: Order) -> Refused | None:
    standing = worker.state.pauses
    if not all(may_undo(worker, order, each.message()) for each in standing.values()):
        whose = "a budget's pause, an operator's, or that of a worker above it"
        return Refused(FORBIDDEN, f"a worker may not resume {whose}")
    if standing.keys() & SUBTREE_ALERTS and (passed := spend.passed(world, worker)):
        return Refused(LIMIT, f"{passed}; raise that limit, or cancel it")
    return None


def warn_if_still_paused(order: Order, workers: list[Worker], *, but_for: str = "") -> None:
    """`but_for` names a worker whose pauses at its limits are about to end."""
    for worker in workers:
        for node in (worker, *worker.ancestors) if worker.state.paused else ():
            for key, standing in node.state.pauses.items():
                if node.state.id != but_for or key not in SUBTREE_ALERTS:
                    command = standing.message()
                    why = f": {command.reason}" if command.reason else ""
                    order.warnings.append(f"{node} is still paused by {command.actor}{why}")
                    return


def pause_for_alert(world: World, top: Worker, kind: str, reason: str, cause: int) -> None:
    command = inbox.own_command(world, reason)
    command.pause.alert_kind = kind
    pause(world, top, command, cause)


def resume_for_alert(world: World, top: Worker, kind: str) -> None:
    """End the pause that this kind of alert issued, if there is one."""
    if kind in top.state.pauses:
        command = inbox.own_command(world, "the limit is no longer passed")
        command.resume.alert_kind = kind
        _resume(world, top, command)


def _resume(world: World, top: Worker, command: record_pb2.Command) -> None:
    standing = top.state.pauses.get(command.resume.alert_kind) or top.state.nearest_pause
    inbox.issue(world, top, command, cause=standing.position if standing else 0)
    announce_change(world, top)


def announce_change(world: World, top: Worker) -> None:
    """After a resume or a new limit: send new terms, and have the budget alerts checked."""
    terms.push_subtree(world, top)
    top.limits_changed = True
    world.unchecked[top] = None


def _live_under(top: Worker) -> list[Worker]:
    return [worker for worker in top.subtree() if worker.state.live]
