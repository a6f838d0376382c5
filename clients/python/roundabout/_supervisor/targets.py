"""How a supervisor names a worker."""

from typing import Protocol, TypeAlias

from roundabout._context import current_worker
from roundabout.v1.record_pb2 import Record, WorkerRef


class Named(Protocol):
    """A Worker, a Child, a Report or an Outcome."""

    @property
    def owner(self) -> str: ...
    @property
    def run_id(self) -> str: ...
    @property
    def worker_id(self) -> str: ...


Target: TypeAlias = str | Named


def is_target(value: object) -> bool:
    return isinstance(value, str) or hasattr(value, "worker_id")


def to_ref(target: Target | Record, owner: str | None = None) -> WorkerRef:
    """Checks only the form. The sidecar validates the ids."""
    if not is_target(target):
        raise ValueError(f'a target is "RUN/WORKER", an id, a Child or a Worker, not {target!r}')
    if not isinstance(target, str):
        return WorkerRef(owner=target.owner, run_id=target.run_id, worker_id=target.worker_id)
    run_id, slash, worker_id = target.rpartition("/")
    if not worker_id or (slash and not run_id):
        raise ValueError(f'a target is "RUN/WORKER" or a worker\'s id, not {target!r}')
    return WorkerRef(owner=owner or "", run_id=run_id, worker_id=worker_id)


def matches(pattern: WorkerRef, ref: WorkerRef) -> bool:
    return (
        pattern.worker_id == ref.worker_id
        and pattern.run_id in ("", ref.run_id)
        and pattern.owner in ("", ref.owner)
    )


def is_current_worker(ref: WorkerRef) -> bool:
    me = current_worker()
    return me is not None and matches(ref, to_ref(me))


def label(worker: Named) -> str:
    return f"{worker.run_id}/{worker.worker_id}".lstrip("/")
