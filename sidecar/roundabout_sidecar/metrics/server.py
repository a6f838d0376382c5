"""The ops listener. It has no authentication, so it serves counts and never payloads."""

from collections.abc import Callable

from aiohttp import web

from roundabout_sidecar.metrics.collector import Metrics

_TEXT_FORMAT = "text/plain; version=0.0.4; charset=utf-8"


class OpsServer:
    def __init__(self, runner: web.AppRunner) -> None:
        self._runner = runner
        self.port: int = runner.addresses[0][1]

    async def close(self) -> None:
        await self._runner.cleanup()


async def start_ops(
    host: str, port: int, metrics: Metrics, is_ready: Callable[[], bool]
) -> OpsServer:
    """Port 0 picks a free one. Raises OSError if the address cannot be bound."""

    async def scrape(_: web.Request) -> web.Response:
        return web.Response(body=metrics.render(), headers={"Content-Type": _TEXT_FORMAT})

    async def health(_: web.Request) -> web.Response:
        return web.Response(text="ok\n")

    async def readiness(_: web.Request) -> web.Response:
        if is_ready():
            return web.Response(text="ready\n")
        return web.Response(status=503, text="not ready\n")

    app = web.Application()
    app.add_routes(
        [web.get("/metrics", scrape), web.get("/healthz", health), web.get("/readyz", readiness)]
    )
    runner = web.AppRunner(app, access_log=None, shutdown_timeout=1)
    await runner.setup()
    try:
        await web.TCPSite(runner, host, port).start()
    except BaseException:
        await runner.cleanup()
        raise
    return OpsServer(runner)
