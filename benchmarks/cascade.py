"""From issuing a root's cancel until every descendant's stream holds it."""

import itertools
import queue
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

from benchmarks.harness import PATIENCE_SECONDS, Bench, Figure, spread
from roundabout._transport.channel import open_channel
from roundabout.v1 import event_pb2, record_pb2, service_pb2, service_pb2_grpc

# Three levels below the root: 1,000 descendants.
_LEVELS = (10, 90, 900)
_STREAMS = 8
_ROOT = "root"


def measure(bench: Bench) -> Iterator[Figure]:
    delays: list[float] = []
    with bench.sidecar() as sidecar:
        until = time.monotonic() + bench.seconds
        while not delays or time.monotonic() < until:
            delays.append(_cancel_tree(sidecar.address, sidecar.stub, f"tree-{len(delays)}"))
    name = f"Cancel to {sum(_LEVELS):,} below, worst"
    yield Figure(name, max(delays), "ms", under=250, note=f"{spread(delays)}, {_STREAMS} streams")


def _cancel_tree(address: str, stub: service_pb2_grpc.EventServiceStub, run_id: str) -> float:
    starts = list(_starts(run_id))
    with ThreadPoolExecutor(_STREAMS) as threads, ExitStack() as connections:
        streams = [_Stream(connections, address, starts[n::_STREAMS]) for n in range(_STREAMS)]
        waits = [threads.submit(stream.await_cancels) for stream in streams]
        target = record_pb2.WorkerRef(run_id=run_id, worker_id=_ROOT)
        began = time.perf_counter()
        stub.Command(service_pb2.CommandRequest(target=target, cancel=record_pb2.Cancel()))
        delay = max(wait.result(PATIENCE_SECONDS) for wait in waits) - began
        for stream in streams:
            stream.confirm()
    return delay * 1e3


def _starts(run_id: str) -> Iterator[event_pb2.Event]:
    parents = [""]
    for level in ([_ROOT], *([f"w{size}-{n}" for n in range(size)] for size in _LEVELS)):
        for worker_id, parent_id in zip(level, itertools.cycle(parents)):
            event = event_pb2.Event(run_id=run_id, worker_id=worker_id, attempt="a", seq=1)
            event.progress.started.parent_id = parent_id
            yield event
        parents = level


class _Stream:
    """A connection of its own, whose workers have all been receipted."""

    def __init__(self, connections: ExitStack, address: str, starts: list[event_pb2.Event]) -> None:
        self._starts = starts
        self._frames: queue.SimpleQueue[service_pb2.WorkRequest | None] = queue.SimpleQueue()
        self._frames.put(service_pb2.WorkRequest(resume=service_pb2.Resume(), events=starts))
        connections.callback(self._frames.put, None)
        stub = service_pb2_grpc.EventServiceStub(connections.enter_context(open_channel(address)))
        self._responses = stub.Work(iter(self._frames.get, None))
        self._await_receipts()

    def await_cancels(self) -> float:
        waiting = {event.worker_id for event in self._starts}
        while waiting:
            commands = next(self._responses).commands
            waiting -= {each.worker.worker_id for each in commands if each.HasField("cancel")}
        return time.perf_counter()

    def confirm(self) -> None:
        frame = service_pb2.WorkRequest()
        for start in self._starts:
            event = frame.events.add(run_id=start.run_id, worker_id=start.worker_id, attempt="a")
            event.failed.cancelled = True
        self._frames.put(frame)
        self._await_receipts()

    def _await_receipts(self) -> None:
        [batch] = next(frame.receipts for frame in self._responses if frame.receipts)
        for receipt in batch.receipts:
            if receipt.status != service_pb2.RECEIPT_STATUS_STORED:
                raise RuntimeError(f"an event was not stored: {receipt}")
