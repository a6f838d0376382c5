"""Reads one subject of a stream, in order, into the engine."""

import contextlib
import logging
import time

import nats.errors
from google.protobuf.message import DecodeError
from nats.aio.client import Client
from nats.aio.msg import Msg
from nats.js import JetStreamContext
from nats.js.api import AckPolicy, ConsumerConfig, DeliverPolicy

from roundabout_sidecar.engine.replication import Replication, RunBatch
from roundabout_sidecar.fleet import wire

log = logging.getLogger(__name__)

_WAIT_SECONDS = 3
_CONSUMER_EXPIRY_SECONDS = 30
_MESSAGES_AT_ONCE = 16
# A backlog of control is applied in one step, so that a revoked cancel never reaches its worker.
_BACKLOG_BYTES = 1 << 20
_SAVE_SECONDS = 1.0


class OutOfStep(Exception):
    """A delivery went missing."""


class Follower:
    """Uses an ephemeral consumer and tracks the position itself. The engine drops duplicates."""

    def __init__(
        self,
        client: Client,
        replication: Replication,
        lane: wire.Lane,
        subject: str,
        *,
        durable: bool,
    ) -> None:
        self._jetstream = client.jetstream(timeout=_WAIT_SECONDS)
        self._replication = replication
        self._lane = lane
        self._subject = subject
        self._meta_name = f"followed_{subject}" if durable else ""
        self._reached = 0
        self._saved_at = 0.0

    async def run(self) -> None:
        """Raises when the consumer is gone or out of step. The next run resumes."""
        stream = self._lane.stream
        if self._meta_name and not self._reached:
            self._reached = await self._replication.meta_value(self._meta_name)
        if (
            self._reached
            and self._reached > (await self._jetstream.stream_info(stream)).state.last_seq
        ):
            # The stream was recreated.
            self._reached = 0
        config = ConsumerConfig(
            filter_subject=self._subject,
            deliver_policy=DeliverPolicy.BY_START_SEQUENCE,
            opt_start_seq=self._reached + 1,
            ack_policy=AckPolicy.NONE,
            inactive_threshold=_CONSUMER_EXPIRY_SECONDS,
            mem_storage=True,
            num_replicas=1,
        )
        name = (await self._jetstream.add_consumer(stream, config)).name
        subscription = await self._jetstream.pull_subscribe_bind(name, stream)
        try:
            await self._consume(subscription)
        finally:
            with contextlib.suppress(nats.errors.Error):
                await subscription.unsubscribe()

    async def _consume(self, subscription: JetStreamContext.PullSubscription) -> None:
        delivered = pending = 0
        backlog: list[Msg] = []
        # The backlog ends at what was pending at first, or a busy run would delay its own cancel.
        goal = 0
        while True:
            try:
                # A fetch for more than is pending would wait for the rest.
                batch = min(max(pending, 1), _MESSAGES_AT_ONCE)
                messages = await subscription.fetch(batch, timeout=_WAIT_SECONDS)
            except TimeoutError:
                pending = 0
                info = await subscription.consumer_info()
                sent = info.delivered.consumer_seq if info.delivered else 0
                if sent > delivered + subscription.pending_msgs:
                    raise OutOfStep from None
                messages = []
            for delivered, message in enumerate(messages, delivered + 1):  # noqa: B020
                if message.metadata.sequence.consumer != delivered:
                    raise OutOfStep
                pending = message.metadata.num_pending
            if not backlog:
                goal = delivered + pending
            backlog += messages
            has_room = sum(len(message.data) for message in backlog) < _BACKLOG_BYTES
            if backlog and not (self._lane.control and pending and delivered < goal and has_room):
                await self._take(backlog)
                backlog = []

    async def _take(self, messages: list[Msg]) -> None:
        if batches := [p for p in map(_decoded, messages) if p and self._should_apply(p)]:
            await self._replication.take(batches, urgent=self._lane.control)
        self._reached = messages[-1].metadata.sequence.stream
        if self._meta_name and time.monotonic() - self._saved_at > _SAVE_SECONDS:
            self._saved_at = time.monotonic()
            await self._replication.set_meta(self._meta_name, self._reached)

    def _should_apply(self, batch: RunBatch) -> bool:
        # A console gets every record of its own owners on the log lane.
        elsewhere = self._lane.control and batch.owner in self._replication.console_owners
        return batch.origin != self._replication.log_id and not elsewhere


def _decoded(message: Msg) -> RunBatch | None:
    try:
        return wire.decode(message.data)
    except (ValueError, DecodeError):
        log.error("fleet_message_skipped", extra={"subject": message.subject})
        return None
