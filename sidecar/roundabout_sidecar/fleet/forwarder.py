"""Publishes this node's records. The log is the outbox, so an outage delays and loses nothing."""

import asyncio
import contextlib
import time
from collections.abc import Callable

from nats.aio.client import Client

from roundabout_sidecar.engine.replication import Replication, RunBatch
from roundabout_sidecar.fleet import wire

_ACK_SECONDS = 2
# Detail is gathered into fewer messages, and stands behind only one report of totals.
_BATCH_SECONDS = 0.25
_SAVE_SECONDS = 1.0


class Forwarder:
    def __init__(self, replication: Replication, lane: wire.Lane) -> None:
        self.lane = lane
        self._replication = replication
        self._changed = replication.changed()
        self._meta_name = f"forwarded_{lane.name}"
        self._saved = self._saved_at = 0.0

    @property
    def _reached(self) -> int:
        return self._replication.forwarded[self.lane.name]

    async def load(self) -> None:
        self._saved = self._replication.forwarded[
            self.lane.name
        ] = await self._replication.meta_value(self._meta_name)

    async def save(self) -> None:
        if self._reached != self._saved:
            self._saved, self._saved_at = self._reached, time.monotonic()
            await self._replication.set_meta(self._meta_name, self._reached)

    async def run(self, client: Client) -> None:
        """Raises if a message goes unacknowledged. Run again, it sends that one again."""
        replication = self._replication
        while True:
            await self._wait_for_records()
            head = replication.position
            while self._reached < head:
                batches, reached = await replication.outgoing(
                    self._reached, control=self.lane.control
                )
                # Runs are independent. Within one, each message waits for the last one's ack.
                outcomes = await asyncio.gather(
                    *(self._publish(client, batch) for batch in batches), return_exceptions=True
                )
                for failure in filter(None, outcomes):
                    raise failure
                replication.forwarded[self.lane.name] = reached
            if time.monotonic() - self._saved_at > _SAVE_SECONDS:
                await self.save()

    async def _wait_for_records(self) -> None:
        replication = self._replication
        await self._until(lambda: replication.position > self._reached)
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(_BATCH_SECONDS):
                await self._until(lambda: replication.last_control > self._reached)

    async def _until(self, condition: Callable[[], bool]) -> None:
        while not condition():
            self._changed.clear()
            await self._changed.wait()

    async def _publish(self, client: Client, batch: RunBatch) -> None:
        subject = self.lane.subject(batch.owner, batch.run_id)
        jetstream = client.jetstream(timeout=_ACK_SECONDS)
        for message in wire.encode(batch, client.max_payload):
            await jetstream.publish(subject, message, stream=self.lane.stream)
