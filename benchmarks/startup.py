"""From starting the process on an empty data folder until /readyz says yes."""

import math
import statistics
import time
from collections.abc import Iterator

from benchmarks.harness import Bench, Figure


def measure(bench: Bench) -> Iterator[Figure]:
    times = []
    for _ in range(math.ceil(bench.seconds / 2)):
        began = time.perf_counter()
        with bench.sidecar():
            times.append(time.perf_counter() - began)
    note = f"median of {len(times)}, worst {max(times):.2f}"
    yield Figure("Time to ready", statistics.median(times), "s", under=1, note=note)
