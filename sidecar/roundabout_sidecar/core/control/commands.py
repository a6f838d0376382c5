"""What supervisors can do to workers: cancel, revoke, steer and answer."""

from collections.abc import Iterable

from roundabout.v1 import event_pb2, record_pb2, service_pb2
from roundabout_sidecar.core.control import inbox, requests
from roundabout_sidecar.core.tree import Identity, Worker, identity_of
from roundabout_sidecar.core.world import World
from roundabout_sidecar.errors import (
    FINISHED,
    FORBIDDEN,
    INVALID,
    LIMIT,
    NOT_FOUND,
    SETTLED,
    Refused,
)
from roundabout_sidecar.records.previews import verdict_name

MAX_UNREAD_STEERS = 100
# Command ids are remembered under no worker, since one command may reach many.
NO_WORKER = 0


def command_key(command_id: str) -> str:
    return f"command:{command_id}"


def execute(
    world: World, request: service_pb2.CommandRequest, target: Identity
) -> service_pb2.CommandResponse:
    """Carry out a command. `target` is resolved; a run's or an owner's has empty trailing parts."""
    response = service_pb2.CommandResponse(command_id=request.command_id)
    if (command_key(request.command_id), NO_WORKER) in world.keys:
        return response
    kind = request.WhichOneof("kind") or ""
    command = record_pb2.Command(
        command_id=request.command_id,
        actor=request.actor or request.issuer.worker_id or "supervisor",
        reason=request.reason,
        **{kind: getattr(request, kind)},
    )
    tops = _tops(world, target)
    by_worker = request.HasField("issuer")
    if by_worker:
        _check_authority(identity_of(request.issuer), target, tops)

    if kind == "cancel":
        if not any(each.state.live for top in tops for each in top.subtree()):
            raise _nothing_live(target, tops)
        command.cancel.Clear()
        reached = [each for top in tops for each in cancel(world, top, command)]
    elif kind == "revoke":
        standing = tops[0].state.cancel if by_worker else None
        if standing and standing.message().cancel.alert_kind == "budget":
            raise Refused(FORBIDDEN, "a worker may not revoke a budget's cancel")
        reached = _revoke(world, tops, command, every_cancel=not target[2])
    elif kind == "steer":
        reached = [_steer(world, tops[0], command)]
    else:
        reached = [_answer(world, tops[0], command, by_worker=by_worker)]
        response.verdict = command.answer.verdict
    world.remember(command_key(request.command_id), NO_WORKER)
    response.workers.extend(worker.ref() for worker in reached)
    return response


def _tops(world: World, target: Identity) -> list[Worker]:
    owner_id, run_id, worker_id = target
    if worker_id:
        return [world.worker(target)]
    owner = world.owners.get(owner_id)
    runs = [run for run in owner.runs.values() if run_id in ("", run.state.id)] if owner else []
    return [worker for run in runs for worker in run.workers.values() if not worker.ancestors]


def _check_authority(issuer: Identity, target: Identity, tops: list[Worker]) -> None:
    owner, run_id, worker_id = issuer
    same_run = owner in ("", target[0]) and run_id in ("", target[1])
    if not (target[2] and same_run and worker_id in tops[0].ancestor_ids):
        raise Refused(FORBIDDEN, f"{worker_id} may direct only its own descendants")


def _nothing_live(target: Identity, tops: list[Worker]) -> Refused:
    owner, run_id, worker_id = target
    if worker_id:
        return _ended(tops[0])
    return Refused(FINISHED, f"{f'run {run_id}' if run_id else owner} has no live workers")


def _ended(worker: Worker) -> Refused:
    if not worker.state.known:
        return Refused(NOT_FOUND, f"{worker} has not started")
    return Refused(FINISHED, f"{worker} has already finished: it {_past(worker.state.status)}")


def _past(status: str) -> str:
    return "was cancelled" if status == "cancelled" else status


def cancel(world: World, top: Worker, command: record_pb2.Command, cause: int = 0) -> list[Worker]:
    """Cancel a worker and its live descendants. It stands on `top` even if that has ended."""
    reached = []
    for worker in top.subtree():
        if not worker.state.cancel and (worker.state.live or worker is top):
            # Each node cancels its own workers, once it sees the record of the first.
            if not (worker.state.remote and (cause or worker is not top)):
                entry = inbox.issue(world, worker, command, cause=cause)
                cause = cause or entry.position
            reached.append(worker)
    return reached


def inherit_cancel(world: World, worker: Worker) -> None:
    """Put a newcomer under any cancel that stands above it."""
    for ancestor in worker.ancestors:
        if standing := ancestor.state.cancel:
            cancel(world, worker, standing.message(), standing.position)
            return


def _revoke(
    world: World, tops: Iterable[Worker], command: record_pb2.Command, *, every_cancel: bool
) -> list[Worker]:
    reached = []
    for top in tops:
        if above := next((each for each in top.ancestors if each.state.cancel), None):
            raise Refused(FORBIDDEN, f"the cancel stands on {above}; revoke it there")
        revoked_id = top.state.cancel.id if top.state.cancel else None
        for worker in top.subtree():
            standing = worker.state.cancel
            if standing and (every_cancel or standing.id == revoked_id):
                worker.state.cancel = None
                inbox.issue(world, worker, command, cause=standing.position)
                reached.append(worker)
    if not reached:
        raise Refused(NOT_FOUND, "there is no cancel to revoke")
    return reached


def _steer(world: World, worker: Worker, command: record_pb2.Command) -> Worker:
    if not worker.state.live:
        raise _ended(worker)
    if len(worker.state.inbox) >= MAX_UNREAD_STEERS:
        raise Refused(LIMIT, f"{worker} has {MAX_UNREAD_STEERS} unread messages already")
    inbox.issue(world, worker, command)
    return worker


def _answer(
    world: World, worker: Worker, command: record_pb2.Command, *, by_worker: bool
) -> Worker:
    answer = command.answer
    request = worker.state.requests.get(answer.request_id)
    if request is None:
        verdict = worker.state.settled.get(answer.request_id)
        how = verdict_name(verdict) if verdict else "settled"
        raise Refused(SETTLED, f"request {answer.request_id} is already {how}")
    yes = record_pb2.VERDICT_GRANTED if request.reservation else record_pb2.VERDICT_ANSWERED
    if not answer.verdict and not request.reservation:
        answer.verdict = yes
    if answer.verdict not in (yes, record_pb2.VERDICT_DENIED):
        how = f"a {request.kind} is {verdict_name(yes)} or denied"
        raise Refused(INVALID, how, "answer.verdict")
    if by_worker and answer.verdict == yes and request.approval == event_pb2.APPROVAL_PERSON:
        raise Refused(FORBIDDEN, f"only a person may approve this call of {request.tool}")
    answer.rule, answer.expires_at_us = "", 0
    if worker.state.remote:
        # Only its home can settle it, and there another answer may have come first.
        requests.take(worker, answer)
        command.worker.CopyFrom(worker.ref())
        world.append(
            worker, "command", actor=command.actor, cause=request.position, command=command
        )
    else:
        requests.settle(world, worker, command)
    return worker
