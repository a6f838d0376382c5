"""Runs the blocking API from async code, so that it needs only one implementation."""

import asyncio
import concurrent.futures
import contextvars
import inspect
import threading
from collections.abc import Callable
from typing import Any, TypeVar

Value = TypeVar("Value")


async def off_loop(job: Callable[[], Value]) -> Value:
    """Like asyncio.to_thread, whose small pool a few long waits would fill."""
    done: concurrent.futures.Future[Value] = concurrent.futures.Future()

    def run() -> None:
        if done.set_running_or_notify_cancel():
            try:
                done.set_result(job())
            except BaseException as error:
                done.set_exception(error)

    context = contextvars.copy_context()
    threading.Thread(target=context.run, args=(run,), name="roundabout-wait", daemon=True).start()
    return await asyncio.wrap_future(done)


class OnLoop:
    """Lets another thread call a function, async or not, on the loop that made this."""

    def __init__(self, function: Callable[..., object]) -> None:
        self._function = function
        self._loop = asyncio.get_running_loop()
        self._lock = threading.Lock()
        self._closed = False
        self._running: concurrent.futures.Future[Any] | None = None

    def __call__(self, *arguments: object) -> object:
        with self._lock:
            if self._closed:
                raise concurrent.futures.CancelledError
            self._running = asyncio.run_coroutine_threadsafe(self._call(arguments), self._loop)
        return self._running.result()

    def close(self) -> None:
        """Cancels the call under way, and allows no more."""
        with self._lock:
            self._closed = True
            if self._running:
                self._running.cancel()

    async def _call(self, arguments: tuple[object, ...]) -> object:
        value = self._function(*arguments)
        return await value if inspect.isawaitable(value) else value
