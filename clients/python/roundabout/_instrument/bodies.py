"""Response bodies that pass through a ModelRequest as the SDK reads them."""

import contextlib
import functools
import weakref
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import AbstractContextManager
from typing import Any

from roundabout._instrument.model_request import ModelRequest

Guard = Callable[[], AbstractContextManager[None]]


class Body:
    # The base class that the HTTP library requires.
    _BASE: str

    @classmethod
    def wrap(cls, http: Any, inner: Any, call: ModelRequest, guard: Guard) -> Any:
        """A copy of the response. `guard` is entered around all that may raise a refusal."""
        bases: tuple[type, ...] = cls, getattr(http, cls._BASE)
        body = _derived(bases)(inner, call, guard)
        # The body is passed on decoded, and a denied tool call changes its length.
        headers = inner.headers.copy()
        for name in ("content-encoding", "content-length"):
            headers.pop(name, None)
        outer = http.Response(
            inner.status_code,
            headers=headers,
            stream=body,
            request=inner.request,
            extensions=inner.extensions,
            history=inner.history,
            default_encoding=inner.default_encoding,
        )
        body._outer = weakref.ref(outer)
        return outer

    def __init__(self, inner: Any, call: ModelRequest, guard: Guard) -> None:
        self._inner = inner
        self._call = call
        self._guard = guard
        self._outer: Callable[[], Any] = lambda: None

    def __del__(self) -> None:
        self._call.abandon()

    def _copy_elapsed(self) -> None:
        with contextlib.suppress(RuntimeError):  # A mock transport's response has none.
            if (outer := self._outer()) is not None:
                outer.elapsed = self._inner.elapsed


@functools.cache
def _derived(bases: tuple[type, ...]) -> Any:
    return type(bases[0].__name__, bases, {})


class SyncBody(Body):
    _BASE = "SyncByteStream"

    def __iter__(self) -> Iterator[bytes]:
        call, chunks = self._call, self._inner.iter_bytes()
        with self._guard(), call.aborting_on_error():
            while (chunk := self._read(chunks)) is not None:
                passed = call.feed(chunk)
                if call.is_complete:
                    passed += call.notifier.run(call.finish())
                if passed:
                    yield passed
            if rest := call.notifier.run(call.finish()):
                yield rest

    def _read(self, chunks: Iterator[bytes]) -> bytes | None:
        with self._call.step:
            return next(chunks, None)

    def close(self) -> None:
        self._call.abandon()
        self._inner.close()
        self._copy_elapsed()


class AsyncBody(Body):
    _BASE = "AsyncByteStream"

    async def __aiter__(self) -> AsyncIterator[bytes]:
        call, chunks = self._call, self._inner.aiter_bytes()
        with self._guard(), call.aborting_on_error():
            while (chunk := await self._read(chunks)) is not None:
                passed = call.feed(chunk)
                if call.is_complete:
                    passed += await call.notifier.run_async(call.finish())
                if passed:
                    yield passed
            if rest := await call.notifier.run_async(call.finish()):
                yield rest

    async def _read(self, chunks: AsyncIterator[bytes]) -> bytes | None:
        with self._call.step:
            return await anext(chunks, None)

    async def aclose(self) -> None:
        self._call.abandon()
        await self._inner.aclose()
        self._copy_elapsed()
