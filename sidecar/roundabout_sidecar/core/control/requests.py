"""Questions, calls for help and permits, from asking to the one answer."""

from roundabout.v1 import event_pb2, record_pb2
from roundabout_sidecar.core.admitted import Admitted
from roundabout_sidecar.core.changes import Entry
from roundabout_sidecar.core.control import inbox, permits
from roundabout_sidecar.core.policy import micros
from roundabout_sidecar.core.records import record_event
from roundabout_sidecar.core.state import Request, WorkerState
from roundabout_sidecar.core.tree import Worker
from roundabout_sidecar.core.views import request_view
from roundabout_sidecar.core.world import World
from roundabout_sidecar.errors import FINISHED, INVALID, LIMIT, Refused
from roundabout_sidecar.records.format import shorten
from roundabout_sidecar.records.previews import preview

MAX_OPEN_REQUESTS = 256
_TEXT_CHARS = 4000
_VERDICTS_KEPT = 16


def request_key(request_id: str) -> str:
    return f"request:{request_id}"


def ask(world: World, worker: Worker, admitted: Admitted) -> tuple[Entry, str]:
    """Returns the request's record, and the rule that refused it on the spot, if one did."""
    state, asked = worker.state, admitted.event.request
    if state.ending:
        raise Refused(FINISHED, f"{worker} has ended, so nobody would answer it")
    if asked.request_id in state.requests or asked.request_id in state.settled:
        raise Refused(INVALID, "this id has been used", "request.request_id")
    if len(state.requests) >= MAX_OPEN_REQUESTS:
        raise Refused(LIMIT, f"a worker may have {MAX_OPEN_REQUESTS} open requests")

    request = describe(world, worker, asked)
    waits, objection = True, None
    if request.kind == "permit":
        request.fingerprint = admitted.fingerprint
        request.reservation = permits.hold_for(world, asked.permit)
        # Nobody is troubled for an approval that the guards would overrule.
        objection = permits.objection(world, worker, request)
        waits = bool(request.approval) and not objection

    record_type = "worker_request" if waits else "worker_permit"
    entry = record_event(world, worker, admitted, record_type, tool=request.tool)
    request.position = entry.position
    if waits:
        hold_open(world, worker, asked.request_id, request, entry)
    else:
        command = inbox.own_command(world)
        command.answer.request_id = asked.request_id
        _grant_or_deny(world, worker, request, command, objection)
        inbox.issue(
            world, worker, command, cause=entry.position, record_type="permit", tool=request.tool
        )
    return entry, objection.rule if objection else ""


def describe(world: World, worker: Worker, asked: event_pb2.Request) -> Request:
    timeout = asked.timeout_ms * 1000 or micros(worker.rules.control.request_seconds)
    request = Request(
        kind=asked.WhichOneof("kind") or "",
        position=0,
        text=shorten(asked.question.text or asked.help.text, _TEXT_CHARS),
        options=list(asked.question.options),
        asked_at=world.now.wall,
        expires=world.now.monotonic + timeout,
    )
    if request.kind == "permit":
        request.tool, request.call_id = asked.permit.tool, asked.permit.call_id
        request.approval = permits.approval_for(world, asked.permit)
    return request


def hold_open(
    world: World, worker: Worker, request_id: str, request: Request, entry: Entry
) -> None:
    request.position = entry.position
    request.text = request.text or preview(entry.record)
    worker.state.requests[request_id] = request
    world.remember(request_key(request_id), worker.state.key)
    hand_up(world, worker, request, entry)


def hand_up(world: World, worker: Worker, request: Request, entry: Entry) -> None:
    holder = next((each for each in worker.ancestors if not each.state.ending), None)
    request.holder = holder.state.id if holder else ""
    if holder:
        world.deliver(holder, entry)


def _grant_or_deny(
    world: World,
    worker: Worker,
    request: Request,
    command: record_pb2.Command,
    objection: record_pb2.Guard | None,
) -> None:
    answer = command.answer
    if objection:
        objection.call_id = request.call_id
        world.append(worker, "guard", tool=request.tool, cause=request.position, guard=objection)
        answer.verdict, answer.rule = record_pb2.VERDICT_DENIED, objection.rule
        command.reason = objection.message
    elif request.reservation:
        lasts = micros(worker.rules.control.permit_seconds)
        answer.verdict, answer.expires_at_us = record_pb2.VERDICT_GRANTED, world.now.wall + lasts
        request.reservation.request_id, request.reservation.expires = (
            answer.request_id,
            world.now.monotonic + lasts,
        )
        worker.state.reservations[request.call_id] = request.reservation


def settle(world: World, worker: Worker, command: record_pb2.Command) -> None:
    """Answer an open request."""
    state, answer = worker.state, command.answer
    request = state.requests[answer.request_id]
    if request.reservation and answer.verdict == record_pb2.VERDICT_GRANTED:
        # The budget may have gone while the approval was awaited.
        objection = permits.objection(world, worker, request)
        _grant_or_deny(world, worker, request, command, objection)
    take(worker, answer)
    entry = inbox.issue(
        world, worker, command, cause=request.position, record_type="answer", tool=request.tool
    )
    tell_holder(world, worker, request, entry)
    restart_stuck_clocks(world, state, every_call=True)


def take(worker: Worker, answer: record_pb2.Answer) -> Request | None:
    state = worker.state
    state.settled[answer.request_id] = answer.verdict
    if len(state.settled) > _VERDICTS_KEPT:
        del state.settled[next(iter(state.settled))]
    return state.requests.pop(answer.request_id, None)


def tell_holder(world: World, worker: Worker, request: Request, entry: Entry) -> None:
    if request.holder:
        world.deliver(worker.run.workers[request.holder], entry)


def close(
    world: World, worker: Worker, request_id: str, verdict: record_pb2.Verdict.ValueType, why: str
) -> None:
    """Settle a request that nobody answered."""
    command = inbox.own_command(world, why)
    command.answer.request_id, command.answer.verdict = request_id, verdict
    settle(world, worker, command)


def withdraw(world: World, worker: Worker, admitted: Admitted) -> Entry:
    state, request_id = worker.state, admitted.event.progress.withdrawn.request_id
    request = state.requests.get(request_id)
    cause = request.position if request else 0
    entry = record_event(world, worker, admitted, "worker_withdrawn", cause=cause)
    if request:
        close(world, worker, request_id, record_pb2.VERDICT_WITHDRAWN, "the worker gave up on it")
    state.reservations = {
        key: reservation
        for key, reservation in state.reservations.items()
        if reservation.request_id != request_id
    }
    return entry


def withdraw_all(world: World, worker: Worker) -> None:
    for request_id in list(worker.state.requests):
        close(world, worker, request_id, record_pb2.VERDICT_WITHDRAWN, "the attempt has ended")


def forward_from(world: World, ended: Worker) -> None:
    """Pass the requests that an ended worker held to the next ancestor."""
    for worker in ended.subtree():
        for request_id, request in worker.state.requests.items():
            if request.holder == ended.state.id and not worker.state.remote:
                entry = world.append(
                    worker,
                    "request_forwarded",
                    tool=request.tool,
                    cause=request.position,
                    request=request_view(request_id, request, world.now),
                )
                hand_up(world, worker, request, entry)


def excuse_calls(world: World, state: WorkerState, *, wait_began: bool) -> None:
    """A call that is open when a child or a wait begins is not stuck until all of those end."""
    if not state.awaits_others:
        restart_stuck_clocks(world, state, every_call=False)
    for call in state.calls.values():
        call.delegating = wait_began or (call.delegating and state.awaits_others)


def restart_stuck_clocks(world: World, state: WorkerState, *, every_call: bool) -> None:
    """A wait is over, and the time that it took does not count towards being stuck."""
    state.active = world.now.monotonic
    for call in state.calls.values():
        if every_call or call.delegating:
            call.since = world.now.monotonic
