"""Streams, subjects and messages. Nodes of different releases share these, so they only grow."""

from collections.abc import Iterator
from typing import NamedTuple

import msgspec

from roundabout.v1.record_pb2 import Record
from roundabout_sidecar.engine.replication import RunBatch
from roundabout_sidecar.records.cost import Totals
from roundabout_sidecar.records.previews import abridge


class Lane(NamedTuple):
    name: str
    stream: str
    control: bool

    @property
    def cursor_name(self) -> str:
        return f"forwarded_{self.name}"

    def subject(self, owner: str, run_id: str) -> str:
        # A dot separates a subject's tokens, and no id holds a tilde.
        return f"roundabout.{self.name}.{owner.replace('.', '~')}.{run_id.replace('.', '~')}"


# Control records use both lanes: one never waits behind detail, and the other has all in order.
CONTROL = Lane("control", "ROUNDABOUT_CONTROL", control=True)
LOG = Lane("log", "ROUNDABOUT_LOG", control=False)
LANES = (CONTROL, LOG)

# Room for the envelope, and for the framing of each item in it.
_ENVELOPE_BYTES = 4096
_TOTALS_PER_MESSAGE = 1000


class _Message(msgspec.Struct, omit_defaults=True):
    origin: str
    owner: str
    run_id: str
    records: list[bytes] = []
    totals: dict[str, Totals] = {}


def lease_subject(log_id: str) -> str:
    return f"roundabout.lease.{log_id}"


def probe(log_id: str) -> tuple[str, bytes]:
    """A control subject, and a message for it that says nothing."""
    return CONTROL.subject("_", "_"), msgspec.msgpack.encode(_Message(log_id, "_", "_"))


def encode(batch: RunBatch, max_bytes: int) -> Iterator[bytes]:
    """One message or more, to be published in order."""
    head = batch.origin, batch.owner, batch.run_id
    totals = list(batch.totals.items())
    while len(totals) > _TOTALS_PER_MESSAGE:
        yield msgspec.msgpack.encode(_Message(*head, totals=dict(totals[-_TOTALS_PER_MESSAGE:])))
        del totals[-_TOTALS_PER_MESSAGE:]
    message, room = _Message(*head, totals=dict(totals)), max_bytes - _ENVELOPE_BYTES
    size = len(msgspec.msgpack.encode(message)) if totals else 0
    for record in batch.records:
        body = _fitted(record, room)
        if size + len(body) > room and (message.records or message.totals):
            yield msgspec.msgpack.encode(message)
            message, size = _Message(*head), 0
        message.records.append(body)
        size += len(body) + 8
    yield msgspec.msgpack.encode(message)


def _fitted(record: Record, room: int) -> bytes:
    """Only a server with less than the default max_payload makes this cut anything."""
    body = record.SerializeToString()
    if len(body) > room:
        body = abridge(record).SerializeToString()
    if len(body) > room:
        record.ClearField(record.WhichOneof("body") or "preview")
        record.cuts.add(field="body", size_bytes=len(body))
        body = record.SerializeToString()
    return body


def decode(data: bytes) -> RunBatch:
    message = msgspec.msgpack.decode(data, type=_Message)
    records = list(map(Record.FromString, message.records))
    return RunBatch(message.origin, message.owner, message.run_id, records, message.totals)
