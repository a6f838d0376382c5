"""Opening, describing, closing and abandoning runs."""

import msgspec

from roundabout.v1 import record_pb2, service_pb2
from roundabout_sidecar.core.bounds import MACHINE_READ_BYTES, MAX_LABELS
from roundabout_sidecar.core.lifecycle import endings
from roundabout_sidecar.core.state import RunState
from roundabout_sidecar.core.tree import Run
from roundabout_sidecar.core.world import World
from roundabout_sidecar.errors import LIMIT, Refused

_RECORD_TYPES = {
    service_pb2.RUN_ACTION_OPEN: "run_opened",
    service_pb2.RUN_ACTION_CLOSE: "run_closed",
    service_pb2.RUN_ACTION_ABANDON: "run_abandoned",
}
_DECLARES = {"run_opened": "open", "run_closed": "closed", "run_abandoned": "abandoned"}
_members = msgspec.json.Decoder(dict[str, msgspec.Raw]).decode


def update(world: World, run: Run, action: int, change: record_pb2.RunChange, actor: str) -> None:
    """Saying again what is already so changes nothing, which makes retries safe."""
    kind = _RECORD_TYPES.get(service_pb2.RunAction.ValueType(action), "run_updated")
    if _DECLARES.get(kind) == run.state.declared:
        kind = "run_updated"
        change.ClearField("snapshot")
        change.ClearField("snapshot_error")
    after = described(run.state, change)
    if kind == "run_updated" and after == (run.state.labels, run.state.metadata):
        return
    if kind == "run_abandoned":
        for worker in list(run.workers.values()):
            if worker.state.live:
                why = change.reason or f"its run was abandoned by {actor}"
                endings.infer(world, worker, record_pb2.OUTCOME_ABANDONED, why)
    apply(world, run, world.append_to_run(run, kind, actor=actor, run=change).record)


def apply(world: World, run: Run, record: record_pb2.Record) -> None:
    state = run.state
    state.labels, state.metadata = described(state, record.run)
    if record.type != "run_updated":
        state.declared = _DECLARES.get(record.type, "")
        state.closing = record.position if state.declared in ("closed", "abandoned") else 0
    world.changes.runs[run] = None


def described(
    state: RunState, change: record_pb2.RunChange
) -> tuple[dict[str, str], dict[str, str]]:
    """The labels and metadata that the change would leave. Raises Refused if they are too much."""
    labels = state.labels | dict(change.labels)
    if len(labels) > MAX_LABELS:
        raise Refused(LIMIT, f"a run may have {MAX_LABELS} labels", "labels")
    patch = {
        key: bytes(raw).decode() for key, raw in _members(change.metadata_json or "{}").items()
    }
    metadata = {key: text for key, text in (state.metadata | patch).items() if text != "null"}
    if sum(len(part.encode()) for pair in metadata.items() for part in pair) > MACHINE_READ_BYTES:
        message = f"a run may have {MACHINE_READ_BYTES // 1024} KiB of metadata"
        raise Refused(LIMIT, message, "metadata_json")
    return labels, metadata


def metadata_json(state: RunState) -> str:
    members = {key: msgspec.Raw(text) for key, text in state.metadata.items()}
    return msgspec.json.encode(members).decode()
