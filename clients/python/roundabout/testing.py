"""Assert on what your workers report, with no sidecar."""

import contextlib
import json
import threading
from collections import deque
from collections.abc import Iterator
from types import SimpleNamespace
from typing import Any

from roundabout._transport import process
from roundabout._transport.attempt import CALL_ENDS, CALL_STARTS, ENDINGS, Attempt, Entry
from roundabout._types.feedback import Receipt
from roundabout._types.options import Identity, random_id
from roundabout._types.permissions import Catalogue, Grants, narrowest
from roundabout._types.values import to_whole_json
from roundabout.v1 import event_pb2, record_pb2, service_pb2, state_pb2

__all__ = ["Capture", "Event", "capture"]

_TYPES = {"result": "worker_complete", "document_proposal": "document_proposed"}


class Event(SimpleNamespace):
    """A type, as in `roundabout export`, a run and a worker, and the fields of its message.

    JSON fields are decoded and lose their suffix, as in `event.args`. Unset fields that tell
    absent from zero are None.
    """

    type: str
    run_id: str
    worker_id: str


class Capture:
    """What the workers opened under capture() have reported."""

    def __init__(self) -> None:
        self.events: list[Event] = []
        self._sink = _CaptureSink(self.events)

    @property
    def types(self) -> list[str]:
        return [event.type for event in self.events]

    def of_type(self, type: str) -> list[Event]:
        return [event for event in self.events if event.type == type]

    def cancel(self, worker_id: str, reason: str = "", *, force: bool = False) -> None:
        """Cancels a worker and its descendants, whether they are running or start later."""
        self._sink.cancel(worker_id, reason, force)

    def interrupt(self, worker_id: str, reason: str = "") -> None:
        """Ends a worker's oldest open call, or else its next one.

        If that cannot be done, a `command_unable` event follows, whose `unable` says why.
        """
        self._sink.interrupt(worker_id, reason)

    def pause(self, worker_id: str, reason: str = "") -> None:
        """Holds a worker and its descendants before their next calls, now or when they start."""
        self._sink.set_pause(worker_id, reason)

    def resume(self, worker_id: str) -> None:
        self._sink.set_pause(worker_id, None)

    def steer(self, worker_id: str, text: str) -> None:
        """Puts a message in a worker's messages(), now or when it starts."""
        self._sink.steer(worker_id, text)

    def answer(self, value: object) -> None:
        """Queues the answer to a later question. With none queued, a question expires at once."""
        answer = record_pb2.Answer(
            verdict=record_pb2.VERDICT_ANSWERED, value_json=to_whole_json(value)
        )
        self._sink.answers.append(_command(answer=answer))

    def decline(self, reason: str = "") -> None:
        """Queues a denial for a later question."""
        self._sink.answers.append(_verdict(record_pb2.VERDICT_DENIED, reason))

    def deny(self, tool: str, reason: str = "") -> None:
        """Refuses every call of a tool from now on. Other permits within the grant are granted."""
        self._sink.deny(tool, reason)


@contextlib.contextmanager
def capture() -> Iterator[Capture]:
    """Takes the events of every worker opened meanwhile, in any thread. Nothing is redacted."""
    captured = Capture()
    process.captures.append(captured._sink)
    try:
        yield captured
    finally:
        process.captures.remove(captured._sink)


class _CaptureSink:
    """Simulates the sidecar for commands, checkpoints, grants and children's endings."""

    address = ""
    down = silent = False
    keepalives = 0

    def __init__(self, events: list[Event]) -> None:
        self._events = events
        self.answers: deque[record_pb2.Command] = deque()
        self._denials: dict[str, str] = {}
        self._steers: dict[str, list[record_pb2.Command]] = {}
        self._grants: dict[tuple[str, ...], Grants] = {}
        self._lock = threading.RLock()
        self._attempts: list[Attempt] = []
        self._cancels: dict[str, record_pb2.Command] = {}
        self._checkpoints: dict[tuple[str, ...], str] = {}
        self._interrupts: dict[str, list[str]] = {}
        self._pauses: dict[str, str] = {}
        self._given: dict[Attempt, state_pb2.Terms] = {}
        # Ordered sets of call ids.
        self._open_calls: dict[Attempt, dict[str, None]] = {}

    def cancel(self, worker_id: str, reason: str, force: bool) -> None:
        with self._lock:
            self._cancels[worker_id] = _command(reason=reason, cancel={"force": force})
            for attempt in self._attempts:
                self._pass_on_cancel(attempt)

    def interrupt(self, worker_id: str, reason: str) -> None:
        with self._lock:
            self._interrupts.setdefault(worker_id, []).append(reason)
            for attempt in self._attempts:
                self._pass_on_interrupt(attempt)

    def set_pause(self, worker_id: str, reason: str | None) -> None:
        with self._lock:
            self._pauses.pop(worker_id, None)
            if reason is not None:
                self._pauses[worker_id] = reason
            for attempt in self._attempts:
                self._pass_on_terms(attempt)

    def steer(self, worker_id: str, text: str) -> None:
        with self._lock:
            steer = _command(worker={"worker_id": worker_id}, steer={"text": text})
            self._steers.setdefault(worker_id, []).append(steer)
            for attempt in self._attempts:
                self._pass_on_steers(attempt)

    def deny(self, tool: str, reason: str) -> None:
        with self._lock:
            self._denials[tool] = reason
            for attempt in self._attempts:
                attempt.listener.on_catalogue(Catalogue(guarded=frozenset(self._denials)))

    def _pass_on_steers(self, attempt: Attempt) -> None:
        if not attempt.closed:
            for steer in self._steers.pop(attempt.identity.worker_id, ()):
                attempt.listener.on_command(steer)

    def _pass_on_interrupt(self, attempt: Attempt) -> None:
        reasons = self._interrupts.get(attempt.identity.worker_id)
        if reasons and not attempt.closed and (calls := self._open_calls[attempt]):
            interrupt = {"call_id": next(iter(calls))}
            attempt.listener.on_command(_command(reason=reasons.pop(0), interrupt=interrupt))

    def _pass_on_terms(self, attempt: Attempt) -> None:
        _, _, worker_id, parent_id = attempt.identity
        above = [t for each, t in self._given.items() if each.identity.worker_id == parent_id]
        inherited = above[-1].pause_reason if above and above[-1].paused else None
        reason, terms = self._pauses.get(worker_id, inherited), self._given[attempt]
        terms.paused, terms.pause_reason = reason is not None, reason or ""
        attempt.listener.on_terms(terms)

    def _pass_on_cancel(self, attempt: Attempt) -> None:
        _, _, worker_id, parent_id = attempt.identity
        if command := self._cancels.get(worker_id) or self._cancels.get(parent_id):
            self._cancels[worker_id] = command
            attempt.listener.on_command(command)

    def open(self, attempt: Attempt, started: event_pb2.Started) -> None:
        with self._lock:
            self._attempts.append(attempt)
            self._open_calls[attempt] = {}
            self.emit(attempt, "started", started)
            self._pass_on_cancel(attempt)
            self._pass_on_steers(attempt)
            terms = self._given[attempt] = self._terms(attempt.identity, started)
            terms.checkpoint_json = self._checkpoints.get(attempt.identity[:3], "")
            attempt.listener.on_catalogue(Catalogue(guarded=frozenset(self._denials)))
            self._pass_on_terms(attempt)
            attempt.listener.on_opened()

    def timed_out(self) -> None:
        """Never called: open() completes at once."""

    def reply_timed_out(self) -> None:
        """Never called: every reply comes at once."""

    def unsettled(self, attempt: Attempt) -> Entry | None:
        return None

    def await_answer(self, attempt: Attempt) -> None:
        """Never called: nothing is unsettled."""

    def redial(self) -> None:
        """There is no connection."""

    def applied(self, attempt: Attempt, command_id: str) -> None:
        """Commands are passed on only once."""

    def unable(self, attempt: Attempt, command_id: str, why: str) -> None:
        _, run_id, worker_id, _ = attempt.identity
        event = Event(type="command_unable", run_id=run_id, worker_id=worker_id, unable=why)
        self._events.append(event)

    def withdraw(self, attempt: Attempt, request_id: str, receipt: Receipt) -> bool:
        return False

    def emit(
        self, attempt: Attempt, kind: str, detail: Any, receipt: Receipt | None = None
    ) -> None:
        with self._lock:
            if not (admitted := attempt.admit(kind, detail)):
                return
            kind, detail = admitted
            if kind == "note" and detail.checkpoint_json:
                self._checkpoints[attempt.identity[:3]] = detail.checkpoint_json
            _, run_id, worker_id, _ = attempt.identity
            type = _TYPES.get(kind, f"worker_{kind}")
            self._events.append(
                Event(type=type, run_id=run_id, worker_id=worker_id, **_fields(detail))
            )
            entry = Entry(attempt, 0, 0, kind, detail, receipt)
            reply = service_pb2.Receipt(
                status=service_pb2.RECEIPT_STATUS_STORED, position=len(self._events)
            )
            if kind == "spawned":
                child = attempt.identity._replace(worker_id=detail.child_id, parent_id=worker_id)
                reply.terms.CopyFrom(self._terms(child, detail))
            elif kind == "request":
                command = self._reply_to(attempt, detail)
                command.answer.request_id = detail.request_id
                attempt.listener.on_command(command)
            elif kind == "started" or kind in ENDINGS:
                self._tell_parent(entry, type)
            elif kind in CALL_STARTS:
                self._open_calls[attempt][detail.call_id] = None
                self._pass_on_interrupt(attempt)
            elif kind in CALL_ENDS:
                self._open_calls[attempt].pop(detail.call_id, None)
            if receipt:
                attempt.listener.on_receipt(entry, reply)

    def release(self, attempt: Attempt) -> None:
        attempt.closed = True

    def _terms(
        self, worker: Identity, asked: event_pb2.Started | event_pb2.Spawned
    ) -> state_pb2.Terms:
        grants = self._grants[worker[:3]] = narrowest(
            self._grants.get((*worker[:2], worker.parent_id)),
            self._grants.get(worker[:3]),
            asked.grants.names if asked.HasField("grants") else None,
        )
        named = None if grants is None else event_pb2.Grants(names=grants)
        metered = any(field.name != "timeout_ms" for field, _ in asked.limits.ListFields())
        return state_pb2.Terms(limits=asked.limits, grants=named, metered=metered)

    def _reply_to(self, attempt: Attempt, request: event_pb2.Request) -> record_pb2.Command:
        if not request.HasField("permit"):
            return self.answers.popleft() if self.answers else _verdict(record_pb2.VERDICT_EXPIRED)
        tool, grants = request.permit.tool, self._grants.get(attempt.identity[:3])
        if tool and grants is not None and tool not in grants:
            return _verdict(record_pb2.VERDICT_DENIED, f"{tool} is not granted", "grant")
        if tool in self._denials:
            return _verdict(record_pb2.VERDICT_DENIED, self._denials[tool])
        return _verdict(record_pb2.VERDICT_GRANTED)

    def _tell_parent(self, entry: Entry, type: str) -> None:
        owner, run_id, worker_id, parent_id = entry.attempt.identity
        record = record_pb2.Record(
            type=type, owner=owner, run_id=run_id, worker_id=worker_id, ancestors=[parent_id]
        )
        entry.write_to(record.event)
        if entry.kind == "result":
            partial = entry.detail.partial
            record.ending.outcome = (
                record_pb2.OUTCOME_PARTIAL if partial else record_pb2.OUTCOME_SUCCESS
            )
        elif entry.kind == "failed":
            cancelled = entry.detail.cancelled
            record.ending.outcome = (
                record_pb2.OUTCOME_CANCELLED if cancelled else record_pb2.OUTCOME_FAILED
            )
        for attempt in self._attempts if parent_id else ():
            if attempt.identity[:3] == (owner, run_id, parent_id) and not attempt.closed:
                attempt.listener.on_delivery(record)


def _command(**fields: Any) -> record_pb2.Command:
    return record_pb2.Command(command_id=random_id(), actor="test", **fields)


def _verdict(verdict: int, reason: str = "", rule: str = "") -> record_pb2.Command:
    return _command(reason=reason, answer={"verdict": verdict, "rule": rule})


def _fields(message: Any) -> dict[str, Any]:
    fields: dict[str, Any] = {}
    for field in message.DESCRIPTOR.fields:
        name, value = field.name, getattr(message, field.name)
        if name.endswith("_json"):
            name, value = name.removesuffix("_json"), json.loads(value or "null")
        elif field.has_presence and not message.HasField(name):
            value = None
        elif hasattr(value, "DESCRIPTOR"):
            value = SimpleNamespace(**_fields(value))
        elif hasattr(value, "items"):
            value = dict(value)
        elif not isinstance(value, str | int | float):
            value = list(value)
        fields[name] = value
    return fields
