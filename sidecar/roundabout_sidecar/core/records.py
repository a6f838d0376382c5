"""An admitted event as a record."""

from roundabout_sidecar.core.admitted import Admitted
from roundabout_sidecar.core.changes import Entry
from roundabout_sidecar.core.tree import Worker
from roundabout_sidecar.core.world import WORKER, World


def record_event(
    world: World, worker: Worker, admitted: Admitted, kind: str, *, tool: str = "", cause: int = 0
) -> Entry:
    event = admitted.event
    entry = world.append(worker, kind, tool=tool, actor=WORKER)
    record = entry.record
    record.cause = cause
    if sent_at := event.time_us:
        record.time_us = sent_at
    kept = record.event
    kept.CopyFrom(event)
    kept.owner = kept.run_id = kept.worker_id = ""
    kept.time_us = 0
    if admitted.fingerprint:
        record.fingerprint = admitted.fingerprint
        record.fingerprint_key_id = world.key_id
    if admitted.preview:
        record.preview = admitted.preview
    if admitted.redactions:
        record.redactions.update(admitted.redactions)
    if admitted.cuts:
        record.cuts.extend(admitted.cuts)
    return entry
