"""What a worker's limits ask of the SDK: when its calls wait, and when its owner is told."""

import asyncio
import copy
from collections.abc import Callable
from typing import NamedTuple

from roundabout._transport.attempt import Attempt, Entry
from roundabout._transport.process import Sink
from roundabout._types import notices
from roundabout._types.errors import Denied
from roundabout._types.waiting import Steps
from roundabout.v1 import event_pb2

Condition = Callable[[], object]


class _Obstacle(NamedTuple):
    """Why no sidecar can stop this worker, however long it waits."""

    rule: str
    why: str


class Meter:
    def __init__(
        self, attempt: Attempt, required: bool, wait: Callable[[Condition], Steps[bool]]
    ) -> None:
        """`wait` is bounded, raises a cancel, and returns whether the condition came true."""
        # Calls are refused while no sidecar answers.
        self.required = required
        # Fields of Limits that the worker's own code enforces, with or without a sidecar.
        self.self_enforced: set[str] = set()
        # The latest that are known. The sidecar may raise them as well as lower them.
        self.limits = event_pb2.Limits()
        self._attempt = attempt
        self._wait = wait
        self._inherited = False
        # The latest spend that was not waited for, so as not to hold up an event loop.
        self._skipped: Entry | None = None

    def inherit(self, parent: "Meter") -> None:
        """Until terms arrive, the child of a metered worker is metered."""
        self._inherited = parent._attempt.metered

    def set_limits(self, limits: event_pb2.Limits, metered: bool | None = None) -> None:
        """`metered` is None until the sidecar has said."""
        attempt, self.limits = self._attempt, copy.deepcopy(limits)
        given = {field.name for field, _ in limits.ListFields()}
        if metered is None:
            metered = self._inherited or bool(given - {"timeout_ms"})
        # A required sidecar must answer for each call, or a frozen one would go unnoticed.
        attempt.metered = metered or self.required
        attempt.counts_calls = "calls" in given or self.required
        limited = bool(given - self.self_enforced) if given else metered
        attempt.fails_open = limited and not self.required

    def before_call(self, sink: Sink, blocking: bool) -> Steps[None] | None:
        """The wait that lets a limit stop the next call, or None if there is nothing to wait for.

        `blocking` says that the caller will hold its thread, and so any event loop on it.
        """
        spend = sink.unsettled(self._attempt)
        if not (spend or _is_away(sink) or self._obstacle()):
            return None
        return self._require(sink, spend) if self.required else self.settle(sink, spend, blocking)

    def settle(self, sink: Sink, spend: Entry | None, blocking: bool) -> Steps[None]:
        """Waits for the spend's receipt, or says that the limit is not being enforced."""
        if obstacle := self._obstacle():
            self._warn(notices.not_enforced(obstacle.why))
            return
        if spend and not (blocking and _in_event_loop() and self._may_skip(spend)):
            yield from self._until_answered(sink, lambda: spend.settled or _is_away(sink))
        if _is_away(sink):
            self._warn(notices.no_sidecar(sink.address))

    def _may_skip(self, spend: Entry) -> bool:
        """One spend at a time may go unconfirmed. More would let a quick loop pass its limit."""
        if self._skipped is None or self._skipped.settled:
            self._skipped = spend
        return self._skipped is spend

    def until_started(self, sink: Sink) -> Steps[bool]:
        """Waits for the start's receipt, which follows policy's limits and guarded tools."""
        return self._until_answered(sink, lambda: self._attempt.receipted_seq or _is_away(sink))

    def _require(self, sink: Sink, spend: Entry | None) -> Steps[None]:
        def decided() -> object:
            return self._obstacle() or (not _is_away(sink) and (spend is None or spend.settled))

        sink.redial()
        in_time = yield from self._until_answered(sink, decided)
        if (obstacle := self._obstacle()) or not in_time:
            rule, why = obstacle or ("unavailable", f"none answers at {sink.address}")
            raise Denied(f"this worker requires a sidecar, and {why}", rule)

    def _until_answered(self, sink: Sink, done: Condition) -> Steps[bool]:
        def check() -> object:
            if done():
                return True
            sink.await_answer(self._attempt)
            # The answer may have come just before the line above.
            return done()

        return self._wait(check)

    def _obstacle(self) -> _Obstacle | None:
        if self._attempt.forked_copy:
            return _Obstacle("forked", "a forked process hears no cancel; open a worker in it")
        if self._attempt.rejected:
            return _Obstacle("unavailable", notices.START_REJECTED)
        return None

    def _warn(self, text: str) -> None:
        if self._attempt.fails_open:
            notices.warn_once(text)


def _is_away(sink: Sink) -> bool:
    return sink.down or sink.silent


def _in_event_loop() -> bool:
    try:
        asyncio.get_running_loop()
    except RuntimeError:
        return False
    return True
