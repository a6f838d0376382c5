"""Waits that are written once, and run by both sync and async code.

An operation is a generator that yields the longest it may sleep. A Notifier resumes it then, or as
soon as anything happens to the worker.
"""

import asyncio
import contextlib
import math
import threading
import time
from collections.abc import Callable, Generator, Iterator
from typing import TypeAlias, TypeVar

from roundabout._types.interruptible import blocked

T = TypeVar("T")
Steps: TypeAlias = Generator[float, None, T]

_MAX_SLEEP_SECONDS = 3600.0


def until(done: Callable[[], object], seconds: float | None) -> Steps[bool]:
    """Returns False if the time ran out first."""
    deadline = time.monotonic() + (math.inf if seconds is None else seconds)
    while not done():
        if (left := deadline - time.monotonic()) <= 0:
            return False
        yield min(left, _MAX_SLEEP_SECONDS)
    return True


class Notifier:
    def __init__(self) -> None:
        self._waiters: set[Callable[[], None]] = set()

    def notify(self) -> None:
        for wake in self._waiters.copy():
            wake()

    @contextlib.contextmanager
    def subscribed(self, wake: Callable[[], None]) -> Iterator[None]:
        self._waiters.add(wake)
        try:
            yield
        finally:
            self._waiters.discard(wake)

    def run(self, steps: Steps[T]) -> T:
        woken = threading.Event()
        self._waiters.add(woken.set)
        try:
            while True:
                seconds = next(steps)
                with blocked(woken.set):
                    woken.wait(seconds)
                woken.clear()
        except StopIteration as stop:
            return stop.value  # type: ignore[no-any-return]
        finally:
            self._waiters.discard(woken.set)
            steps.close()

    async def run_async(self, steps: Steps[T]) -> T:
        loop, woken = asyncio.get_running_loop(), asyncio.Event()

        def wake() -> None:
            with contextlib.suppress(RuntimeError):  # The loop is closed.
                loop.call_soon_threadsafe(woken.set)

        self._waiters.add(wake)
        try:
            while True:
                alarm = loop.call_later(next(steps), woken.set)
                try:
                    await woken.wait()
                finally:
                    alarm.cancel()
                woken.clear()
        except StopIteration as stop:
            return stop.value  # type: ignore[no-any-return]
        finally:
            self._waiters.discard(wake)
            steps.close()
