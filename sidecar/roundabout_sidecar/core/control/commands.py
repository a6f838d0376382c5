"""The one table of commands: what each kind does when a supervisor or another node issues it."""

from collections.abc import Callable
from typing import NamedTuple

from roundabout.v1 import record_pb2, service_pb2
from roundabout_sidecar.core import projector
from roundabout_sidecar.core.changes import Entry
from roundabout_sidecar.core.control import cancels, inbox, requests
from roundabout_sidecar.core.tree import Identity, Worker, identity_of
from roundabout_sidecar.core.world import World
from roundabout_sidecar.errors import FINISHED, FORBIDDEN, INVALID, LIMIT, NOT_FOUND, Refused

# Command ids are remembered under no worker, since one command may reach many.
NO_WORKER = 0


class Order(NamedTuple):
    """A command with its target resolved."""

    command: record_pb2.Command
    # A run's or an owner's has empty trailing parts.
    target: Identity
    # The worker that it names, or the roots of the runs that it does.
    tops: list[Worker]

    @property
    def by_worker(self) -> bool:
        return bool(self.command.issuer_id)


class Kind(NamedTuple):
    # Checks the order and records it. Returns the workers that it reached, or raises Refused.
    execute: Callable[[World, Order], list[Worker]]
    # Projects another node's record of it, and acts on the workers at home here.
    follow: Callable[[World, Worker, Entry], None]
    # It may name a whole run or owner.
    wide: bool = False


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
    order = Order(command, target, _tops(world, target))
    if order.by_worker:
        _check_authority(identity_of(request.issuer), order)
    response.workers.extend(worker.ref() for worker in kind.execute(world, order))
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


def _check_authority(issuer: Identity, order: Order) -> None:
    owner, run_id, worker_id = issuer
    same_run = owner in ("", order.target[0]) and run_id in ("", order.target[1])
    if not (order.target[2] and same_run and worker_id in order.tops[0].ancestor_ids):
        raise Refused(FORBIDDEN, f"{worker_id} may direct only its own descendants")


def _not_live(order: Order) -> Refused:
    owner, run_id, worker_id = order.target
    if not worker_id:
        return Refused(FINISHED, f"{f'run {run_id}' if run_id else owner} has no live workers")
    worker = order.tops[0]
    if not worker.state.known:
        return Refused(NOT_FOUND, f"{worker} has not started")
    how = worker.state.status.replace("cancelled", "was cancelled")
    return Refused(FINISHED, f"{worker} has already finished: it {how}")


def _cancel(world: World, order: Order) -> list[Worker]:
    if not any(each.state.live for top in order.tops for each in top.subtree()):
        raise _not_live(order)
    # Only the sidecar may say that an alert issued it.
    order.command.cancel.Clear()
    reached = []
    for top in order.tops:
        if not cancels.applies(top, order.command):
            reached += cancels.send_again(world, top)
        reached += cancels.cancel(world, top, order.command)
    return reached


def _follow_cancel(world: World, worker: Worker, entry: Entry) -> None:
    if cancels.applies(worker, entry.message):
        _follow(world, worker, entry)
        cancels.cancel(world, worker, entry.message, entry.position)


def _revoke(world: World, order: Order) -> list[Worker]:
    revoked = []
    for top in order.tops:
        if order.by_worker and not cancels.may_revoke(top, order.command.issuer_id):
            whose = "a budget's cancel, an operator's, or that of a worker above it"
            raise Refused(FORBIDDEN, f"a worker may not revoke {whose}")
        if above := next((each for each in top.ancestors if each.state.cancel), None):
            raise Refused(FORBIDDEN, f"the cancel stands on {above}; revoke it there")
        revoked += cancels.standing_under(top, every_cancel=not order.target[2])
    if not revoked:
        raise Refused(NOT_FOUND, "there is no cancel to revoke")
    for worker, standing in revoked:
        inbox.issue(world, worker, order.command, cause=standing.position)
    return [worker for worker, _ in revoked]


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
        raise _not_live(order)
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


def _follow(world: World, worker: Worker, entry: Entry) -> None:
    projector.apply(world, entry)
    inbox.push(world, worker, entry)


KINDS = {
    "cancel": Kind(_cancel, _follow_cancel, wide=True),
    "revoke": Kind(_revoke, _follow_revoke, wide=True),
    "steer": Kind(_steer, _follow),
    "answer": Kind(_answer, _follow_answer),
}
