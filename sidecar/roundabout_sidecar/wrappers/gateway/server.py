"""Starts and stops a gateway."""

import asyncio
import contextlib
import logging
import threading
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from concurrent.futures import Future
from dataclasses import dataclass, field
from urllib.parse import quote

from aiohttp import web

from roundabout_sidecar.wrappers.gateway.paths import WORKER_PREFIX
from roundabout_sidecar.wrappers.gateway.proxy import Proxy
from roundabout_sidecar.wrappers.gateway.sessions import Sessions
from roundabout_sidecar.wrappers.gateway.settings import DEFAULT_UPSTREAMS, NotAdmitted, Settings
from roundabout_sidecar.wrappers.gateway.store import Store
from roundabout_sidecar.wrappers.gateway.upstreams import MAX_HEADER_BYTES, Upstreams

__all__ = ["DEFAULT_UPSTREAMS", "Gateway", "NotAdmitted", "Settings", "running_in_thread", "serve"]

_BACKLOG = 1024
# A long history is read without pausing the socket.
_READ_BYTES = 1 << 20
_HEAP_BLOCK_BYTES = 4 << 20


@dataclass(frozen=True)
class Gateway:
    settings: Settings
    port: int
    sessions: Sessions = field(repr=False)
    # Stops listening, and returns once no request is under way.
    drain: Callable[[], Awaitable[None]] = field(repr=False)

    @property
    def url(self) -> str:
        """With the secret, if there is one."""
        host, secret = self.settings.host, quote(self.settings.secret, safe="")
        host = f"[{host}]" if ":" in host else host
        scheme = "https" if self.settings.tls else "http"
        return f"{scheme}://{host}:{self.port}/{secret}".removesuffix("/")

    def base_url(self, upstream: str, worker: str = "") -> str:
        prefix = f"/{WORKER_PREFIX}/{quote(worker, safe='')}" if worker else ""
        return f"{self.url}{prefix}/{upstream}"


@contextlib.asynccontextmanager
async def serve(settings: Settings) -> AsyncIterator[Gateway]:
    """Raises ValueError for a bad upstream, and OSError if it cannot listen."""
    # Once glibc has freed a block of this size, it keeps smaller ones for reuse (see mallopt(3)).
    # Otherwise each copy of a long history takes fresh pages from the system.
    bytes(_HEAP_BLOCK_BYTES)
    async with contextlib.AsyncExitStack() as stack:
        upstreams = await stack.enter_async_context(
            contextlib.aclosing(Upstreams(settings.upstreams))
        )
        store = stack.enter_context(contextlib.closing(Store(settings.state_file)))
        store.prune_if_due()
        sessions = await stack.enter_async_context(contextlib.aclosing(Sessions(settings, store)))
        proxy = Proxy(settings, upstreams, store, sessions)
        server = web.Server(
            proxy.handle,
            handler_cancellation=True,
            auto_decompress=False,
            read_bufsize=_READ_BYTES,
            max_line_size=MAX_HEADER_BYTES,
            max_field_size=MAX_HEADER_BYTES,
            access_log=None,
            logger=_silent_logger(),
        )
        runner = web.ServerRunner(server, shutdown_timeout=settings.drain_seconds)
        await runner.setup()
        stack.push_async_callback(runner.cleanup)
        site = web.TCPSite(
            runner, settings.host, settings.port, ssl_context=settings.tls, backlog=_BACKLOG
        )
        await site.start()

        async def drain() -> None:
            await site.stop()
            await proxy.idle.wait()

        yield Gateway(settings, runner.addresses[0][1], sessions, drain)


@contextlib.contextmanager
def running_in_thread(settings: Settings) -> Iterator[Gateway]:
    """Like `serve`, for code that has no event loop."""
    started: Future[Gateway] = Future()
    stop: Future[None] = Future()

    async def run() -> None:
        try:
            async with serve(settings) as gateway:
                started.set_result(gateway)
                await asyncio.wrap_future(stop)
        except Exception as error:
            if started.done():
                raise
            started.set_exception(error)

    thread = threading.Thread(target=lambda: asyncio.run(run()), name="gateway", daemon=True)
    thread.start()
    try:
        yield started.result()
    finally:
        stop.set_result(None)
        thread.join()


def _silent_logger() -> logging.Logger:
    """aiohttp logs a malformed request by quoting it, and the line may hold a key."""
    logger = logging.getLogger(f"{__name__}.http")
    logger.disabled = True
    return logger
