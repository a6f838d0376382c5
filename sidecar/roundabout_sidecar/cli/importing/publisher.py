"""Sends events through Publish and records through Restore, in order and in bounded batches."""

import time
from collections import Counter
from collections.abc import Callable, Sequence

import grpc

from roundabout._transport.channel import MAX_MESSAGE_BYTES
from roundabout._transport.client import is_outage
from roundabout.v1 import service_pb2
from roundabout.v1.event_pb2 import Event
from roundabout.v1.record_pb2 import Record
from roundabout.v1.service_pb2_grpc import EventServiceStub
from roundabout_sidecar.cli.client import CALL_SECONDS
from roundabout_sidecar.errors import SetupError

_BATCH_EVENTS = 500
_BATCH_BYTES = 1 << 20
# Leaves room for the request's own framing.
_MAX_EVENT_BYTES = MAX_MESSAGE_BYTES - 16
# Retry delays while no event is accepted: about a minute in all.
_PAUSES = (0.05, 0.1, 0.2, 0.5, *[1.0] * 60)


class Publisher:
    """Calls `on_refused(origin, cause)` for each event that will never be stored."""

    def __init__(
        self,
        sidecar: EventServiceStub,
        on_refused: Callable[[str, str], None],
        sleep: Callable[[float], None] = time.sleep,
    ) -> None:
        self.outcomes: Counter[str] = Counter()
        self._sidecar = sidecar
        self._on_refused = on_refused
        self._sleep = sleep
        self._batch: list[tuple[Event | Record, str]] = []
        self._bytes = 0

    def add(self, event: Event | Record, origin: str) -> None:
        size = event.ByteSize()
        if size > _MAX_EVENT_BYTES:
            self._refuse(event, origin, f"larger than the {MAX_MESSAGE_BYTES >> 20} MiB limit")
            return
        other_kind = self._batch and type(self._batch[0][0]) is not type(event)
        if other_kind or len(self._batch) == _BATCH_EVENTS or self._bytes + size > _BATCH_BYTES:
            self.flush()
        self._batch.append((event, origin))
        self._bytes += size

    def flush(self) -> None:
        pauses = iter(_PAUSES)
        while waiting := len(self._batch):
            obstacle = self._send()
            if len(self._batch) < waiting:
                pauses = iter(_PAUSES)
            if self._batch:
                if (pause := next(pauses, None)) is None:
                    raise SetupError(f"gave up: {obstacle}. Importing again adds what is missing")
                self._sleep(pause)
        self._bytes = 0

    def _send(self) -> str:
        """Leaves in the batch what must be sent again, and returns why."""
        try:
            receipts = self._call()
        except grpc.RpcError as error:
            if not is_outage(error):
                raise
            return "the sidecar has gone away"
        for index, (receipt, (event, origin)) in enumerate(zip(receipts, self._batch, strict=True)):
            match receipt.status:
                case service_pb2.RECEIPT_STATUS_RETRY_LATER:
                    del self._batch[:index]
                    return receipt.refusal.message
                case service_pb2.RECEIPT_STATUS_STORED:
                    self.outcomes["stored"] += 1
                case service_pb2.RECEIPT_STATUS_DUPLICATE:
                    self.outcomes["duplicate"] += 1
                case service_pb2.RECEIPT_STATUS_SUPERSEDED:
                    self._refuse(event, origin, "a later version of this run has been stored")
                case _:
                    self._refuse(event, origin, receipt.refusal.message)
        self._batch.clear()
        return ""

    def _call(self) -> Sequence[service_pb2.Receipt]:
        if records := [item for item, _ in self._batch if isinstance(item, Record)]:
            restore = service_pb2.RestoreRequest(records=records)
            return self._sidecar.Restore(restore, timeout=CALL_SECONDS).receipts
        events = [item for item, _ in self._batch if isinstance(item, Event)]
        publish = service_pb2.PublishRequest(events=events)
        return self._sidecar.Publish(publish, timeout=CALL_SECONDS).receipts

    def _refuse(self, event: Event | Record, origin: str, cause: str) -> None:
        self.outcomes["rejected"] += 1
        if isinstance(event, Record):
            name = f"record {event.position}"
        else:
            name = f"event {event.seq or event.idempotency_key}"
        self._on_refused(origin, f"{name} of {event.run_id} was rejected: {cause}")
