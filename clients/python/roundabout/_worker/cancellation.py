"""Carries a cancel from the stream's thread to the code that it stops."""

import asyncio
import contextlib
import threading
from collections.abc import Callable
from typing import Any

from roundabout._types.errors import Cancelled
from roundabout._types.values import log


def sole_cancel(error: BaseException | None) -> Cancelled | None:
    """The Cancelled that this is, or that a TaskGroup has wrapped along with nothing else."""
    if isinstance(error, BaseExceptionGroup):
        found = [sole_cancel(each) for each in error.exceptions]
        return found[0] if all(found) else None
    return error if isinstance(error, Cancelled) else None


class Cancellation:
    """One worker's cancel: requested, then either revoked or acted on."""

    def __init__(self) -> None:
        self.requested: Cancelled | None = None
        # The worker's code has seen Cancelled.
        self.raised = False
        self._acted = False
        self._finished = False
        self._lock = threading.RLock()
        self._callbacks: list[Callable[[], object]] = []
        self._task: asyncio.Task[Any] | None = None
        self._interrupted: asyncio.Task[Any] | None = None

    def request(self, cancel: Cancelled) -> None:
        with self._lock:
            if self._finished or (self.requested and not cancel.superseded):
                return
            self.requested = cancel
            self._start_callbacks()
            if self._task:
                with contextlib.suppress(RuntimeError):  # The loop is closed.
                    self._task.get_loop().call_soon_threadsafe(self._interrupt)

    def make_final(self) -> None:
        """Calls are being ended for the cancel, so it can no longer be revoked."""
        with self._lock:
            self._acted = bool(self.requested)

    def revoke(self) -> bool:
        """Returns whether the worker carries on."""
        with self._lock:
            if self.requested and not (self._acted or self.requested.superseded):
                self.requested = None
            return self.requested is None

    def check(self) -> None:
        if self.requested and (cancel := self.take()):
            raise cancel

    def take(self) -> Cancelled | None:
        """The exception to raise, if any. Each raise gets its own, for its own traceback."""
        with self._lock:
            if not self.requested:
                return None
            self.raised = self._acted = True
            with contextlib.suppress(RuntimeError):  # No loop runs in this thread.
                if asyncio.current_task() is self._task:
                    # The task is stopping already. Cancelling it would break its cleanup.
                    self._task = None
            return Cancelled(*self.requested.args)

    def add_callback(self, callback: Callable[[], object]) -> None:
        with self._lock:
            self._callbacks.append(callback)
            if self.requested:
                self._start_callbacks()

    def watch_current_task(self) -> None:
        with self._lock:
            self._task = asyncio.current_task()

    def finish(self) -> bool:
        """Ignores later requests. Returns False if only this object has cancelled the task."""
        with self._lock:
            task, self._interrupted, self._task = self._interrupted, None, None
            self._finished = True
            self._callbacks.clear()
        return task is None or task.uncancel() > 0

    def _interrupt(self) -> None:
        with self._lock:
            if self.requested and self._task:
                self._interrupted, self._task = self._task, None
                self.raised = self._acted = True
                self._interrupted.cancel(str(self.requested))

    def _start_callbacks(self) -> None:
        if self._callbacks:
            self._acted = True
            callbacks, self._callbacks = self._callbacks, []
            threading.Thread(
                target=_run_callbacks, args=(callbacks,), name="roundabout-cancel", daemon=True
            ).start()


def _run_callbacks(callbacks: list[Callable[[], object]]) -> None:
    for callback in callbacks:
        try:
            callback()
        except Cancelled:
            pass
        except Exception:
            log.exception("An on_cancel callback failed")
