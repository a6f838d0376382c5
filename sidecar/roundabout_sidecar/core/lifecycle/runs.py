"""Opening, describing, closing and abandoning runs."""

import msgspec

from roundabout.v1 import record_pb2, service_pb2
from roundabout_sidecar.core.lifecycle import endings
from roundabout_sidecar.core.projector.runs import DECLARES, described
from roundabout_sidecar.core.recording import SIDECAR, record_on_run
from roundabout_sidecar.core.state import RunState
from roundabout_sidecar.core.tree import Run
from roundabout_sidecar.core.world import World
from roundabout_sidecar.records import types

_RECORD_TYPES: dict[int, str] = {
    service_pb2.RUN_ACTION_OPEN: types.RUN_OPENED,
    service_pb2.RUN_ACTION_CLOSE: types.RUN_CLOSED,
    service_pb2.RUN_ACTION_ABANDON: types.RUN_ABANDONED,
}


def update(world: World, run: Run, action: int, change: record_pb2.RunChange, actor: str) -> None:
    """A repeated update changes nothing, which makes retries safe."""
    record_type = _RECORD_TYPES.get(action, types.RUN_UPDATED)
    if DECLARES.get(record_type) == run.state.declared:
        record_type = types.RUN_UPDATED
        change.ClearField("snapshot")
        change.ClearField("snapshot_error")
    after = described(run.state, change)
    if record_type == types.RUN_UPDATED and after == (run.state.labels, run.state.metadata):
        return
    if record_type == types.RUN_ABANDONED:
        for worker in list(run.workers.values()):
            if worker.state.live:
                why = change.reason or f"its run was abandoned by {actor}"
                endings.infer(world, worker, record_pb2.OUTCOME_ABANDONED, why)
    record_on_run(world, run, record_type, actor=actor, run=change)


def reopen(world: World, run: Run) -> None:
    """A closed run has a live worker again. From now on its status follows its workers."""
    if run.state.closing:
        record_on_run(world, run, types.RUN_REOPENED, actor=SIDECAR, run=record_pb2.RunChange())


def metadata_json(state: RunState) -> str:
    members = {key: msgspec.Raw(text) for key, text in state.metadata.items()}
    return msgspec.json.encode(members).decode()
