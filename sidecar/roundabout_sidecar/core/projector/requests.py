"""Open requests, and the ancestor that holds each."""

from roundabout.v1 import event_pb2, record_pb2
from roundabout_sidecar.core.changes import Entry
from roundabout_sidecar.core.policy import micros
from roundabout_sidecar.core.state import Request
from roundabout_sidecar.core.tree import Worker
from roundabout_sidecar.core.world import World
from roundabout_sidecar.records.format import shorten
from roundabout_sidecar.records.previews import preview

_TEXT_CHARS = 4000
_VERDICTS_KEPT = 16
_WITHDRAWN = record_pb2.VERDICT_WITHDRAWN


def request_key(request_id: str) -> str:
    return f"request:{request_id}"


def asked(world: World, worker: Worker, entry: Entry) -> None:
    given: event_pb2.Request = entry.message
    timeout = given.timeout_ms * 1000 or micros(worker.rules.control.request_seconds)
    request = Request(
        kind=given.WhichOneof("kind") or "",
        position=entry.position,
        text=shorten(given.question.text or given.help.text, _TEXT_CHARS) or preview(entry.record),
        options=list(given.question.options),
        asked_at=entry.record.received_at_us,
        expires=entry.arrival(world.now) + timeout,
        holder=_holder_of(worker),
    )
    if request.kind == "permit":
        request.tool, request.call_id = given.permit.tool, given.permit.call_id
        request.approval = world.policy.approval_for(given.permit)
        request.fingerprint = entry.record.fingerprint
    worker.state.requests[given.request_id] = request
    world.remember(request_key(given.request_id), worker.state.key)


def forwarded(world: World, worker: Worker, entry: Entry) -> None:
    """Also opens the request again, if it was withdrawn when its worker seemed lost."""
    state = worker.state
    given: record_pb2.OpenRequest = entry.message
    if given.request_id not in state.requests:
        if not state.live or state.settled.get(given.request_id, _WITHDRAWN) != _WITHDRAWN:
            return
        state.settled.pop(given.request_id, None)
        state.requests[given.request_id] = Request(
            kind=given.kind,
            position=entry.record.cause or entry.position,
            text=given.text,
            options=list(given.options),
            asked_at=given.asked_at_us,
            expires=world.now.monotonic - world.now.wall + given.expires_at_us,
            tool=given.tool,
            approval=given.approval,
        )
        world.remember(request_key(given.request_id), state.key)
    state.requests[given.request_id].holder = _holder_of(worker)


def _holder_of(worker: Worker) -> str:
    return next((each.state.id for each in worker.ancestors if not each.state.ending), "")


def settled(worker: Worker, answer: record_pb2.Answer) -> None:
    state = worker.state
    state.requests.pop(answer.request_id, None)
    state.settled[answer.request_id] = answer.verdict
    if len(state.settled) > _VERDICTS_KEPT:
        del state.settled[next(iter(state.settled))]
