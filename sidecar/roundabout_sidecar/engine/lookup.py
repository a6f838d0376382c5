"""Resolves a partial reference to exactly one worker, run or request."""

from roundabout.v1 import record_pb2
from roundabout_sidecar.core.projector.requests import request_key
from roundabout_sidecar.core.state import RunState, WorkerState
from roundabout_sidecar.core.tree import Identity, identity_of
from roundabout_sidecar.errors import AMBIGUOUS, INVALID, NOT_FOUND, Refused
from roundabout_sidecar.intake.ids import check_id
from roundabout_sidecar.store import projections
from roundabout_sidecar.store.pool import Connection

_CANDIDATES_SHOWN = 5


def check_pattern(pattern: Identity) -> None:
    for value, field in zip(pattern, ("owner", "run_id", "worker_id"), strict=True):
        if value:
            check_id(value, field)


async def maybe_worker(db: Connection, pattern: Identity) -> WorkerState | None:
    check_pattern(pattern)
    if not pattern[2]:
        raise Refused(INVALID, "name a worker", "worker_id")
    found = await projections.find_workers(db, pattern, _CANDIDATES_SHOWN + 1)
    _refuse_several(f"the id {pattern[2]}", found)
    return found[0] if found else None


async def worker(db: Connection, ref: record_pb2.WorkerRef) -> WorkerState:
    if found := await maybe_worker(db, identity_of(ref)):
        return found
    where = f" in run {ref.run_id}" if ref.run_id else ""
    raise Refused(NOT_FOUND, f"there is no worker {ref.worker_id}{where}")


async def run(db: Connection, owner: str, run_id: str) -> RunState:
    check_id(run_id, "run_id")
    found = await projections.find_runs(db, owner, run_id)
    if not found:
        raise Refused(NOT_FOUND, f"there is no run {run_id}")
    if len(found) > 1:
        owners = ", ".join(each.owner for each in found[:_CANDIDATES_SHOWN])
        raise Refused(AMBIGUOUS, f"several owners have a run {run_id} ({owners}); name the owner")
    return found[0]


async def requester(db: Connection, request_id: str, ref: record_pb2.WorkerRef) -> WorkerState:
    check_id(request_id, "answer.request_id")
    found = [
        state
        for state in await projections.workers_with_key(db, request_key(request_id))
        if ref.owner in ("", state.owner)
        and ref.run_id in ("", state.run_id)
        and ref.worker_id in ("", state.id)
    ]
    found = [state for state in found if request_id in state.requests] or found[-1:]
    if not found:
        raise Refused(NOT_FOUND, f"there is no request {request_id}")
    _refuse_several(f"the request id {request_id}", found)
    return found[0]


def _refuse_several(what: str, found: list[WorkerState]) -> None:
    if len(found) > 1:
        by_owner = len({state.owner for state in found}) > 1
        names = [
            f"{state.run_id}/{state.id}" + (f" (owner {state.owner})" if by_owner else "")
            for state in found[:_CANDIDATES_SHOWN]
        ]
        more = ", …" if len(found) > _CANDIDATES_SHOWN else ""
        raise Refused(AMBIGUOUS, f"{what} is ambiguous: {', '.join(names)}{more}")
