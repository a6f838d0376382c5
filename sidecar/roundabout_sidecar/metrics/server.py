"""The ops listener. It has no authentication, so it serves counts and never payloads.

Three fixed GET routes need no framework, and importing aiohttp costs a sidecar 11 MB and a quarter
of a second. Each connection gets one answer and is closed.
"""

import asyncio
import contextlib
import re
from collections.abc import Callable
from http import HTTPStatus

from roundabout_sidecar.metrics.collector import Metrics

_MAX_REQUEST_BYTES = 16 << 10
_PATIENCE_SECONDS = 10
_REQUEST_LINE = re.compile(rb"([A-Z]+) ([^ ?]+)\S* HTTP/1\.[01]\r\n")


class OpsServer:
    port: int
    _listener: asyncio.Server

    def __init__(self, metrics: Metrics, is_ready: Callable[[], bool]) -> None:
        self._metrics = metrics
        self._is_ready = is_ready
        self._clients: set[asyncio.StreamWriter] = set()

    async def close(self) -> None:
        self._listener.close()
        for client in self._clients:
            client.transport.abort()
        await self._listener.wait_closed()

    async def _listen(self, host: str, port: int) -> None:
        self._listener = await asyncio.start_server(
            self._serve, host, port, limit=_MAX_REQUEST_BYTES
        )
        self.port = self._listener.sockets[0].getsockname()[1]

    async def _serve(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self._clients.add(writer)
        try:
            # A client that stalls, sends too much or disconnects is dropped silently.
            with contextlib.suppress(OSError, EOFError, asyncio.LimitOverrunError):
                async with asyncio.timeout(_PATIENCE_SECONDS):
                    writer.write(self._respond(await reader.readuntil(b"\r\n\r\n")))
                    writer.close()
                    await writer.wait_closed()
        finally:
            writer.transport.abort()
            self._clients.discard(writer)

    def _respond(self, request: bytes) -> bytes:
        line = _REQUEST_LINE.match(request)
        method, path = line.groups() if line else (b"", b"")
        status, body = self._route(method, path)
        head = (
            f"HTTP/1.1 {status.value} {status.phrase}\r\n"
            "Content-Type: text/plain; version=0.0.4; charset=utf-8\r\n"
            f"Content-Length: {len(body)}\r\n"
            "Allow: GET, HEAD\r\n"
            "Connection: close\r\n\r\n"
        )
        return head.encode() + (b"" if method == b"HEAD" else body)

    def _route(self, method: bytes, path: bytes) -> tuple[HTTPStatus, bytes]:
        if not method:
            return HTTPStatus.BAD_REQUEST, b"not an HTTP/1 request\n"
        if method not in (b"GET", b"HEAD"):
            return HTTPStatus.METHOD_NOT_ALLOWED, b"use GET\n"
        match path:
            case b"/metrics":
                return HTTPStatus.OK, self._metrics.render()
            case b"/healthz":
                return HTTPStatus.OK, b"ok\n"
            case b"/readyz" if self._is_ready():
                return HTTPStatus.OK, b"ready\n"
            case b"/readyz":
                return HTTPStatus.SERVICE_UNAVAILABLE, b"not ready\n"
        return HTTPStatus.NOT_FOUND, b"try /metrics, /healthz or /readyz\n"


async def start_ops(
    host: str, port: int, metrics: Metrics, is_ready: Callable[[], bool]
) -> OpsServer:
    """Port 0 picks a free one. Raises OSError if the address cannot be bound."""
    server = OpsServer(metrics, is_ready)
    await server._listen(host, port)
    return server
