"""From a call into the SDK until a monitor holds the record, at a steady 1,000 events a second."""

import time
from collections.abc import Iterator, Sequence

import roundabout
from benchmarks.harness import Bench, Figure, monitoring, percentile, spread
from benchmarks.workload import EVENT_BYTES, Workload
from roundabout.v1 import event_pb2, record_pb2
from tests.support.process import eventually

_RATE = 1_000
_ENVELOPE_BYTES = 70


def measure(bench: Bench) -> Iterator[Figure]:
    workload = Workload(seed=0)
    count = max(2, round(bench.seconds * _RATE))
    texts = [workload.text(EVENT_BYTES - _ENVELOPE_BYTES) for _ in range(count)]
    emitted: list[float] = []
    arrived: list[float] = []
    connected = False

    def see(records: Sequence[record_pb2.Record]) -> bool:
        nonlocal connected
        now = time.perf_counter()
        types = [record.type for record in records]
        connected |= "worker_started" in types
        arrived.extend([now] * types.count("worker_note"))
        return "worker_complete" in types

    with (
        bench.sidecar() as sidecar,
        monitoring(sidecar.address, see, event_pb2.VERBOSITY_FULL),
        roundabout.worker("Report at a steady rate") as worker,
    ):
        eventually(lambda: connected)
        began = time.perf_counter()
        for number, text in enumerate(texts):
            time.sleep(max(0, began + number / _RATE - time.perf_counter()))
            emitted.append(time.perf_counter())
            worker.progress(text)
        worker.result("done")

    delays = [(end - start) * 1e3 for start, end in zip(emitted, arrived, strict=True)]
    note = f"{spread(delays)} at {(count - 1) / (emitted[-1] - began):,.0f} a second"
    yield Figure("Emit to monitor, p99", percentile(delays, 99), "ms", under=15, note=note)
