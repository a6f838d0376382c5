"""Builds and starts the web application."""

import logging
import socket
import ssl
from collections.abc import Awaitable, Callable

from aiohttp import web
from aiohttp.http import HttpProcessingError

from roundabout_sidecar.auth.keyring import Keyring
from roundabout_sidecar.core.policy import Web
from roundabout_sidecar.engine.engine import Engine
from roundabout_sidecar.sources.claude_code import http as claude_code
from roundabout_sidecar.sources.otlp import http as otlp
from roundabout_sidecar.web import api, events, pages
from roundabout_sidecar.web.auth import Authenticator
from roundabout_sidecar.web.csrf import CsrfCheck
from roundabout_sidecar.web.replies import refusals_as_json

_MAX_BODY_BYTES = 1 << 20


def _is_server_error(record: logging.LogRecord) -> bool:
    """A malformed request gets its 400. Logging it too would quote its text, unredacted."""
    return not (record.exc_info and isinstance(record.exc_info[1], HttpProcessingError))


log = logging.getLogger(__name__)
log.addFilter(_is_server_error)


def application(
    host: str, engine: Engine, rules: Callable[[], Web], keyring: Keyring
) -> web.Application:
    # A DNS-rebinding page has no token, so with tokens any host name is safe.
    csrf = CsrfCheck(host, rules, any_host=keyring.required)
    files = pages.routes()
    authenticator = Authenticator(keyring, files)
    app = web.Application(
        middlewares=[refusals_as_json, csrf.check, authenticator.check],
        client_max_size=_MAX_BODY_BYTES,
    )
    app.on_response_prepare.append(csrf.add_headers)
    app.add_routes(
        [*api.Api(engine).routes(), *events.routes(engine), *authenticator.routes(), *files]
    )
    claude_code.add_to(app, engine)
    otlp.add_to(app, engine)
    return app


async def start(
    listening: socket.socket,
    host: str,
    engine: Engine,
    rules: Callable[[], Web],
    keyring: Keyring | None = None,
    tls: ssl.SSLContext | None = None,
) -> Callable[[], Awaitable[None]]:
    """Returns the function that stops it."""
    app = application(host, engine, rules, keyring or Keyring())
    runner = web.AppRunner(
        app,
        logger=log,
        access_log=None,
        auto_decompress=False,
        handler_cancellation=True,
        shutdown_timeout=0.5,
    )
    await runner.setup()
    await web.SockSite(runner, listening, ssl_context=tls).start()
    return runner.cleanup
