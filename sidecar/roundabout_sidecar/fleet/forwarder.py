"""Publishes this node's records. The log is the outbox, so an outage delays and loses nothing."""

import asyncio
import contextlib
import time
from collections.abc import Callable

from nats.aio.client import Client

from roundabout_sidecar.engine.replication import Exchange, Parcel
from roundabout_sidecar.fleet import wire

_ACK_SECONDS = 2
# Detail is gathered into fewer messages, and stands behind only one report of totals.
_GATHER_SECONDS = 0.25
_SAVE_SECONDS = 1.0


class Forwarder:
    def __init__(self, exchange: Exchange, lane: wire.Lane) -> None:
        self.lane = lane
        self._exchange = exchange
        self._changed = exchange.changed()
        self._mark = f"forwarded_{lane.name}"
        self._saved = self._saved_at = 0.0

    @property
    def _reached(self) -> int:
        return self._exchange.forwarded[self.lane.name]

    async def load(self) -> None:
        self._saved = self._exchange.forwarded[self.lane.name] = await self._exchange.mark(
            self._mark
        )

    async def save(self) -> None:
        if self._reached != self._saved:
            self._saved, self._saved_at = self._reached, time.monotonic()
            await self._exchange.set_mark(self._mark, self._reached)

    async def run(self, client: Client) -> None:
        """Raises if a message goes unacknowledged. Run again, it sends that one again."""
        exchange = self._exchange
        while True:
            await self._wait_for_news()
            head = exchange.position
            while self._reached < head:
                parcels, reached = await exchange.outgoing(self._reached, control=self.lane.control)
                # Runs are independent. Within one, each message waits for the last one's ack.
                outcomes = await asyncio.gather(
                    *(self._publish(client, parcel) for parcel in parcels), return_exceptions=True
                )
                for failure in filter(None, outcomes):
                    raise failure
                exchange.forwarded[self.lane.name] = reached
            if time.monotonic() - self._saved_at > _SAVE_SECONDS:
                await self.save()

    async def _wait_for_news(self) -> None:
        exchange = self._exchange
        await self._until(lambda: exchange.position > self._reached)
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(_GATHER_SECONDS):
                await self._until(lambda: exchange.last_control > self._reached)

    async def _until(self, condition: Callable[[], bool]) -> None:
        while not condition():
            self._changed.clear()
            await self._changed.wait()

    async def _publish(self, client: Client, parcel: Parcel) -> None:
        subject = self.lane.subject(parcel.owner, parcel.run_id)
        jetstream = client.jetstream(timeout=_ACK_SECONDS)
        for message in wire.encode(parcel, client.max_payload):
            await jetstream.publish(subject, message, stream=self.lane.stream)
