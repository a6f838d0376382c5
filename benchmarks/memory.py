"""Resident memory of a sidecar that is ready and has nothing to do."""

import subprocess
import time
from collections.abc import Iterator

from benchmarks.harness import Bench, Figure


def measure(bench: Bench) -> Iterator[Figure]:
    with bench.sidecar() as sidecar:
        sidecar.get("/metrics")
        time.sleep(min(bench.seconds, 3))
        kibibytes = int(subprocess.check_output(["ps", "-o", "rss=", str(sidecar.process.pid)]))
    yield Figure("Idle memory", kibibytes * 1024 / 1e6, "MB", under=60, note="resident")
