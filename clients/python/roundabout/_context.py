"""The worker and the run that the calling code is inside."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from contextvars import ContextVar
from typing import Protocol

from roundabout._types.options import Identity


class CurrentWorker(Protocol):
    """The part of Worker that the packages below `_worker` may use."""

    owner: str
    run_id: str
    worker_id: str

    def _check_cancelled(self) -> None:
        """Raises Cancelled if the worker has been told to stop."""

    def _waiting(self, reason: str, on_cancel: Callable[[], None]) -> AbstractContextManager[None]:
        """Reports the worker as waiting during the block. A cancel meanwhile calls `on_cancel`."""


current_worker: ContextVar[CurrentWorker | None] = ContextVar("roundabout.worker", default=None)
# Set inside roundabout.run(). Its worker id is empty.
open_run: ContextVar[Identity | None] = ContextVar("roundabout.run", default=None)
