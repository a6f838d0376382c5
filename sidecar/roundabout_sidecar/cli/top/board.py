"""The live workers that `top` shows, kept current by one Monitor stream."""

import queue
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import grpc

from roundabout.v1 import event_pb2, service_pb2
from roundabout.v1.service_pb2 import MonitorResponse
from roundabout.v1.service_pb2_grpc import EventServiceStub
from roundabout.v1.state_pb2 import Report, Worker
from roundabout_sidecar.cli import format
from roundabout_sidecar.cli.monitor import Outage, follow

_CHECK_IN_MS = 500
# How long an ended worker stays on screen.
_KEEP_ENDED_SECONDS = 5

_Key = tuple[str, str, str]
_Update = MonitorResponse | Outage | grpc.RpcError


def _key(worker: Worker) -> _Key:
    return worker.ref.owner, worker.ref.run_id, worker.ref.worker_id


def needs_attention(worker: Worker) -> bool:
    return not worker.ended_at_us and bool(worker.alerts or worker.open_requests)


class Board:
    """`listen` runs on its own thread. Only the drawing thread calls the other methods."""

    def __init__(self) -> None:
        self.tree: list[tuple[str, Worker]] = []
        self.lost_at: float | None = None
        self.ready = False
        self._workers: dict[_Key, Worker] = {}
        self._updated_at: dict[_Key, float] = {}
        self._ended: set[_Key] = set()
        self._picture: list[Report] = []
        # Bounded, so that a terminal that stops taking output slows the stream down.
        self._inbox: queue.Queue[tuple[float, _Update]] = queue.Queue(256)

    def listen(
        self, sidecar: EventServiceStub, scope: service_pb2.Scope, stop: threading.Event
    ) -> None:
        # Check-ins carry each worker that has changed, so their cost is the same at any event rate.
        subscription = service_pb2.Subscribe(
            scope=scope, filter=event_pb2.Filter(exclude_types=["*"]), check_in_ms=_CHECK_IN_MS
        )
        try:
            for update in follow(sidecar, subscription, resume=False, stop=stop):
                self._inbox.put((time.monotonic(), update))
        except grpc.RpcError as error:
            self._inbox.put((time.monotonic(), error))

    def catch_up(self) -> None:
        changed = False
        for _ in range(self._inbox.qsize()):
            at, update = self._inbox.get()
            if isinstance(update, MonitorResponse):
                changed |= self._apply(update, at)
            elif isinstance(update, Outage):
                self.lost_at = self.lost_at or at
                self._picture.clear()
            else:
                raise update
        cutoff = time.monotonic() - _KEEP_ENDED_SECONDS
        for key in [key for key in self._ended if self._updated_at[key] < cutoff]:
            self._ended.remove(key)
            del self._workers[key], self._updated_at[key]
            changed = True
        if changed:
            workers = list(self._workers.values())
            urgent_runs = {_key(worker)[:2] for worker in workers if needs_attention(worker)}
            workers.sort(key=lambda worker: _key(worker)[:2] not in urgent_runs)
            self.tree = list(format.tree(workers))

    def as_of_now(self, worker: Worker) -> Worker:
        """A copy with its durations advanced to now, or to the start of an outage."""
        if worker.ended_at_us:
            return worker
        passed = round(((self.lost_at or time.monotonic()) - self._updated_at[_key(worker)]) * 1e6)
        current = _copy(worker)
        current.elapsed_us += passed if worker.started_at_us else 0
        for call in current.open_calls:
            call.age_us += passed
        return current

    def _apply(self, frame: MonitorResponse, at: float) -> bool:
        self._picture += frame.picture.reports
        reports: Sequence[Report] = frame.check_in.reports
        if frame.picture.complete:
            reports = [report for report in self._picture if not report.worker.ended_at_us]
            self._workers, self._updated_at, self._ended, self._picture = {}, {}, set(), []
            self.ready, self.lost_at = True, None
        for report in reports:
            self._store(report.worker, at)
        return bool(reports) or frame.picture.complete

    def _store(self, worker: Worker, at: float) -> None:
        key = _key(worker)
        # A part of a frame would keep the whole frame in memory.
        self._workers[key], self._updated_at[key] = _copy(worker), at
        if worker.ended_at_us:
            self._ended.add(key)
        else:
            self._ended.discard(key)


@contextmanager
def following(sidecar: EventServiceStub, scope: service_pb2.Scope) -> Iterator[Board]:
    board, stop = Board(), threading.Event()
    threading.Thread(target=board.listen, args=(sidecar, scope, stop), daemon=True).start()
    try:
        yield board
    finally:
        stop.set()


def _copy(worker: Worker) -> Worker:
    copy = Worker()
    copy.CopyFrom(worker)
    return copy
