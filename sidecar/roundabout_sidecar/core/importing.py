"""Records from an export. They are projected like any others, and trigger nothing."""

from roundabout.v1 import record_pb2
from roundabout.v1.service_pb2 import Receipt
from roundabout_sidecar.core import events, projector
from roundabout_sidecar.core.projector.runs import described
from roundabout_sidecar.core.recording import store_remote
from roundabout_sidecar.core.tree import Worker, parent_refusal
from roundabout_sidecar.core.world import World
from roundabout_sidecar.errors import INVALID, Refused
from roundabout_sidecar.records import types


def origins_named_by(record: record_pb2.Record) -> list[tuple[str, int]]:
    return [(record.origin_log, at) for at in (record.origin_position, record.origin_cause) if at]


def relative_of(record: record_pb2.Record) -> str:
    progress = record.event.progress
    return progress.started.parent_id or progress.spawned.child_id


def document_of(record: record_pb2.Record) -> str:
    return record.revision.document or record.event.progress.document_proposal.document


def import_record(world: World, record: record_pb2.Record) -> Receipt:
    """Raises Refused."""
    if (record.origin_log, record.origin_position) in world.origins:
        return Receipt(status=events.DUPLICATE)
    run = world.run(record.owner, record.run_id)
    worker = _not_local(world, record, record.worker_id)
    relative = _not_local(world, record, relative_of(record))
    if worker and relative:
        child, parent = (relative, worker) if record.type == types.SPAWNED else (worker, relative)
        if refusal := parent_refusal(child, parent, "ancestors"):
            raise refusal
    if record.HasField("run"):
        described(run.state, record.run)

    entry = store_remote(world, run, worker, record)
    if worker and record.ending.corrects:
        entry.record.ending.corrects = worker.state.inferred_ending
    projector.apply(world, entry)
    return Receipt(status=events.STORED, position=entry.position)


def _not_local(world: World, record: record_pb2.Record, worker_id: str) -> Worker | None:
    if not worker_id:
        return None
    worker = world.worker((record.owner, record.run_id, worker_id))
    if worker.state.known and not worker.state.remote:
        raise Refused(INVALID, f"this sidecar has a worker {worker} of its own", "worker_id")
    return worker
