"""From starting the process until /readyz says yes, on an empty log and on a long one."""

import math
import statistics
import time
from collections.abc import Iterator

from benchmarks.harness import Bench, Figure, median_of
from benchmarks.stores import check_holds, large_store


def measure(bench: Bench) -> Iterator[Figure]:
    starts = range(math.ceil(bench.seconds / 2))
    times = []
    for _ in starts:
        began = time.perf_counter()
        with bench.sidecar():
            times.append(time.perf_counter() - began)
    yield Figure(
        "Time to ready, empty", statistics.median(times), "s", under=1, note=median_of(times)
    )

    store = large_store(bench)
    times = []
    with bench.sidecar(store=store.folder) as sidecar:
        for _ in starts:
            sidecar.kill()
            began = time.perf_counter()
            sidecar.start()
            times.append(time.perf_counter() - began)
        check_holds(sidecar, store)
    name = f"Time to ready, {store.events:,} events stored"
    note = f"{median_of(times)}; after a kill, with the files in the system's cache"
    yield Figure(name, statistics.median(times), "s", under=1, note=note)
