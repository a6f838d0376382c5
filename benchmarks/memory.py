"""Memory and processor use of a sidecar and its children, with one monitor attached."""

import time
from collections.abc import Iterator
from pathlib import Path

from benchmarks.harness import Bench, Figure, Row, monitoring, skipped
from benchmarks.loads import workers_in_turn
from benchmarks.processes import family, processor_seconds, resident_megabytes
from roundabout.v1 import service_pb2, state_pb2
from tests.support.process import SidecarProcess

_WORKERS_A_SECOND_ASKED = 1_000
# A start, enough calls to fill the worker's recent activity, and one call left open.
_EVENTS_EACH = 22


def measure(bench: Bench) -> Iterator[Row]:
    yield from _idle(bench)
    yield _with_live_workers(bench, max(1, round(bench.seconds * _WORKERS_A_SECOND_ASKED)))


def _idle(bench: Bench) -> Iterator[Row]:
    with bench.sidecar() as sidecar, monitoring(sidecar.address):
        pid = sidecar.process.pid
        sidecar.get("/metrics")
        # Work right after a start does not count as idle use.
        time.sleep(bench.seconds / 5)
        if Path("/proc/self/stat").exists():
            before, began = sum(map(processor_seconds, family(pid))), time.perf_counter()
            time.sleep(bench.seconds)
            used = sum(map(processor_seconds, family(pid))) - before
            share, note = used / (time.perf_counter() - began), f"over {bench.seconds:g} s"
            yield Figure("Processor use, idle", 100 * share, "% of one", under=1, note=note)
        else:
            yield skipped("Processor use, idle", "this system has no /proc")
        megabytes = resident_megabytes(family(pid))
    yield Figure("Memory, idle", megabytes, "MB", under=60, note="resident")


def _with_live_workers(bench: Bench, workers: int) -> Figure:
    load = workers_in_turn(workers, _EVENTS_EACH)
    with bench.sidecar() as sidecar, monitoring(sidecar.address), load.sent(sidecar.address):
        pid = sidecar.process.pid
        samples = []
        # Long enough, by default, for a check-in and for the indexer to be at work.
        for _ in range(10):
            time.sleep(bench.seconds * 0.06)
            samples.append((resident_megabytes(family(pid)), resident_megabytes([pid])))
        if (running := _running(sidecar)) != workers:
            raise RuntimeError(f"{running:,} of {workers:,} workers were running")
    whole, alone = max(samples)
    note = f"highest after {_EVENTS_EACH} events each; {alone:.0f} without child processes"
    return Figure(f"Memory, {workers:,} live workers", whole, "MB", under=200, note=note)


def _running(sidecar: SidecarProcess) -> int:
    count, token = 0, ""
    while True:
        page = sidecar.stub.ListWorkers(service_pb2.ListWorkersRequest(page_token=token))
        count += sum(worker.state == state_pb2.WORKER_STATE_RUNNING for worker in page.workers)
        if not (token := page.next_page_token):
            return count
