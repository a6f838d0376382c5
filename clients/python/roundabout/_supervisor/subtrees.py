"""Keeps track of the problems of the workers that a wait is on, and of their descendants."""

from collections.abc import Iterable, Iterator

from roundabout._supervisor.problems import (
    Problem,
    alert_problem,
    problem_id,
    problems_of,
    was_ended_by_sidecar,
)
from roundabout._supervisor.targets import to_ref
from roundabout.v1 import record_pb2, state_pb2
from roundabout.v1.record_pb2 import WorkerRef

_Key = tuple[str, str, str]

ALERTS = ("alert", "alert_escalated")
_STATUSES = ("command_overdue", "command_unable")
RECORD_TYPES = (*ALERTS, *_STATUSES, "command")


class Subtrees:
    """Records only say where to look. What stands is always read from a worker's report."""

    def __init__(self) -> None:
        self._parents: dict[_Key, str] = {}
        self._standing: dict[_Key, tuple[Problem, ...]] = {}
        # The alerts of workers that ended before they could be looked at.
        self._fatal: dict[_Key, Problem] = {}
        self._ended_by_sidecar: dict[_Key, str] = {}
        # Each has the last alert that was recorded for it since its report, if any.
        self._changed: dict[_Key, Problem | None] = {}
        # An interrupted call may be left running at any later time.
        self._interrupted: set[_Key] = set()
        self._by_top: dict[_Key, list[Problem]] | None = None

    def take_report(self, worker: state_pb2.Worker) -> None:
        key, self._by_top = _key(worker.ref), None
        self._parents[key] = worker.parent_id
        alert = self._changed.pop(key, None)
        self._standing.pop(key, None)
        if found := problems_of(worker):
            self._standing[key] = found
        if was_ended_by_sidecar(worker):
            self._ended_by_sidecar[key] = problem_id(worker.ref, "ended", worker.ended_at_us)
            if alert and alert.trouble:
                self._fatal[key] = alert
        else:
            self._ended_by_sidecar.pop(key, None)
            self._fatal.pop(key, None)

    def take_record(self, record: record_pb2.Record) -> None:
        key, command = _key(record), record.command.WhichOneof("kind")
        if record.type in ALERTS:
            self._changed[key] = alert_problem(to_ref(record), record.alert)
        elif record.type in (*_STATUSES, "worker_failed") or command == "pause":
            self._changed.setdefault(key, None)
        elif command == "interrupt":
            self._interrupted.add(key)
        line = record.worker_id, *record.ancestors
        for worker_id, parent_id in zip(line, record.ancestors, strict=False):
            self._parents[record.owner, record.run_id, worker_id] = parent_id

    def changed(self) -> list[WorkerRef]:
        return _refs(self._changed)

    def doubtful(self) -> list[WorkerRef]:
        """Those that may have gained or lost a problem since their reports."""
        return _refs({*self._standing, *self._changed, *self._interrupted})

    def forget(self, ref: WorkerRef) -> None:
        """For a worker that the sidecar no longer has."""
        self._standing.pop(_key(ref), None)
        self._changed.pop(_key(ref), None)
        self._by_top = None

    def ending_id(self, ref: WorkerRef) -> str | None:
        """Stands for the worker's ending as a problem's id does, if the sidecar ended it."""
        return self._ended_by_sidecar.get(_key(ref))

    def problems(self, top: WorkerRef) -> tuple[Problem, ...]:
        """Of a worker and its descendants, trouble first."""
        if self._by_top is None:
            self._by_top = {}
            for key, problem in self._placed():
                self._by_top.setdefault(key, []).append(problem)
        return tuple(sorted(self._by_top.get(_key(top), ()), key=lambda each: not each.trouble))

    def _placed(self) -> Iterator[tuple[_Key, Problem]]:
        """Each problem, with each worker in whose outcome it belongs."""
        for key, standing in self._standing.items():
            above = list(self._ancestors(key))
            # A pause is listed once, for the highest worker that it holds.
            held = above and any(p.kind == "paused" for p in self._standing.get(above[0], ()))
            for problem in standing:
                tops = [key] if held and problem.kind == "paused" else [key, *above]
                yield from ((top, problem) for top in tops)
        for key, alert in self._fatal.items():
            # The worker's own outcome says why it ended.
            yield from ((top, alert) for top in self._ancestors(key))

    def _ancestors(self, key: _Key) -> Iterator[_Key]:
        while parent_id := self._parents.get(key):
            key = *key[:2], parent_id
            yield key


def _key(named: WorkerRef | record_pb2.Record) -> _Key:
    return named.owner, named.run_id, named.worker_id


def _refs(keys: Iterable[_Key]) -> list[WorkerRef]:
    return [WorkerRef(owner=owner, run_id=run, worker_id=worker) for owner, run, worker in keys]
