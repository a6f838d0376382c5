import asyncio
import contextlib

import pytest

from roundabout_sidecar.metrics import Metrics
from roundabout_sidecar.metrics.server import start_ops
from tests.metrics.support import quiet_vitals


async def exchange(server, request):
    reader, writer = await asyncio.open_connection("127.0.0.1", server.port)
    with contextlib.closing(writer), contextlib.suppress(ConnectionResetError):
        writer.write(request.encode())
        return await reader.read()


async def status(server, path, method="GET"):
    return int((await exchange(server, f"{method} {path} HTTP/1.1\r\nHost: x\r\n\r\n")).split()[1])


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


async def test_odd_clients_neither_block_others_nor_hold_up_closing(caplog):
    server = await start_ops("127.0.0.1", 0, Metrics(quiet_vitals), lambda: True)
    silent, writer = await asyncio.open_connection("127.0.0.1", server.port)
    assert await status(server, "/healthz", "POST") == 405
    assert await status(server, "/two words") == 400
    assert not await exchange(server, "x" * 20_000)
    assert (await exchange(server, "HEAD /metrics HTTP/1.0\r\n\r\n")).endswith(b"close\r\n\r\n")
    assert await status(server, "/healthz?verbose") == 200
    await server.close()
    assert await silent.read() == b""
    writer.close()
    assert not caplog.records
