"""Assert on what your workers report, with no sidecar."""

import contextlib
import json
import threading
from collections.abc import Iterator
from types import SimpleNamespace
from typing import Any

from roundabout import _process
from roundabout._attempt import ENDINGS, Attempt
from roundabout._options import random_id
from roundabout.v1 import event_pb2, record_pb2, state_pb2

__all__ = ["Capture", "Event", "capture"]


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

    def cancel(self, worker_id: str, reason: str = "") -> None:
        """Cancels a worker and its descendants, whether they are running or start later."""
        self._sink.cancel(worker_id, reason)


@contextlib.contextmanager
def capture() -> Iterator[Capture]:
    """Takes the events of every worker opened meanwhile, in any thread. Nothing is redacted."""
    captured = Capture()
    _process.captures.append(captured._sink)
    try:
        yield captured
    finally:
        _process.captures.remove(captured._sink)


class _CaptureSink:
    """Plays the sidecar's part for cancels and checkpoints."""

    def __init__(self, events: list[Event]) -> None:
        self._events = events
        self._lock = threading.RLock()
        self._attempts: list[Attempt] = []
        self._cancels: dict[str, record_pb2.Command] = {}
        self._checkpoints: dict[tuple[str, ...], str] = {}

    def cancel(self, worker_id: str, reason: str) -> None:
        with self._lock:
            self._cancels[worker_id] = record_pb2.Command(
                command_id=random_id(), actor="test", reason=reason, cancel=record_pb2.Cancel()
            )
            for attempt in self._attempts:
                self._pass_on_cancel(attempt)

    def _pass_on_cancel(self, attempt: Attempt) -> None:
        _, _, worker_id, parent_id = attempt.identity
        if command := self._cancels.get(worker_id) or self._cancels.get(parent_id):
            self._cancels[worker_id] = command
            attempt.listener.on_command(command)

    def open(self, attempt: Attempt, started: event_pb2.Started) -> None:
        with self._lock:
            self._attempts.append(attempt)
            self.emit(attempt, "started", started)
            self._pass_on_cancel(attempt)
            checkpoint = self._checkpoints.get(attempt.identity[:3], "")
            attempt.listener.on_terms(state_pb2.Terms(checkpoint_json=checkpoint))
            attempt.listener.on_opened()

    def timed_out(self) -> None:
        """Nobody waits: open() answers at once."""

    def emit(self, attempt: Attempt, kind: str, detail: Any) -> None:
        with self._lock:
            if attempt.closed:
                return
            attempt.closed, attempt.idle = kind in ENDINGS, kind == "idle"
            if kind == "note" and detail.checkpoint_json:
                self._checkpoints[attempt.identity[:3]] = detail.checkpoint_json
            _, run_id, worker_id, _ = attempt.identity
            type = "worker_complete" if kind == "result" else f"worker_{kind}"
            self._events.append(
                Event(type=type, run_id=run_id, worker_id=worker_id, **_fields(detail))
            )

    def release(self, attempt: Attempt) -> None:
        attempt.closed = True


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
