"""Publishes this node's records. The log is the outbox, so an outage loses none of them."""

import asyncio
import contextlib

from nats.aio.client import Client

from roundabout_sidecar.engine.durable_cursor import DurableCursor
from roundabout_sidecar.engine.replication import Replication, RunBatch
from roundabout_sidecar.fleet import wire

_ACK_SECONDS = 2
# Detail records are batched for this long. A control record ends the wait.
_BATCH_SECONDS = 0.25


class Forwarder:
    def __init__(self, replication: Replication, lane: wire.Lane, cursor: DurableCursor) -> None:
        self._replication = replication
        self._lane = lane
        self._cursor = cursor

    async def run(self, client: Client) -> None:
        """Raises if a message goes unacknowledged. The next run resends it."""
        replication, cursor = self._replication, self._cursor
        while True:
            await self._wait_for_records()
            head = replication.position
            while cursor.position < head:
                batches, reached = await replication.outgoing(cursor, control=self._lane.control)
                # Runs are independent. Within one, each message waits for the last one's ack.
                outcomes = await asyncio.gather(
                    *(self._publish(client, batch) for batch in batches), return_exceptions=True
                )
                for failure in filter(None, outcomes):
                    raise failure
                await cursor.advance(reached)

    async def _wait_for_records(self) -> None:
        cursor = self._cursor
        await cursor.wait()
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(_BATCH_SECONDS):
                await cursor.wait(lambda: self._replication.last_control > cursor.position)

    async def _publish(self, client: Client, batch: RunBatch) -> None:
        subject = self._lane.subject(batch.owner, batch.run_id)
        jetstream = client.jetstream(timeout=_ACK_SECONDS)
        for message in wire.encode(batch, client.max_payload):
            await jetstream.publish(subject, message, stream=self._lane.stream)
