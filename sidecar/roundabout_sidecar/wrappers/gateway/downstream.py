"""Answers one client, with a provider's reply or with an error in that provider's form."""

import asyncio
import contextlib
import time
from collections.abc import Callable, Iterator

import aiohttp
from aiohttp import web
from multidict import CIMultiDict

from roundabout._providers.base import Format
from roundabout._providers.values import encode
from roundabout_sidecar.wrappers.gateway import headers
from roundabout_sidecar.wrappers.gateway.refusals import refusal_message, retry_message

# Well under the 64 KiB at which asyncio makes a writer wait.
_SENT_AT_ONCE_BYTES = 32 << 10


def error_response(provider_format: Format, status: int, message: str) -> web.Response:
    # Only an upstream that could not be reached, or an interrupted call, is worth trying again.
    retry = {} if status in (502, 503) else {"x-should-retry": "false"}
    body = encode(provider_format.error(status, message))
    return web.Response(status=status, body=body, content_type="application/json", headers=retry)


class Downstream:
    def __init__(self, request: web.BaseRequest, provider_format: Format) -> None:
        self.request = request
        self.format = provider_format
        self.headers: CIMultiDict[str] = CIMultiDict()
        # Whether an event of our own can follow what has been sent.
        self.between_events: Callable[[], bool] = lambda: False
        # The reply's last event has been read, so nothing may be added to it.
        self.is_whole = False
        self._status, self._reason = 200, ""
        self._stream: web.StreamResponse | None = None
        self._sent_at = 0.0
        self._ping_bytes = provider_format.ping
        self._ping_task: asyncio.Task[None] | None = None

    def copy_head(self, reply: aiohttp.ClientResponse) -> None:
        """Nothing is sent yet, so an error can still take the reply's place."""
        self._status, self._reason = reply.status, reply.reason or ""
        self.headers = headers.forwarded(reply.headers)

    @property
    def has_started(self) -> bool:
        return self._stream is not None

    async def start(self) -> web.StreamResponse:
        if self._stream is None:
            self._stream = web.StreamResponse(
                status=self._status, reason=self._reason, headers=self.headers
            )
            self._sent_at = time.monotonic()
            await self._stream.prepare(self.request)
        return self._stream

    async def send(self, data: bytes) -> None:
        """Waits while the client is behind."""
        if data:
            self._sent_at = time.monotonic()
            await (self._stream or await self.start()).write(data)

    async def end(self, data: bytes = b"") -> web.StreamResponse:
        if self._stream is None:
            return self._response(data)
        await self._stream.write_eof(data)
        return self._stream

    def can_send_whole(self, body: bytes) -> bool:
        """Whether `send_whole` would return without letting any other task run."""
        if self._stream is not None or not (transport := self.request.transport):
            return False
        return not transport.get_write_buffer_size() and len(body) <= _SENT_AT_ONCE_BYTES

    async def send_whole(self, body: bytes) -> None:
        self._stream, self.is_whole = self._response(body), True
        await self._stream.prepare(self.request)
        await self._stream.write_eof()

    def _response(self, body: bytes) -> web.Response:
        return web.Response(
            status=self._status, reason=self._reason, headers=self.headers, body=body
        )

    async def refuse(self, reason: object) -> web.StreamResponse:
        """Answers in the form on which the provider's clients stop and show the reason."""
        if self._stream and self.is_whole:
            return await self.end()
        message = refusal_message(reason)
        if self._stream and self.between_events():
            return await self.end(self.format.stream_error(message))
        return self.fail(self.format.refusal_status, message)

    async def ask_to_retry(self, reason: object) -> web.StreamResponse:
        """Answers in the form on which agents make the call again."""
        message = retry_message(reason)
        if self._stream and self.between_events():
            return await self.end(self.format.retryable_stream_error(message))
        return self.fail(503, message)

    def fail(self, status: int, message: str) -> web.StreamResponse:
        """A reply that has begun is cut, so that the client does not take it for a whole one."""
        if self._stream is None:
            return error_response(self.format, status, message)
        if transport := self.request.transport:
            transport.close()
        return self._stream

    @contextlib.contextmanager
    def held(self, seconds: float, *, events: bool) -> Iterator[None]:
        """Keeps a client from timing out while its request waits to go upstream.

        After `seconds` the reply begins, as a success. JSON may begin with white space.
        """
        self.headers["Content-Type"] = "text/event-stream" if events else "application/json"
        self._ping_bytes = self.format.ping if events else b"\n"
        self._sent_at, self.between_events = time.monotonic(), lambda: True
        try:
            with self.pinging(seconds):
                yield
        finally:
            self._ping_bytes, self.between_events = self.format.ping, lambda: events

    @contextlib.contextmanager
    def pinging(self, seconds: float) -> Iterator[None]:
        """Keeps a silent event stream open."""
        loop = asyncio.get_running_loop()
        pending: asyncio.TimerHandle

        def ping_if_silent() -> None:
            nonlocal pending
            left = self._sent_at + seconds - time.monotonic()
            pending = loop.call_later(left if left > 0 else seconds, ping_if_silent)
            if left <= 0:
                self._ping_task = loop.create_task(self._ping())

        pending = loop.call_later(seconds, ping_if_silent)
        try:
            yield
        finally:
            pending.cancel()
            if self._ping_task:
                self._ping_task.cancel()

    async def _ping(self) -> None:
        transport = self.request.transport
        is_behind = transport is None or transport.get_write_buffer_size()
        if self.between_events() and not (self.is_whole or is_behind):
            with contextlib.suppress(ConnectionError):
                await self.send(self._ping_bytes)
