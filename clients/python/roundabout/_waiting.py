"""Waits that are written once, and run by both sync and async code.

An operation is a generator that yields the longest it may sleep. A Bell resumes it then, or as
soon as anything happens to the worker.
"""

import asyncio
import contextlib
import math
import threading
import time
from collections.abc import Callable, Generator
from typing import TypeAlias, TypeVar

T = TypeVar("T")
Steps: TypeAlias = Generator[float, None, T]

_LONGEST_SLEEP = 3600.0


def until(done: Callable[[], object], seconds: float | None) -> Steps[bool]:
    """Returns False if the time ran out first."""
    deadline = time.monotonic() + (math.inf if seconds is None else seconds)
    while not done():
        if (left := deadline - time.monotonic()) <= 0:
            return False
        yield min(left, _LONGEST_SLEEP)
    return True


class Bell:
    def __init__(self) -> None:
        self._sleepers: set[Callable[[], None]] = set()

    def ring(self) -> None:
        for wake in self._sleepers.copy():
            wake()

    def run(self, steps: Steps[T]) -> T:
        rung = threading.Event()
        self._sleepers.add(rung.set)
        try:
            while True:
                rung.wait(next(steps))
                rung.clear()
        except StopIteration as stop:
            return stop.value  # type: ignore[no-any-return]
        finally:
            self._sleepers.discard(rung.set)
            steps.close()

    async def run_async(self, steps: Steps[T]) -> T:
        loop, rung = asyncio.get_running_loop(), asyncio.Event()

        def wake() -> None:
            with contextlib.suppress(RuntimeError):  # The loop is closed.
                loop.call_soon_threadsafe(rung.set)

        self._sleepers.add(wake)
        try:
            while True:
                alarm = loop.call_later(next(steps), rung.set)
                try:
                    await rung.wait()
                finally:
                    alarm.cancel()
                rung.clear()
        except StopIteration as stop:
            return stop.value  # type: ignore[no-any-return]
        finally:
            self._sleepers.discard(wake)
            steps.close()
