"""Runs a gateway as a process of its own, until it is told to stop."""

import asyncio
import contextlib
import gc
import logging
import signal

import roundabout
from roundabout._transport import process
from roundabout_sidecar.server import logs
from roundabout_sidecar.server.addresses import Address
from roundabout_sidecar.server.open_files import allow_more_files
from roundabout_sidecar.server.token_file import TokenFile
from roundabout_sidecar.wrappers.gateway.server import Settings, serve

log = logging.getLogger(__name__)


def run(settings: Settings, listen: Address, tokens: TokenFile, drain_seconds: float) -> None:
    """Raises ValueError for a bad upstream, or a bad variable of the SDK's."""
    logs.configure()
    allow_more_files()
    # This raises the error that names the flag, if the port is not free.
    with listen.probe():
        pass
    asyncio.run(_serve(settings, listen, tokens, drain_seconds))


async def _serve(
    settings: Settings, listen: Address, tokens: TokenFile, drain_seconds: float
) -> None:
    signals: asyncio.Queue[None] = asyncio.Queue()
    loop = asyncio.get_running_loop()
    for number in (signal.SIGTERM, signal.SIGINT):
        loop.add_signal_handler(number, signals.put_nowait, None)
    loop.add_signal_handler(signal.SIGHUP, tokens.ask_reload)
    # Checks the SDK's variables now, rather than at the first call.
    sidecar = process.sink().address

    async with contextlib.AsyncExitStack() as stack:
        gateway = await stack.enter_async_context(serve(settings))
        stack.callback(asyncio.create_task(tokens.follow()).cancel)
        # Spares each full collection a walk through every module.
        gc.freeze()
        # No URLs, since one may hold a key.
        facts = {"listen": str(listen.with_port(gateway.port)), "upstreams": [*settings.upstreams]}
        log.info("ready", extra=facts | {"sidecar": sidecar})
        await signals.get()

        log.info("stopping")
        waits = [asyncio.ensure_future(each) for each in (gateway.drain(), signals.get())]
        await asyncio.wait(waits, timeout=drain_seconds, return_when="FIRST_COMPLETED")
        for task in waits:
            task.cancel()
    await asyncio.to_thread(roundabout.close)
    log.info("stopped")
