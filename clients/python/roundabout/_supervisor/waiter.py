"""What a wait means for the worker that is doing the waiting, if it is one."""

from collections.abc import Callable, Sequence
from typing import Self

from roundabout._supervisor.targets import acting_worker, label, names, to_ref
from roundabout._values import to_text
from roundabout.v1.record_pb2 import WorkerRef


class Waiter:
    """Shows the worker as waiting rather than stuck, and lets its cancel end the wait."""

    def __init__(self, awaited: Sequence[WorkerRef], wake: Callable[[], None]) -> None:
        self._me = acting_worker()
        self._reason = to_text("for " + ", ".join(map(label, awaited)))
        self._wake = wake

    def __enter__(self) -> Self:
        if self._me:
            self.check_cancelled()
            self._me._reporter.count_wait(+1, self._reason)
            # Not on_cancel(), whose callbacks last as long as the worker.
            self._me._reporter.bell._sleepers.add(self._wake_if_cancelled)
        return self

    def __exit__(self, *error: object) -> None:
        if self._me:
            self._me._reporter.bell._sleepers.discard(self._wake_if_cancelled)
            self._me._reporter.count_wait(-1)

    def _wake_if_cancelled(self) -> None:
        if self._me and self._me.cancelled:
            self._wake()

    def is_named(self, ref: WorkerRef) -> bool:
        return self._me is not None and names(ref, to_ref(self._me))

    def check_cancelled(self) -> None:
        if self._me:
            self._me._reporter.cancellation.check()
