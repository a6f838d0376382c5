"""Puts the routes together."""

import socket
from collections.abc import Awaitable, Callable

from aiohttp import web

from roundabout_sidecar.core.policy import Web
from roundabout_sidecar.engine.engine import Engine
from roundabout_sidecar.web import api, events, hooks, otlp, pages
from roundabout_sidecar.web.fence import Fence
from roundabout_sidecar.web.replies import refusals_as_json

_LARGEST_BODY = 1 << 20


async def start(
    listening: socket.socket, host: str, engine: Engine, rules: Callable[[], Web]
) -> Callable[[], Awaitable[None]]:
    """Returns the function that stops it."""
    fence = Fence(host, rules)
    app = web.Application(
        middlewares=[refusals_as_json, fence.check],
        client_max_size=_LARGEST_BODY,
    )
    app.on_response_prepare.append(fence.add_headers)
    app.add_routes([*api.Api(engine).routes(), *events.routes(engine), *pages.routes()])
    app.add_routes(hooks.routes(engine))
    otlp.add_to(app, engine)
    runner = web.AppRunner(app, access_log=None, handler_cancellation=True, shutdown_timeout=0.5)
    await runner.setup()
    await web.SockSite(runner, listening).start()
    return runner.cleanup
