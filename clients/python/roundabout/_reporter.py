"""A worker's two-way line to the sidecar, beneath the methods that users call."""

import asyncio
import concurrent.futures
import contextlib
import itertools
from typing import Any

from roundabout import _process
from roundabout._attempt import Attempt
from roundabout._cancel import Cancellation, Cancelled
from roundabout._options import Identity
from roundabout.v1 import event_pb2, record_pb2, state_pb2

OPEN_SECONDS = 0.5


class Reporter:
    def __init__(self, identity: Identity) -> None:
        self.attempt = Attempt(identity, self)
        self.cancellation = Cancellation()
        self.checkpoint_json = ""
        self._sink: _process.Sink | None = None
        self._opened: concurrent.futures.Future[None] = concurrent.futures.Future()
        self._call_numbers = itertools.count(1)

    def open(self, started: event_pb2.Started) -> None:
        """Waits briefly for the receipt, which brings a standing cancel and the last checkpoint."""
        sink = self._send_started(started)
        concurrent.futures.wait([self._opened], OPEN_SECONDS)
        if not self._opened.done():
            sink.timed_out()

    async def open_async(self, started: event_pb2.Started) -> None:
        sink = self._send_started(started)
        if not self._opened.done():
            try:
                await asyncio.wait([asyncio.wrap_future(self._opened)], timeout=OPEN_SECONDS)
                if not self._opened.done():
                    sink.timed_out()
            finally:
                # A late receipt must not call into a loop that has closed.
                self.on_opened()
        self.cancellation.watch_current_task()

    def _send_started(self, started: event_pb2.Started) -> _process.Sink:
        self._sink = _process.sink()
        self._sink.open(self.attempt, started)
        return self._sink

    @property
    def is_open(self) -> bool:
        return self._sink is not None

    def emit(self, kind: str, detail: Any) -> None:
        if self._sink is None:
            raise RuntimeError("enter the worker first, using `with` or `async with`")
        self._sink.emit(self.attempt, kind, detail)

    def release(self) -> None:
        if self._sink:
            self._sink.release(self.attempt)

    def new_call_id(self) -> str:
        return f"{self.attempt.id[:8]}-{next(self._call_numbers)}"

    def on_command(self, command: record_pb2.Command) -> bool:
        match command.WhichOneof("kind"):
            case "cancel" if not self.attempt.closed:
                self.cancellation.request(Cancelled(command.reason, command.actor))
            case "revoke":
                return self.cancellation.revoke()
        return False

    def on_terms(self, terms: state_pb2.Terms) -> None:
        self.checkpoint_json = self.checkpoint_json or terms.checkpoint_json
        if terms.superseded and not self.attempt.closed:
            self.cancellation.request(Cancelled("a newer attempt has taken over", "sidecar", True))

    def on_opened(self) -> None:
        with contextlib.suppress(concurrent.futures.InvalidStateError):
            self._opened.set_result(None)
