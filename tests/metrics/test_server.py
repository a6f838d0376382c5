import aiohttp
import pytest

from roundabout_sidecar.metrics import Metrics
from roundabout_sidecar.metrics.server import start_ops
from tests.metrics.support import quiet_vitals


async def status(server, path):
    async with aiohttp.request("GET", f"http://127.0.0.1:{server.port}{path}") as response:
        return response.status


async def test_a_sidecar_that_is_not_ready_is_still_healthy_and_scraped():
    ready = False
    server = await start_ops("127.0.0.1", 0, Metrics(quiet_vitals), lambda: ready)
    paths = ("/readyz", "/healthz", "/metrics", "/workers")
    assert [await status(server, path) for path in paths] == [503, 200, 200, 404]
    ready = True
    assert await status(server, "/readyz") == 200
    await server.close()


async def test_a_port_is_refused_while_taken_and_free_after_close():
    metrics = Metrics(quiet_vitals)
    first = await start_ops("127.0.0.1", 0, metrics, lambda: True)
    with pytest.raises(OSError, match="address already in use"):
        await start_ops("127.0.0.1", first.port, metrics, lambda: True)
    await first.close()
    second = await start_ops("127.0.0.1", first.port, metrics, lambda: True)
    assert await status(second, "/healthz") == 200
    await second.close()
