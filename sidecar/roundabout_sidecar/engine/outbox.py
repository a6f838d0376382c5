"""The part of the log that one lane has yet to forward to the fleet, and how long it has waited."""

from collections import deque
from dataclasses import dataclass

from roundabout_sidecar.core.policy import micros
from roundabout_sidecar.engine.clock import Clock
from roundabout_sidecar.engine.durable_cursor import DurableCursor

# Commits are noted together if they are within a second, or within this share of the longest
# wait, so that a long outage takes little memory.
_RESOLUTION, _RESOLUTION_SHARE = micros(1), 0.01


@dataclass
class _Waiting:
    since: int
    upto: int


class Outbox:
    def __init__(self, cursor: DurableCursor, clock: Clock, *, control: bool) -> None:
        self.cursor = cursor
        self.control = control
        # Records up to this position have been forwarded before.
        self.resending_upto = 0
        self._clock = clock
        self._waiting: deque[_Waiting] = deque()

    @property
    def age_seconds(self) -> float:
        """How long the oldest of this node's records has waited. 0 if none is waiting."""
        while self._waiting and self._waiting[0].upto <= self.cursor.position:
            self._waiting.popleft()
        return (self._now() - self._waiting[0].since) / 1e6 if self._waiting else 0

    def add(self, upto: int, *, waited: int = 0) -> None:
        """Note that this node has made records up to that position."""
        since = self._now() - waited
        resolution = max(_RESOLUTION, micros(self.age_seconds * _RESOLUTION_SHARE))
        if self._waiting and since - self._waiting[-1].since < resolution:
            self._waiting[-1].upto = upto
        else:
            self._waiting.append(_Waiting(since, upto))

    async def rewind(self) -> None:
        """Forward the whole log again. Raises StorageError."""
        self.resending_upto = max(self.resending_upto, self.cursor.position)
        if not self.age_seconds:
            self.add(self.resending_upto)
        await self.cursor.advance(0)
        await self.cursor.save()

    def _now(self) -> int:
        return self._clock.now().monotonic
