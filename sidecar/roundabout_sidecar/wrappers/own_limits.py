"""The limits that a wrapper was given as flags. It holds them with or without a sidecar."""

import time

import roundabout
from roundabout._types.waiting import Steps, until

# How long to wait for the sidecar's own step at the deadline: its cancel, or its pause.
DEADLINE_STEP_SECONDS = 1.5
_LONGEST_SLEEP_SECONDS = 3600


class OwnLimit:
    """The flag's value, until the sidecar's terms raise or change it."""

    def __init__(self, worker: roundabout.Worker, field: str, given: int) -> None:
        """Make it once the worker is open. `field` is one of Limits."""
        self._meter = worker._reporter.meter
        self._field = field
        self._given = given
        self._first = self._in_terms()

    @property
    def value(self) -> int:
        # A stricter limit from policy is left to policy's ladder, which may only notify.
        return max(now, self._given) if (now := self._in_terms()) == self._first else now

    def _in_terms(self) -> int:
        limits = self._meter.limits
        return getattr(limits, self._field) if limits.HasField(self._field) else self._given  # type: ignore[arg-type]


class Deadline:
    """`--timeout`, from now. It does not pass while the worker is paused."""

    def __init__(self, worker: roundabout.Worker, seconds: float) -> None:
        self._reporter = worker._reporter
        self._limit = OwnLimit(worker, "timeout_ms", round(seconds * 1000))
        self._began = time.monotonic()

    @property
    def seconds(self) -> float:
        return self._limit.value / 1000

    def wait(self) -> None:
        """Blocks until it has passed. A cancel does not end the wait."""
        self._reporter.notifier.run(self._until_passed())

    def _until_passed(self) -> Steps[None]:
        while True:
            if (left := self._left()) > 0:
                # New terms wake this too.
                yield min(left, _LONGEST_SLEEP_SECONDS)
            elif not (yield from self._is_put_off()):
                return

    def _is_put_off(self) -> Steps[bool]:
        """Policy may pause the worker at its deadline, for a person to extend it."""
        reporter = self._reporter
        if "pause" not in reporter.obeys:
            return False

        def is_cancelled() -> bool:
            return reporter.cancellation.requested is not None

        def is_decided() -> bool:
            return reporter.is_paused or self._left() > 0 or is_cancelled() or not reporter.is_heard

        yield from until(is_decided, DEADLINE_STEP_SECONDS)
        yield from until(lambda: not reporter.is_paused or is_cancelled(), None)
        return self._left() > 0

    def _left(self) -> float:
        return self._began + self.seconds - time.monotonic()
