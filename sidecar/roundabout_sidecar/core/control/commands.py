"""The one table of commands: what each kind does when a supervisor or another node issues it."""

from collections.abc import Callable
from typing import NamedTuple

from roundabout.v1 import record_pb2, service_pb2
from roundabout_sidecar.core import projector
from roundabout_sidecar.core.changes import Entry
from roundabout_sidecar.core.control import (
    cancels,
    inbox,
    interrupts,
    limit_changes,
    pauses,
    requests,
)
from roundabout_sidecar.core.control.orders import Order, check_authority
from roundabout_sidecar.core.tree import Identity, Worker, identity_of
from roundabout_sidecar.core.world import World
from roundabout_sidecar.errors import INVALID, LIMIT, Refused

# Command ids are remembered under no worker, since one command may reach many.
NO_WORKER = 0


class Kind(NamedTuple):
    # Checks the order and records it. Returns the workers that it reached, or raises Refused.
    execute: Callable[[World, Order], list[Worker]]
    # Projects another node's record of it, and acts on the workers at home here.
    follow: Callable[[World, Worker, Entry], None]
    # It may name a whole run or owner.
    wide: bool = False
    # It undoes a cancel or pause, which may stand on workers that have ended.
    undoes: bool = False


def command_key(command_id: str) -> str:
    return f"command:{command_id}"


def kind_of(request: service_pb2.CommandRequest) -> Kind:
    if kind := KINDS.get(request.WhichOneof("kind") or ""):
        return kind
    *others, last = KINDS
    raise Refused(INVALID, f"needs {', '.join(others)} or {last}", "kind")


def execute(
    world: World, request: service_pb2.CommandRequest, target: Identity
) -> service_pb2.CommandResponse:
    kind, name = kind_of(request), request.WhichOneof("kind") or ""
    response = service_pb2.CommandResponse(command_id=request.command_id)
    if (command_key(request.command_id), NO_WORKER) in world.keys:
        return response
    command = record_pb2.Command(
        command_id=request.command_id,
        actor=request.actor or request.issuer.worker_id or "supervisor",
        reason=request.reason,
        issuer_id=request.issuer.worker_id,
        **{name: getattr(request, name)},
    )
    order = Order(command, target, _tops(world, target), [], [])
    if order.by_worker:
        check_authority(identity_of(request.issuer), order)
    response.workers.extend(worker.ref() for worker in kind.execute(world, order))
    order.report_to(response)
    response.verdict = command.answer.verdict
    world.remember(command_key(request.command_id), NO_WORKER)
    return response


def follow(world: World, worker: Worker, entry: Entry) -> None:
    """A kind that only a later release knows is stored, and does nothing here."""
    if kind := KINDS.get(entry.message.WhichOneof("kind")):
        kind.follow(world, worker, entry)


def _tops(world: World, target: Identity) -> list[Worker]:
    owner_id, run_id, worker_id = target
    if worker_id:
        return [world.worker(target)]
    owner = world.owners.get(owner_id)
    runs = [run for run in owner.runs.values() if run_id in ("", run.state.id)] if owner else []
    return [worker for run in runs for worker in run.workers.values() if not worker.ancestors]


def _follow_cancel(world: World, worker: Worker, entry: Entry) -> None:
    if entry.message.cancel.force:
        if worker.state.cancel or worker.state.remote:
            _follow(world, worker, entry)
            interrupts.check_obeyed(world, worker, entry.message.command_id)
    elif cancels.applies(worker, entry.message):
        _follow(world, worker, entry)
        cancels.cancel(world, worker, entry.message, entry.position)


def _follow_revoke(world: World, top: Worker, entry: Entry) -> None:
    """Its issuer may not have known of the workers here that the cancel reached."""
    revoked = cancels.standing_under(top)
    if revoked or top.state.remote:
        _follow(world, top, entry)
    for worker, standing in revoked:
        inbox.unpush(world, worker, standing.id)
        if worker is not top and not worker.state.remote:
            inbox.issue(world, worker, entry.message, cause=entry.position)


def _steer(world: World, order: Order) -> list[Worker]:
    [worker] = order.tops
    if not worker.state.live:
        raise order.not_live()
    if inbox.unread_steers(worker) >= inbox.MAX_UNREAD_STEERS:
        raise Refused(LIMIT, f"{worker} has {inbox.MAX_UNREAD_STEERS} unread messages already")
    inbox.issue(world, worker, order.command)
    return order.tops


def _answer(world: World, order: Order) -> list[Worker]:
    requests.answer(world, order.tops[0], order.command, by_worker=order.by_worker)
    return order.tops


def _follow_answer(world: World, worker: Worker, entry: Entry) -> None:
    if not worker.state.remote and entry.message.answer.request_id in worker.state.requests:
        # Settling may change the verdict, and the other node's record must stay as it is.
        command = record_pb2.Command()
        command.CopyFrom(entry.message)
        requests.settle(world, worker, command)


def _follow_interrupt(world: World, worker: Worker, entry: Entry) -> None:
    if worker.state.remote:
        projector.apply(world, entry)
    elif worker.state.known:
        interrupts.follow(world, worker, entry)


def _follow_pause(world: World, worker: Worker, entry: Entry) -> None:
    projector.apply(world, entry)
    pauses.announce(world, worker, entry.message)


def _follow_change(world: World, worker: Worker, entry: Entry) -> None:
    projector.apply(world, entry)
    pauses.announce_change(world, worker)


def _follow(world: World, worker: Worker, entry: Entry) -> None:
    projector.apply(world, entry)
    inbox.push(world, worker, entry)


KINDS = {
    "cancel": Kind(cancels.execute_cancel, _follow_cancel, wide=True),
    "revoke": Kind(cancels.execute_revoke, _follow_revoke, wide=True, undoes=True),
    "steer": Kind(_steer, _follow),
    "answer": Kind(_answer, _follow_answer),
    "interrupt": Kind(interrupts.execute, _follow_interrupt),
    "pause": Kind(pauses.execute_pause, _follow_pause, wide=True),
    "resume": Kind(pauses.execute_resume, _follow_change, wide=True, undoes=True),
    "limit": Kind(limit_changes.execute, _follow_change, undoes=True),
}
