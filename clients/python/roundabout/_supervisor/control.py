"""Single commands and reads. Each blocks until the sidecar has answered."""

import contextlib
import os
from typing import TYPE_CHECKING, TypeAlias, TypedDict, Unpack

from roundabout._context import current_worker
from roundabout._supervisor.reports import CheckIn, OpenCall, OpenRequest
from roundabout._supervisor.targets import Target, label, matches, to_ref
from roundabout._transport import grpc_runtime
from roundabout._types import notices
from roundabout._types.errors import Refused, Unreachable
from roundabout._types.options import check_limits, random_id
from roundabout._types.values import to_text, to_whole_json
from roundabout.v1 import record_pb2, service_pb2
from roundabout.v1.record_pb2 import WorkerRef

if TYPE_CHECKING:
    from roundabout._transport.client import SupervisorClient

Command: TypeAlias = (
    record_pb2.Cancel
    | record_pb2.Revoke
    | record_pb2.Steer
    | record_pb2.Answer
    | record_pb2.Interrupt
    | record_pb2.Pause
    | record_pb2.Unpause
    | record_pb2.SetLimits
)

# Each command's field in CommandRequest, by the name of its message.
_FIELDS = {
    field.message_type.name: field.name
    for field in service_pb2.CommandRequest.DESCRIPTOR.oneofs_by_name["kind"].fields
    if field.message_type
}
# These loosen a hold on a worker, so a worker gives them only as an ancestor.
_LOOSENING = (record_pb2.Unpause, record_pb2.SetLimits)


class LimitOptions(TypedDict, total=False):
    """As for worker()."""

    budget_usd: float | None
    max_tokens: int | None
    max_turns: int | None
    max_calls: int | None
    timeout: float | None


class Reached(list[str]):
    """The workers that a command was issued to, each as "RUN/WORKER"."""

    # Those of them that cannot obey it.
    unable: tuple[str, ...] = ()
    # Why the command will not have its whole effect, if it will not. It is logged as well.
    warning: str = ""


def cancel(
    target: Target,
    reason: str = "",
    *,
    force: bool = False,
    owner: str | None = None,
    address: str | None = None,
) -> Reached:
    """Cancels a worker and its descendants. With force, their open calls are interrupted too."""
    return _issue(target, record_pb2.Cancel(force=bool(force)), reason, owner, address)


def revoke(
    target: Target, reason: str = "", *, owner: str | None = None, address: str | None = None
) -> Reached:
    """Withdraws a worker's pending cancel."""
    return _issue(target, record_pb2.Revoke(), reason, owner, address)


def interrupt(
    target: Target,
    reason: str = "",
    *,
    call: str | OpenCall | None = None,
    owner: str | None = None,
    address: str | None = None,
) -> Reached:
    """Ends one call, by default the oldest. The agent gets the reason as its error, and goes on."""
    return _issue(target, to_interrupt(call), reason, owner, address)


def pause(
    target: Target, reason: str = "", *, owner: str | None = None, address: str | None = None
) -> Reached:
    """Holds a worker and its descendants before their next calls, until resume()."""
    return _issue(target, record_pb2.Pause(), reason, owner, address)


def resume(
    target: Target, reason: str = "", *, owner: str | None = None, address: str | None = None
) -> Reached:
    """Ends the pause that was issued to a worker."""
    return _issue(target, record_pb2.Unpause(), reason, owner, address)


def limit(
    target: Target,
    reason: str = "",
    *,
    owner: str | None = None,
    address: str | None = None,
    **limits: Unpack[LimitOptions],
) -> Reached:
    """Replaces each limit that is given, and ends a pause or a cancel that the old one caused."""
    return _issue(target, to_limits(limits), reason, owner, address)


def steer(
    target: Target, text: str, *, owner: str | None = None, address: str | None = None
) -> None:
    """Sends a message for the worker's next turn."""
    with connect(address) as client:
        send(client, resolve(client, target, owner), record_pb2.Steer(text=to_text(text)))


def peek(target: Target, *, owner: str | None = None, address: str | None = None) -> CheckIn:
    """The worker's current state."""
    with connect(address) as client:
        return CheckIn._from(fetch_report(client, resolve(client, target, owner)).report, "peek")


def answer(request: str | OpenRequest, value: object, *, address: str | None = None) -> None:
    """Answers a question or a call for help. The first answer wins; others are Refused."""
    _settle(request, record_pb2.VERDICT_ANSWERED, "", address, to_whole_json(value))


def approve(request: str | OpenRequest, reason: str = "", *, address: str | None = None) -> bool:
    """Lets a tool call go ahead. Returns False if a guard denied it anyway.

    A worker cannot approve its own call, or one that needs a person.
    """
    done = _settle(request, record_pb2.VERDICT_GRANTED, reason, address)
    return done.verdict != record_pb2.VERDICT_DENIED


def deny(request: str | OpenRequest, reason: str = "", *, address: str | None = None) -> None:
    """Refuses a tool call, or declines to answer."""
    _settle(request, record_pb2.VERDICT_DENIED, reason, address)


def to_interrupt(call: str | OpenCall | None) -> record_pb2.Interrupt:
    call_id = call.call_id if isinstance(call, OpenCall) else call
    # An id that is empty by mistake would end whichever call is oldest.
    if call is not None and not (call_id and isinstance(call_id, str)):
        raise ValueError(f"call is an OpenCall or its id, not {call!r}")
    return record_pb2.Interrupt(call_id=call_id or "")


def to_limits(given: LimitOptions) -> record_pb2.SetLimits:
    if unknown := given.keys() - LimitOptions.__optional_keys__:
        raise TypeError(f"limit() got an unexpected keyword argument {min(unknown)!r}")
    limits = check_limits(
        given.get("budget_usd"),
        given.get("max_tokens"),
        given.get("max_turns"),
        given.get("max_calls"),
        given.get("timeout"),
    )
    if not limits.ListFields():
        raise ValueError("limit needs a budget, a timeout, or the most tokens, turns or calls")
    return record_pb2.SetLimits(limits=limits)


def connect(address: str | None) -> "SupervisorClient":
    if unusable_reason := grpc_runtime.unusable_reason():
        raise Unreachable(unusable_reason)
    grpc_runtime.load()
    from roundabout._transport.client import SupervisorClient

    return SupervisorClient(address)


def resolve(client: "SupervisorClient", target: Target, owner: str | None) -> WorkerRef:
    """Inside a worker, a bare id is looked up in that worker's run first."""
    ref = to_ref(target, owner)
    if not ref.run_id and (me := current_worker()):
        nearby = WorkerRef(owner=owner or me.owner, run_id=me.run_id, worker_id=ref.worker_id)
        with contextlib.suppress(Refused):
            return fetch_report(client, nearby).report.worker.ref
    return ref


def fetch_report(
    client: "SupervisorClient", ref: WorkerRef, timeout: float | None = None
) -> service_pb2.PeekResponse:
    request = service_pb2.PeekRequest(worker=ref)
    return client.call(client.stub.Peek, request, timeout)


def send(
    client: "SupervisorClient",
    ref: WorkerRef | None,
    what: Command,
    reason: str = "",
    *,
    only_as_ancestor: bool = False,
) -> service_pb2.CommandResponse:
    request = service_pb2.CommandRequest(command_id=random_id(), target=ref, reason=to_text(reason))
    kind, loosens = _FIELDS[what.DESCRIPTOR.name], isinstance(what, _LOOSENING)
    getattr(request, kind).CopyFrom(what)
    if me := current_worker():
        request.actor = me.worker_id
        request.issuer.CopyFrom(to_ref(me))
    elif loosens and (above := os.environ.get("ROUNDABOUT_PARENT_ID")):
        where = f"this process runs under the worker {above}"
        raise Refused("forbidden", f"{where}, so it may {kind} only from inside a worker's block")
    try:
        response = client.call(client.stub.Command, request)
    except Refused as refused:
        if not me or refused.code != "forbidden" or only_as_ancestor or loosens:
            raise
        # The target is outside this worker's subtree. Retry with the process's own permissions.
        request.ClearField("issuer")
        response = client.call(client.stub.Command, request)
    if response.unable and not response.warning:
        response.warning = f"{', '.join(map(label, response.unable))} cannot obey the {kind}"
    if response.warning:
        notices.log.warning("%s", notices.printable(response.warning))
    return response


def _issue(
    target: Target, what: Command, reason: str, owner: str | None, address: str | None
) -> Reached:
    with connect(address) as client:
        done = send(client, resolve(client, target, owner), what, reason)
    reached = Reached(map(label, done.workers))
    reached.unable, reached.warning = tuple(map(label, done.unable)), done.warning
    return reached


def _settle(
    request: str | OpenRequest,
    verdict: record_pb2.Verdict.ValueType,
    reason: str,
    address: str | None,
    value_json: str = "",
) -> service_pb2.CommandResponse:
    request_id = getattr(request, "request_id", request)
    if not isinstance(request_id, str):
        raise ValueError(f"a request is an OpenRequest or its id, not {request!r}")
    settling = record_pb2.Answer(request_id=request_id, verdict=verdict, value_json=value_json)
    asker, only_as_ancestor = None, verdict == record_pb2.VERDICT_GRANTED
    if isinstance(request, OpenRequest):
        asker, me = to_ref(request), current_worker()
        only_as_ancestor &= request.needs_person or bool(me and matches(to_ref(me), asker))
    with connect(address) as client:
        return send(client, asker, settling, reason, only_as_ancestor=only_as_ancestor)
