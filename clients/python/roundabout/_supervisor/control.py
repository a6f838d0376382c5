"""Single commands and reads. Each blocks until the sidecar has answered."""

import contextlib
from typing import TYPE_CHECKING

from roundabout._context import current_worker
from roundabout._supervisor.reports import CheckIn, OpenRequest
from roundabout._supervisor.targets import Target, label, matches, to_ref
from roundabout._transport import grpc_runtime
from roundabout._types import notices
from roundabout._types.errors import Refused, Unreachable
from roundabout._types.options import random_id
from roundabout._types.values import to_text, to_whole_json
from roundabout.v1 import record_pb2, service_pb2
from roundabout.v1.record_pb2 import WorkerRef

if TYPE_CHECKING:
    from roundabout._transport.client import SupervisorClient


def cancel(
    target: Target, reason: str = "", *, owner: str | None = None, address: str | None = None
) -> list[str]:
    """Cancels a worker and its descendants. Returns those it reached, each as "RUN/WORKER"."""
    with connect(address) as client:
        done = send(client, resolve(client, target, owner), record_pb2.Cancel(), reason)
    return [label(each) for each in done.workers]


def revoke(
    target: Target, reason: str = "", *, owner: str | None = None, address: str | None = None
) -> list[str]:
    """Withdraws a worker's pending cancel. Returns those it reached, as cancel() does."""
    with connect(address) as client:
        done = send(client, resolve(client, target, owner), record_pb2.Revoke(), reason)
    return [label(each) for each in done.workers]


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
    what: record_pb2.Cancel | record_pb2.Revoke | record_pb2.Steer | record_pb2.Answer,
    reason: str = "",
    *,
    only_as_ancestor: bool = False,
) -> service_pb2.CommandResponse:
    request = service_pb2.CommandRequest(command_id=random_id(), target=ref, reason=to_text(reason))
    getattr(request, what.DESCRIPTOR.name.lower()).CopyFrom(what)
    if me := current_worker():
        request.actor = me.worker_id
        request.issuer.CopyFrom(to_ref(me))
    try:
        response = client.call(client.stub.Command, request)
    except Refused as refused:
        if not me or refused.code != "forbidden" or only_as_ancestor:
            raise
        # The target is outside this worker's subtree. Retry with the process's own permissions.
        request.ClearField("issuer")
        response = client.call(client.stub.Command, request)
    if response.warning:
        notices.log.warning("%s", notices.printable(response.warning))
    return response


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
