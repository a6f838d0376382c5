"""An admitted event as a record."""

from roundabout.v1.record_pb2 import Record
from roundabout_sidecar.core.admitted import Admitted
from roundabout_sidecar.core.changes import Entry
from roundabout_sidecar.core.tree import Worker
from roundabout_sidecar.core.world import WORKER, World
from roundabout_sidecar.records import framing

_EVENT_FIELD = Record.EVENT_FIELD_NUMBER


def record_event(
    world: World, worker: Worker, admitted: Admitted, kind: str, tool: str = "", cause: int = 0
) -> Entry:
    """Most of these records are only ever stored and sent on, so they are made as bytes."""
    entry = world.next_entry(worker.run, worker, kind, tool)
    head, wall = Record(), world.now.wall
    head.position, head.type, head.tool = entry.position, kind, tool
    head.time_us, head.received_at_us = admitted.sent_at or wall, wall
    if cause:
        head.cause = cause
    if admitted.fingerprint:
        head.fingerprint, head.fingerprint_key_id = admitted.fingerprint, world.key_id
    if admitted.preview:
        head.preview = admitted.preview
    if admitted.redactions:
        head.redactions.update(admitted.redactions)
    if admitted.cuts:
        head.cuts.extend(admitted.cuts)

    event = entry.event = admitted.event
    event.owner = event.run_id = event.worker_id = ""
    event.time_us = 0
    said = event.SerializeToString()
    opening = framing.opening(_EVENT_FIELD, len(said))
    entry.body = b"".join(
        (worker.encoded_header or _encode_header(worker), head.SerializeToString(), opening, said)
    )

    world.touch(worker)
    if worker.ancestors:
        world.route(worker, entry, news=False)
    return entry


def _encode_header(worker: Worker) -> bytes:
    owner, run_id, worker_id = worker.identity
    worker.encoded_header = Record(
        owner=owner, run_id=run_id, worker_id=worker_id, ancestors=worker.ancestor_ids, actor=WORKER
    ).SerializeToString()
    return worker.encoded_header
