"""What a worker's limits ask of the SDK: when its calls wait, and when its owner is told."""

from typing import NamedTuple

from roundabout._transport.attempt import Attempt
from roundabout._types import notices
from roundabout.v1 import event_pb2


class Obstacle(NamedTuple):
    """Why no sidecar can stop this worker, however long it waits."""

    rule: str
    why: str


class Meter:
    def __init__(self, attempt: Attempt, required: bool) -> None:
        # Calls are refused while no sidecar answers.
        self.required = required
        # Fields of Limits that the worker's own code enforces, with or without a sidecar.
        self.self_enforced: set[str] = set()
        self._attempt = attempt
        self._inherited = False

    def inherit(self, parent: "Meter") -> None:
        """Until terms arrive, the child of a metered worker is metered."""
        self._inherited = parent._attempt.metered

    def set_limits(self, limits: event_pb2.Limits, metered: bool | None = None) -> None:
        """`metered` is None until the sidecar has said."""
        attempt = self._attempt
        given = {field.name for field, _ in limits.ListFields()}
        if metered is None:
            metered = self._inherited or bool(given - {"timeout_ms"})
        # A required sidecar must answer for each call, or a frozen one would go unnoticed.
        attempt.metered = metered or self.required
        attempt.counts_calls = "calls" in given or self.required
        limited = bool(given - self.self_enforced) if given else metered
        attempt.fails_open = limited and not self.required

    def obstacle(self) -> Obstacle | None:
        if self._attempt.forked_copy:
            return Obstacle("forked", "a forked process hears no cancel; open a worker in it")
        if self._attempt.rejection is not None:
            return Obstacle("unavailable", "the sidecar rejected its start")
        return None

    def warn(self, text: str) -> None:
        if self._attempt.fails_open:
            notices.warn_once(text)
