"""A console's two followers for one owner.

The log lane has every record in order, so a console takes them from there. It takes a control
record from the control lane only if the log lane has failed to bring it: because that lane is
stuck, or because its stream dropped the record first.
"""

import asyncio
import itertools
import math
import time

from nats.aio.client import Client
from nats.aio.msg import Msg

from roundabout_sidecar.engine.replication import Replication, RunBatch
from roundabout_sidecar.fleet import streams, wire
from roundabout_sidecar.fleet.follower import Follower, OutOfStep
from roundabout_sidecar.fleet.streams import Place

# How long the log lane has to bring a record. It is more than a follower takes to recover.
_HEAD_START_SECONDS = 4
_POLL_SECONDS = 0.25


def _published_at(message: Msg) -> float:
    return message.metadata.timestamp.timestamp()


class _Progress:
    """What the two followers know of each other. `_at` times are monotonic; others the server's."""

    def __init__(self) -> None:
        # The log lane will bring no more of the control records published until then.
        self.log_upto = -math.inf
        self.log_active_at = time.monotonic()
        # When the control record that is being held back was published.
        self.control_holds = math.inf
        self.control_active_at = time.monotonic()


class _Bookmarked(Follower):
    """Keeps its place over restarts."""

    def __init__(
        self,
        client: Client,
        replication: Replication,
        lane: wire.Lane,
        owner: str,
        progress: _Progress,
    ) -> None:
        super().__init__(client, replication, lane, lane.subject(owner, "*"))
        self._owner = owner
        self._progress = progress
        self._saved = Place()
        self._saved_at = 0.0

    async def _load(self, lane: wire.Lane) -> Place:
        name, value = f"followed_{lane.subject(self._owner, '*')}", self._replication.meta_value
        return Place(await value(f"{name}_stream"), await value(name))

    async def _move_to(self, place: Place) -> None:
        await super()._move_to(place)
        name, is_new_stream = f"followed_{self._subject}", place.stream_id != self._saved.stream_id
        if is_new_stream or (place != self._saved and time.monotonic() - self._saved_at > 1):
            # In this order, a crash between the two cannot pair a new stream with an old sequence.
            await self._replication.set_meta(name, place.sequence)
            if is_new_stream:
                await self._replication.set_meta(f"{name}_stream", place.stream_id)
            self._saved, self._saved_at = place, time.monotonic()


class _LogFollower(_Bookmarked):
    _check_at = 0.0

    async def _first_place(self) -> Place:
        return await self._load(wire.LOG)

    async def _check_for_gap(self, messages: list[Msg]) -> None:
        first = self._place.sequence + 1
        jumped = messages[-1].metadata.sequence.stream >= first + len(messages)
        # With a filter, most jumps are other owners' messages.
        if jumped and (self._owner == "*" or time.monotonic() > self._check_at):
            self._check_at = time.monotonic() + 1
            if (await streams.describe(self._client, wire.LOG)).state.first_seq > first:
                raise OutOfStep("the stream dropped messages before they were read")

    async def _take(self, messages: list[Msg]) -> None:
        progress = self._progress
        await self._check_for_gap(messages)
        if self._follows_gap:
            await self._wait_for_control(_published_at(messages[0]))
            self._follows_gap = False
        progress.log_active_at = time.monotonic()
        await super()._take(messages)
        progress.log_upto = _published_at(messages[-1]) - _HEAD_START_SECONDS
        progress.log_active_at = time.monotonic()

    async def _wait_for_control(self, upto: float) -> None:
        """Let the control records from the gap be stored first, to keep them in order."""
        progress = self._progress
        progress.log_upto, progress.control_active_at = upto, time.monotonic()
        while progress.control_holds <= upto or time.monotonic() - progress.control_active_at < 1:
            progress.log_active_at = time.monotonic()
            if upto < progress.control_holds < math.inf:
                return
            await asyncio.sleep(_POLL_SECONDS)


class _ControlFollower(_Bookmarked):
    async def run(self) -> None:
        # Whatever interrupted this follower may have interrupted the other.
        self._progress.log_active_at = time.monotonic()
        await super().run()

    async def _first_place(self) -> Place:
        place, in_log = await self._load(wire.CONTROL), await self._load(wire.LOG)
        if place == Place() and in_log.sequence and not in_log.stream_id:
            # An earlier release read the log lane alone. Do not bring back what retention removed.
            return Place.at_end(await streams.describe(self._client, wire.CONTROL))
        return place

    async def _take(self, messages: list[Msg]) -> None:
        progress, fetched_at = self._progress, time.monotonic()

        def is_due(message: Msg) -> bool:
            published, now = _published_at(message), time.monotonic()
            age = max(now - fetched_at, time.time() - published)
            log_is_silent = min(age, now - progress.log_active_at) > _HEAD_START_SECONDS
            return log_is_silent or published <= progress.log_upto

        try:
            while messages:
                progress.control_holds = _published_at(messages[0])
                if due := list(itertools.takewhile(is_due, messages)):
                    await super()._take(due)
                    progress.control_active_at = time.monotonic()
                    messages = messages[len(due) :]
                if messages:
                    await asyncio.sleep(_POLL_SECONDS)
        finally:
            progress.control_holds = math.inf

    def _chosen(self, batch: RunBatch) -> bool:
        return True


def followers(client: Client, replication: Replication, owner: str) -> list[Follower]:
    progress = _Progress()
    return [
        _LogFollower(client, replication, wire.LOG, owner, progress),
        _ControlFollower(client, replication, wire.CONTROL, owner, progress),
    ]
