"""This sidecar's membership of a fleet: one connection, and the tasks that use it and retry."""

import asyncio
import contextlib
import functools
import logging
import time
from collections.abc import Awaitable, Callable, Sequence

import nats.errors
from nats.aio.client import Client
from nats.js.errors import ServiceUnavailableError

from roundabout_sidecar.engine.replication import Replication
from roundabout_sidecar.errors import Refused
from roundabout_sidecar.fleet import console, streams, wire
from roundabout_sidecar.fleet.follower import Follower, OutOfStep
from roundabout_sidecar.fleet.forwarder import Forwarder
from roundabout_sidecar.fleet.leases import Leases
from roundabout_sidecar.store.log import StorageError

log = logging.getLogger(__name__)

_RETRY_SECONDS = 0.25
_REJOIN_SECONDS = 1
_QUIET_SECONDS = 10
# A run is followed for this long after it was last of interest, in case another worker comes.
_LINGER_SECONDS = 30
_EXPECTED = (nats.errors.Error, OSError, OutOfStep, Refused, StorageError)


class Member:
    def __init__(
        self, replication: Replication, urls: Sequence[str], replicas: int, owners: Sequence[str]
    ) -> None:
        """`owners` are those whose every record this node keeps; "*" stands for all."""
        self._replication = replication
        self._urls = list(urls)
        self._replicas = replicas
        self._console = ["*"] if "*" in owners else list(dict.fromkeys(owners))
        self._client = Client()
        self._forwarders: list[Forwarder] = []
        self._tasks: set[asyncio.Task[None]] = set()
        self._streams_exist = False
        self._error_logged_at = float("-inf")
        replication.console_owners, replication.connected = self._console, False

    async def start(self) -> None:
        """Returns at once: workers are served whether or not NATS can be reached."""
        for lane in wire.LANES:
            outbox = await self._replication.open_outbox(lane.cursor_name, control=lane.control)
            self._forwarders.append(Forwarder(self._replication, lane, outbox))
        self._replication.warn_of_daily_limits()
        self._membership = asyncio.create_task(self._stay_joined())

    async def leave(self, seconds: float) -> None:
        """Forward what is left, for at most that long."""
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                while self._replication.unforwarded:
                    await asyncio.sleep(0.02)
        self._membership.cancel()
        await self._end_tasks()
        left = self._replication.unforwarded
        (log.warning if left else log.info)("fleet_left", extra={"unforwarded": left})
        await self._close()

    def _spawn(self, work: Awaitable[None]) -> asyncio.Task[None]:
        task = asyncio.ensure_future(work)
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        return task

    async def _end_tasks(self) -> None:
        # A cancel can be swallowed by a wait that ends in the same turn of the loop.
        while self._tasks:
            for task in self._tasks:
                task.cancel()
            await asyncio.wait(self._tasks, timeout=_RETRY_SECONDS)

    async def _stay_joined(self) -> None:
        """The client reconnects by itself, except after it is closed with an error."""
        while True:
            joining = self._spawn(self._join())
            while not (self._client.is_closed or (joining.done() and joining.exception())):
                await asyncio.sleep(_REJOIN_SECONDS)
            cause = (joining.done() and joining.exception()) or self._client.last_error
            if isinstance(cause, Exception):
                await self._log_error(cause)
            await self._end_tasks()
            await self._close()
            self._client, self._replication.connected = Client(), False

    async def _close(self) -> None:
        with contextlib.suppress(Exception):
            await asyncio.wait_for(self._client.close(), 1)

    async def _join(self) -> None:
        await self._client.connect(
            self._urls,
            name=f"roundabout-{self._replication.log_id}",
            max_reconnect_attempts=-1,
            reconnect_time_wait=1,
            ping_interval=2,
            error_cb=self._log_error,
            disconnected_cb=self._note_connection,
            reconnected_cb=self._note_connection,
        )
        await self._note_connection()
        self._spawn(
            self._retry_forever(Leases(self._client, self._replication).run, needs_streams=False)
        )
        for forwarder in self._forwarders:
            self._spawn(self._retry_forever(functools.partial(forwarder.run, self._client)))
        for owner in self._console:
            for follower in console.followers(self._client, self._replication, owner):
                self._spawn(self._retry_forever(follower.run))
        if "*" not in self._console:
            await self._follow_runs()

    async def _follow_runs(self) -> None:
        changed = self._replication.changed()
        following: dict[tuple[str, str], asyncio.Task[None]] = {}
        wanted_at: dict[tuple[str, str], float] = {}
        while True:
            changed.clear()
            now = time.monotonic()
            for run in self._replication.runs_of_interest():
                wanted_at[run] = now
                if run not in following:
                    following[run] = self._follow(wire.CONTROL.subject(*run))
            for run in [each for each, at in wanted_at.items() if now - at > _LINGER_SECONDS]:
                following.pop(run).cancel()
                del wanted_at[run]
            await asyncio.sleep(0.02)
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(changed.wait(), _LINGER_SECONDS if following else None)

    def _follow(self, subject: str) -> asyncio.Task[None]:
        follower = Follower(self._client, self._replication, wire.CONTROL, subject)
        return self._spawn(self._retry_forever(follower.run))

    async def _retry_forever(
        self, work: Callable[[], Awaitable[None]], needs_streams: bool = True
    ) -> None:
        while True:
            try:
                if self._client.is_connected:
                    if needs_streams and not self._streams_exist:
                        await streams.create_missing(self._client, self._replicas)
                        self._streams_exist = True
                    await work()
            except Exception as error:
                self._streams_exist = False
                await self._log_error(error)
            await asyncio.sleep(_RETRY_SECONDS)

    async def _note_connection(self) -> None:
        connected = self._replication.connected = self._client.is_connected
        log.info("fleet_connected" if connected else "fleet_disconnected")

    async def _log_error(self, error: Exception) -> None:
        unexpected = not isinstance(error, _EXPECTED)
        if unexpected or time.monotonic() - self._error_logged_at > _QUIET_SECONDS:
            self._error_logged_at = time.monotonic()
            cause = {"error": _describe(error)}
            log.warning("fleet_trouble", extra=cause, exc_info=error if unexpected else None)


def _describe(error: Exception) -> str:
    # With no description, it is not JetStream's own reply: the request had no responder.
    if isinstance(error, ServiceUnavailableError) and not error.description:
        return "JetStream is not answering; nats-server must be started with -js"
    return str(error) or type(error).__name__
