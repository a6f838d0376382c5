"""Holds the web port, and loads the web server only once someone connects.

Most sidecars never get a web request, and aiohttp adds a fifth to memory and start-up time.
"""

import asyncio
import importlib
import socket
import ssl
from collections.abc import Awaitable, Callable

from roundabout_sidecar.auth.keyring import Keyring
from roundabout_sidecar.core.policy import Web
from roundabout_sidecar.engine.engine import Engine


class WebListener:
    def __init__(
        self,
        host: str,
        port: int,
        engine: Engine,
        rules: Callable[[], Web],
        keyring: Keyring | None = None,
        tls: ssl.SSLContext | None = None,
    ) -> None:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        self._socket = socket.create_server((host, port), family=family)
        self.port: int = self._socket.getsockname()[1]
        self._stop: Callable[[], Awaitable[None]] | None = None
        self._keyring = keyring
        self._tls = tls
        self._waiting = asyncio.create_task(self._serve_on_demand(host, engine, rules))

    async def _serve_on_demand(self, host: str, engine: Engine, rules: Callable[[], Web]) -> None:
        loop, connected = asyncio.get_running_loop(), asyncio.Event()
        loop.add_reader(self._socket, connected.set)
        try:
            await connected.wait()
        finally:
            loop.remove_reader(self._socket)
        # On a thread, so that workers are served meanwhile.
        await asyncio.to_thread(importlib.import_module, "aiohttp.web")
        from roundabout_sidecar.web import server

        self._stop = await server.start(self._socket, host, engine, rules, self._keyring, self._tls)

    async def close(self) -> None:
        self._waiting.cancel()
        await asyncio.wait([self._waiting])
        if self._stop:
            await self._stop()
        self._socket.close()
