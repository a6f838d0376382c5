import asyncio
import contextlib

import aiohttp
import pytest

import roundabout
from tests.support.provider import Provider
from tests.wrappers.gateway.rig import KEY, Rig

# So that no daemon has to load the price table.
PRICES = '\n[prices."*"]\ninput = 3.0\noutput = 15.0\n'


@pytest.fixture
async def rig(start_daemon, monkeypatch, tmp_path, request):
    """Its daemon has the test's `@policy`."""
    daemon = await start_daemon(getattr(request.function, "policy", "") + PRICES)
    monkeypatch.setenv("ROUNDABOUT_ADDRESS", daemon.address)
    connector = aiohttp.TCPConnector(limit=0)
    with Provider() as provider:
        async with aiohttp.ClientSession(connector=connector, headers={"x-api-key": KEY}) as http:
            made = Rig(daemon, provider, http, tmp_path / "state" / "gateway.db")
            async with made.running:
                await made.start()
                yield made
    if root := made.root:
        with contextlib.suppress(roundabout.Cancelled):
            root._leave(None)
    await asyncio.to_thread(roundabout.close)
