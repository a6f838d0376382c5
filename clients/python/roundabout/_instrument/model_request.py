"""One attempt at a model call: an Exchange, with our own faults kept from the caller."""

import asyncio
import contextlib
import functools
from collections.abc import Iterator
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any

from roundabout._instrument.traffic import WorkerTraffic
from roundabout._providers import routes
from roundabout._providers.base import Format
from roundabout._providers.reader import ReplyReader, UncheckedReply
from roundabout._types import notices
from roundabout._types.errors import Cancelled, Denied, Expired, Interrupted
from roundabout._types.interruptible import Unwind
from roundabout._types.waiting import Steps
from roundabout._worker.callers import Caller
from roundabout._worker.calls import ModelCall
from roundabout._worker.conversation import Exchange, ModelError
from roundabout.integrations._usage import provider_of

_STOPS = (asyncio.CancelledError, KeyboardInterrupt, Cancelled, Interrupted, Unwind)
_ABANDONED = "the reply was not read to its end"


@dataclass
class Settings:
    store_prompts: bool = False


settings = Settings()


class ModelRequest:
    """Call `begin`, `accept`, `feed` for each chunk and `finish`, under `aborting_on_error`."""

    def __init__(self, caller: Caller, provider_format: Format, url: Any, body: bytes) -> None:
        self.caller = caller
        self._reporter = caller.worker._reporter
        self.notifier = self._reporter.notifier
        self._traffic = WorkerTraffic.of(caller.worker)
        self._traffic.store_prompts = settings.store_prompts
        try:
            request = routes.read_request(provider_format, url.path, body)
        except Exception as fault:
            _warn(fault)
            request = None
        # A sync call holds up any event loop for far longer than a wait for its limit would.
        self._new_exchange = functools.partial(
            Exchange, self._traffic, blocking=False, provider=provider_of(None, url)
        )
        self._exchange = self._new_exchange(request)
        # Entered around each wait for the provider, which an interrupt then ends.
        self.step: AbstractContextManager[None] = contextlib.nullcontext()
        self._reader: ReplyReader | None = None
        self._events = self._ended = False
        # Received but not yet passed on. After a fault it is passed on as it came.
        self._unsent = bytearray()

    def begin(self, *, may_change: bool) -> Steps[bytes | None]:
        """Returns the body to send, or None if it is unchanged."""
        reporter = self._reporter
        # A worker opens without its terms if they are slow to come, and they may guard this call.
        if not reporter.attempt.receipted_seq and reporter.sink.unsettled(reporter.attempt):
            yield from reporter.meter.until_started(reporter.sink)
        take_steers = may_change and not reporter.has_adapter
        try:
            body = yield from self._exchange.begin(take_steers=take_steers, prepare=self._prepare)
        except (Denied, Expired):
            raise
        except Exception as fault:
            _warn(fault)
            if not self._exchange.has_begun:
                self._exchange = self._new_exchange(None)
                yield from self._exchange.begin(prepare=self._prepare)
            body = None
        self._traffic.under_way[self._exchange] = None
        return body if may_change else None

    def _prepare(self, call: ModelCall) -> None:
        call._run_in_steps()
        self.step = call._step()

    def accept(self, *, events: bool) -> None:
        self._events = events
        self._reader = self._exchange.accept(events=events)
        if self._reader and (receipt := self._exchange.receipt):
            self._traffic.expect_usage(self._reader.reply, receipt)

    @property
    def is_complete(self) -> bool:
        return not self._ended and self._exchange.is_complete

    def feed(self, chunk: bytes) -> bytes:
        """Returns the bytes to pass on now. Raises Cancelled."""
        if self._ended:
            return chunk
        self._unsent += chunk
        try:
            passed = self._exchange.feed(chunk)
        except Exception as fault:
            return self._give_up(fault)
        # What is passed differs from what came only by a usage chunk, at the very end.
        del self._unsent[: len(passed) if self._unsent.startswith(passed) else None]
        # A reply that has ended is charged exactly, before a cancel is acted on.
        if self._events and not self._exchange.is_complete:
            self._reporter.cancellation.check()
        return passed

    def finish(self) -> Steps[bytes]:
        """Returns the rest of the reply, once its held tool calls are settled."""
        if self._ended:
            return b""
        cancellation = self._reporter.cancellation
        was_cancelled = cancellation.requested is not None
        try:
            rest = yield from self._exchange.finish()
        except Exception as fault:
            return self._give_up(fault)
        # A reply that itself spends the budget is paid for, and is delivered.
        if was_cancelled or cancellation.raised:
            cancellation.check()
        self.abort(None)
        return rest

    @contextlib.contextmanager
    def aborting_on_error(self) -> Iterator[None]:
        try:
            yield
        except GeneratorExit:
            self.abandon()
            raise
        except BaseException as error:
            self.abort(error)
            raise

    @contextlib.contextmanager
    def awaiting_reply(self, read_timeout: type[Exception]) -> Iterator[None]:
        """If the caller stops waiting, the provider has the prompt, and charges for it."""
        try:
            yield
        except (read_timeout, *_STOPS):
            self.accept(events=False)
            raise

    def abandon(self) -> None:
        if not self._ended:
            self.abort(ModelError(_ABANDONED))

    def abort(self, error: BaseException | None) -> None:
        """Ends the call, if it is open. What has been read of a reply is charged."""
        if self._ended:
            return
        self._ended = True
        self._traffic.under_way.pop(self._exchange, None)
        try:
            self._exchange.abort(error)
        except Exception as fault:
            _warn(fault)
        self.caller.close(error)

    def _give_up(self, fault: Exception) -> bytes:
        has_calls = bool(self._reader and self._reader.reply.calls)
        if isinstance(fault, UncheckedReply) or (has_calls and self._traffic.guards_tools):
            message = f"the reply was denied: its tool calls could not be checked: {fault}"
            raise Denied(message, "unreadable") from fault
        _warn(fault)
        self.abort(None)
        return bytes(self._unsent)


def _warn(fault: Exception) -> None:
    notices.warn_once(f"A model call was passed on without being read in full: {fault!r}")
