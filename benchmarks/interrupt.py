"""From issuing an interrupt until the SDK's call raises, beside a steady 1,000 events a second.

The same process emits those events, so they share the stream and the GIL with the interrupt.
"""

import asyncio
import queue
import socket
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor

import roundabout
from benchmarks.harness import PATIENCE_SECONDS, Bench, Figure, percentile, spread
from benchmarks.workload import EVENT_BYTES, Workload
from roundabout.v1 import record_pb2, service_pb2
from tests.support.process import SidecarProcess

_RATE = 1_000
_ENVELOPE_BYTES = 70
_CALLS_A_SECOND_ASKED = 30
_RUN = "to-interrupt"


@roundabout.tool
def read(silent: socket.socket, opened: Callable[[], None]) -> None:
    opened()
    silent.recv(1)


@roundabout.tool
async def wait(opened: Callable[[], None]) -> None:
    opened()
    await asyncio.Event().wait()


def _sync_call(opened: Callable[[], None]) -> float:
    ours, theirs = socket.socketpair()
    with ours, theirs:
        try:
            read(ours, opened)
        except roundabout.Interrupted:
            return time.perf_counter()
    raise RuntimeError("the call was not interrupted")


async def _async_call(opened: Callable[[], None]) -> float:
    try:
        await wait(opened)
    except roundabout.Interrupted:
        return time.perf_counter()
    raise RuntimeError("the call was not interrupted")


def measure(bench: Bench) -> Iterator[Figure]:
    calls = max(2, round(bench.seconds * _CALLS_A_SECOND_ASKED))
    workload = Workload(seed=0)
    texts = [workload.text(EVENT_BYTES - _ENVELOPE_BYTES) for _ in range(_RATE)]
    kinds = {"a sync": _sync_call, "an async": lambda opened: asyncio.run(_async_call(opened))}
    with bench.sidecar() as sidecar, ThreadPoolExecutor(1) as thread:
        for kind, call in kinds.items():
            done = threading.Event()
            rate = thread.submit(_emit, texts, done)
            try:
                delays = [_delay(sidecar, call) for _ in range(calls)]
            finally:
                done.set()
            note = f"{spread(delays)} beside {rate.result():,.0f} events a second"
            name = f"Interrupt to {kind} call, p99"
            yield Figure(name, percentile(delays, 99), "ms", under=50, note=note)


def _delay(sidecar: SidecarProcess, call: Callable[[Callable[[], None]], float]) -> float:
    """In milliseconds. Each call has a worker of its own, since repeats would be a loop."""
    opened: queue.SimpleQueue[None] = queue.SimpleQueue()

    def interrupt(worker: roundabout.Worker) -> float:
        opened.get(timeout=PATIENCE_SECONDS)
        # Its receipt follows that of the call's start.
        worker.progress().wait(PATIENCE_SECONDS)
        request = service_pb2.CommandRequest(
            target=record_pb2.WorkerRef(run_id=_RUN, worker_id=worker.worker_id),
            actor="bench",
            interrupt=record_pb2.Interrupt(),
        )
        began = time.perf_counter()
        sidecar.stub.Command(request)
        return began

    with ThreadPoolExecutor(1) as thread, roundabout.worker("Hang", run_id=_RUN) as worker:
        began = thread.submit(interrupt, worker)
        return (call(lambda: opened.put(None)) - began.result()) * 1e3


def _emit(texts: Sequence[str], done: threading.Event) -> float:
    """Returns the rate that it kept."""
    with roundabout.worker("Report at a steady rate") as worker:
        began, count = time.perf_counter(), 0
        while not done.wait(max(0, began + count / _RATE - time.perf_counter())):
            worker.progress(texts[count % len(texts)])
            count += 1
        return count / (time.perf_counter() - began)
