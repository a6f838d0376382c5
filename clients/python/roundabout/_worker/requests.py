"""Questions and permits: sending one, and waiting for its one answer."""

import json
from typing import Any

from roundabout._types.errors import Denied, Expired
from roundabout._types.feedback import Feedback, Receipt
from roundabout._types.format import duration
from roundabout._types.options import random_id
from roundabout._types.waiting import Steps
from roundabout._worker.reporter import PendingRequest, Reporter
from roundabout.v1 import event_pb2, record_pb2

# After a timeout, wait this long for the sidecar's verdict, which may still be an answer.
_VERDICT_SECONDS = 0.5


def ask(reporter: Reporter, request: event_pb2.Request) -> Steps[Any]:
    seconds = request.timeout_ms / 1000 or None
    pending, receipt = _send(reporter, request)

    def settled() -> bool:
        return _is_over(reporter, pending, receipt)

    try:
        if not (yield from reporter.until(settled, seconds)) and receipt.ok:
            yield from reporter.until(settled, _VERDICT_SECONDS)
    finally:
        reporter.stop_awaiting(request.request_id, receipt)
    if not settled():
        raise Expired(f"nobody answered within {duration(seconds or 0)}")
    command = _accepted(reporter, "answer", "the question", pending, receipt)
    return json.loads(command.answer.value_json or "null")


def obtain(reporter: Reporter, permit: event_pb2.Permit) -> Steps[None]:
    """Returns only if the permit is granted, and the worker is not paused."""
    while True:
        try:
            return (yield from _obtain(reporter, permit))
        except Denied as denied:
            if denied.rule != "paused" or "pause" not in reporter.obeys:
                raise
        yield from reporter.hold()


def _obtain(reporter: Reporter, permit: event_pb2.Permit) -> Steps[None]:
    what = f"the call of {permit.tool}" if permit.tool else "the model call"
    request = event_pb2.Request(permit=permit)
    pending, receipt = _send(reporter, request)
    granted = False
    try:
        yield from reporter.until_reply(lambda: pending.command or receipt.status != "pending")
        if receipt.ok:
            # The request is stored, so it will be answered even if the sidecar restarts.
            yield from reporter.until(lambda: _is_over(reporter, pending, receipt), None)
        _accepted(reporter, "permit", what, pending, receipt)
        ceiling = reporter.permissions.ceiling
        if permit.tool and ceiling is not None and permit.tool not in ceiling:
            raise Denied(f"{what} was denied: its spawn did not grant it", "grant")
        # A pause may have come while a person was deciding.
        yield from reporter.hold()
        granted = True
    finally:
        reporter.stop_awaiting(request.request_id, receipt, used=granted)


def _send(reporter: Reporter, request: event_pb2.Request) -> tuple[PendingRequest, Receipt]:
    reporter.cancellation.check()
    if reporter.attempt.forked_copy:
        raise Denied("a forked process hears no answers; open a worker in it", "forked")
    request.request_id = random_id("q-")
    pending = reporter.start_awaiting(request.request_id)
    return pending, reporter.report("request", request)


def _is_over(reporter: Reporter, pending: PendingRequest, receipt: Receipt) -> bool:
    return bool(pending.command) or receipt._refused or reporter.attempt.closed


def _accepted(
    reporter: Reporter, kind: str, what: str, pending: PendingRequest, receipt: Receipt
) -> record_pb2.Command:
    """Returns the answer. Raises Denied or Expired if there is none to use."""
    actor = ""
    if command := pending.command:
        verdict, rule, actor = command.answer.verdict, command.answer.rule, command.actor
        if verdict in (record_pb2.VERDICT_ANSWERED, record_pb2.VERDICT_GRANTED):
            status = "granted" if kind == "permit" else "answered"
            reporter.feedback.append(Feedback(kind, status, what))
            return command
        if verdict != record_pb2.VERDICT_DENIED:
            reporter.feedback.append(Feedback(kind, "expired", what))
            raise Expired(f"nobody answered {what} in time")
        why = command.reason if rule else f"{actor} said no: {command.reason}".removesuffix(": ")
    elif reporter.attempt.closed:
        rule, why = "finished", "the worker has ended"
    elif receipt.status == "pending":
        rule, why = "unavailable", "it needs a permit, and the sidecar does not answer"
    else:
        rule, why = receipt.status, receipt.reason
    message = f"{what} was denied: {why}"
    reporter.feedback.append(Feedback(kind, "denied", message, rule))
    raise Denied(message, rule, actor)
