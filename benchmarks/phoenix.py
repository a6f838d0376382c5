"""Tool calls a second until they can be queried, beside Arize Phoenix on SQLite."""

import statistics
from collections.abc import Iterator

from benchmarks.harness import Bench, Figure, Row, ratio
from benchmarks.load import Load
from benchmarks.loads import on_both
from benchmarks.peers import PHOENIX, calls_of, drive, own_network, rate
from benchmarks.throughput import ingest

# Enough that the sidecar's round also outlasts its warm-up.
_EVENTS_A_SECOND_ASKED = 1_200
_DIFFERENCE = (
    "  Phoenix stores a span a call, where the sidecar stores two events and each worker's own. It"
    " never syncs (synchronous=OFF), redacts nothing, and has several indexes to the log's one."
)


def measure(bench: Bench) -> Iterator[Row]:
    isolated = own_network("Phoenix")
    python = PHOENIX.install(bench)

    def rows(load: Load) -> Iterator[Row]:
        # Phoenix is too slow to run more than once, so the sidecar runs before and after it.
        ours = [ingest(bench, load) for _ in range(bench.rounds)]
        with bench.scratch() as folder:
            found = drive([*isolated, python], "phoenix", calls=calls_of(load), folder=str(folder))
        ours += [ingest(bench, load) for _ in range(bench.rounds - 1)]
        yield ratio(
            f"Against Phoenix, {load.name}",
            f"calls/s over {load.calls:,} calls",
            [statistics.median(load.calls / each.until_stored for each in ours)],
            [rate(load.calls, found["seconds"], found["read"])],
            at_least=50,
        )
        note = f"{found['loaded']:.0f} after the load; ready in {found['start']:.1f} s when empty"
        yield Figure("  Phoenix's memory, idle", found["idle"], "MB", note=note)

    yield from on_both(bench, _EVENTS_A_SECOND_ASKED, rows)
    yield _DIFFERENCE
