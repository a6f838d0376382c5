import socket

import aiohttp
import pytest

from roundabout_sidecar.core.policy import Web
from roundabout_sidecar.web import server


class Claude:
    def __init__(self, daemon, http):
        self.daemon, self.http = daemon, http

    async def send(self, name, **fields):
        return await self.post({"session_id": "s", "hook_event_name": name, **fields})

    async def post(self, payload):
        response = await self.http.post("/hooks/claude-code", json=payload)
        assert response.status == 200, await response.text()
        return await response.json() if await response.read() else None

    async def pre(self, call, tool="Bash", **fields):
        return await self.send("PreToolUse", tool_name=tool, tool_use_id=call, **fields)

    async def done(self, call, **fields):
        return await self.send("PostToolUse", tool_name="Bash", tool_use_id=call, **fields)


@pytest.fixture
async def start(start_daemon):
    closers = []

    async def start(policy=""):
        daemon, listening = await start_daemon(policy), socket.create_server(("127.0.0.1", 0))
        http = aiohttp.ClientSession(f"http://127.0.0.1:{listening.getsockname()[1]}")
        claude = Claude(daemon, http)
        claude.stop_server = await server.start(listening, "127.0.0.1", daemon.engine, Web)
        closers.extend([http.close, claude.stop_server])
        return claude, daemon

    yield start
    for close in closers:
        await close()
