"""Ending a worker's open calls: one, by an interrupt, or all, by a forced cancel."""

from roundabout.v1 import record_pb2
from roundabout_sidecar.core.changes import Entry
from roundabout_sidecar.core.control import inbox
from roundabout_sidecar.core.control.orders import Order
from roundabout_sidecar.core.state import Command
from roundabout_sidecar.core.tree import Worker
from roundabout_sidecar.core.world import World
from roundabout_sidecar.errors import FINISHED, NOT_FOUND, Refused
from roundabout_sidecar.records import remedies

ERROR_TYPE = "Interrupted"
_IDS_KEPT = 16
# How far two nodes' clocks may differ, in microseconds.
_CLOCK_SKEW = 2_000_000


def execute(world: World, order: Order) -> list[Worker]:
    [worker], command = order.tops, order.command
    state, wanted = worker.state, command.interrupt.call_id
    if not state.live:
        if state.still_running:
            raise Refused(FINISHED, f"{worker} has ended; a forced cancel reaches what still runs")
        raise order.not_live()
    if state.imported:
        raise Refused(FINISHED, f"{worker} was imported, so no interrupt can reach it")
    command.reason = command.reason or f"interrupted by {command.actor}"
    if state.remote:
        # Only its home knows its calls, and records whether it is unable.
        inbox.issue(world, worker, command)
        why = "" if state.can("interrupt") else remedies.cannot("interrupt")
    elif call_id := _chosen_call(worker, wanted, world.now.monotonic):
        why = _send(world, worker, command, call_id)
    elif wanted in state.still_running:
        raise Refused(FINISHED, f"{worker} has left that call, and cannot stop its code")
    else:
        raise Refused(NOT_FOUND, f"{worker} has no open call {wanted}".rstrip())
    if why:
        order.unable.append((worker, why))
    return order.tops


def follow(world: World, worker: Worker, entry: Entry) -> None:
    """Another node's interrupt of a worker at home here. A late one must not end a later call."""
    command: record_pb2.Command = entry.message
    issued = entry.arrival(world.now) + _CLOCK_SKEW
    if call_id := _chosen_call(worker, command.interrupt.call_id, issued):
        _send(world, worker, command, call_id, entry.position)
    else:
        status = record_pb2.CommandStatus(
            command_id=command.command_id, kind="interrupt", actor=command.actor
        )
        inbox.record_unable(world, worker, status, "it had no such open call", entry.position)


def for_alert(world: World, worker: Worker, key: str, reason: str, cause: int) -> None:
    """Interrupt the call that the alert is about. If it is about none, interrupt them all."""
    calls = worker.state.calls
    about = [call_id for call_id, call in calls.items() if key == f"stuck:{call.position}"]
    for call_id in about or [call_id for call_id, call in calls.items() if not call.delegating]:
        _send(world, worker, inbox.own_command(world, reason), call_id, cause)


def force(world: World, order: Order, workers: list[Worker]) -> list[Worker]:
    """Follow the plain cancel of each of these workers with a forced one."""
    command = inbox.own_command(world, order.command.reason)
    command.actor, command.issuer_id = order.command.actor, order.command.issuer_id
    command.cancel.force = True
    started = [worker for worker in workers if not worker.state.pending]
    for worker in started:
        inbox.issue(world, worker, command)
        if why := check_obeyed(world, worker, command.command_id):
            order.unable.append((worker, why))
    return started


def check_obeyed(world: World, worker: Worker, command_id: str) -> str:
    """Returns why the worker is unable to obey the command, if it is. Its home records that."""
    state = worker.state
    if state.can("interrupt"):
        return ""
    why, kept = remedies.cannot("interrupt"), state.inbox.get(command_id)
    if kept and kept.kind == "force" and is_wrapped(worker):
        why += "; if it does not stop, the `run` that started its process ends that"
    if kept and not state.remote:
        inbox.unpush(world, worker, command_id)
        inbox.mark_unable(world, worker, kept, why)
    return why


def is_wrapped(worker: Worker) -> bool:
    return any(each.state.wraps_command and not each.state.finished for each in worker.ancestors)


def call_ended(world: World, worker: Worker, call_id: str) -> None:
    """However the call ends, that applies its interrupt."""
    for kept in _of_call(worker, call_id):
        inbox.advance(world, worker, kept, inbox.APPLIED)


def remember(worker: Worker, call_id: str) -> None:
    state = worker.state
    state.interrupted = [*state.interrupted[1 - _IDS_KEPT :], call_id]


def has_ended(worker: Worker, call_id: str) -> bool:
    """Whether an end of this call would be its second."""
    state = worker.state
    left = state.still_running.get(call_id)
    return call_id not in state.calls and (
        call_id in state.interrupted or bool(left and left.ended)
    )


def _of_call(worker: Worker, call_id: str) -> list[Command]:
    return [
        kept
        for kept in worker.state.inbox.values()
        if kept.kind == "interrupt" and kept.message().interrupt.call_id == call_id
    ]


def _chosen_call(worker: Worker, wanted: str, opened_by: int) -> str:
    """The oldest call, passing over those that wait on a child or were interrupted already."""
    calls = worker.state.calls if worker.state.live else {}
    found = [key for key, call in calls.items() if wanted in ("", key) and call.opened <= opened_by]
    return min(
        found, key=lambda key: (calls[key].delegating, bool(_of_call(worker, key))), default=""
    )


def _send(
    world: World, worker: Worker, command: record_pb2.Command, call_id: str, cause: int = 0
) -> str:
    """Returns why the worker is unable, if that is known already."""
    addressed = record_pb2.Command()
    addressed.CopyFrom(command)
    addressed.interrupt.call_id = call_id
    call = worker.state.calls[call_id]
    inbox.issue(world, worker, addressed, cause=cause or call.position, tool=call.tool)
    return check_obeyed(world, worker, command.command_id)
