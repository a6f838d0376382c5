"""Tool calls a second until they can be queried, beside agentfs-sdk's `tools.record`."""

from collections.abc import Iterator

from benchmarks.harness import Bench, Row, ratio
from benchmarks.load import Load
from benchmarks.loads import on_both
from benchmarks.peers import AGENTFS, calls_of, drive, rate
from benchmarks.throughput import ingest

# Enough that the sidecar's round also outlasts its warm-up.
_EVENTS_A_SECOND_ASKED = 2_000
_DIFFERENCE = (
    "  agentfs is a library with one connection: a row and a synced commit for each call, two"
    " indexes, no redaction. The sidecar takes two events a call over gRPC, and commits in groups."
)


def measure(bench: Bench) -> Iterator[Row]:
    python = AGENTFS.install(bench)

    def rows(load: Load) -> Iterator[Row]:
        calls, ours, theirs = calls_of(load), [], []
        for _ in range(bench.rounds):
            ours.append(load.calls / ingest(bench, load).until_stored)
            with bench.scratch() as folder:
                found = drive([python], "agentfs", calls=calls, folder=str(folder))
            theirs.append(rate(load.calls, found["seconds"], found["read"]))
        unit = f"calls/s over {load.calls:,} calls"
        yield ratio(f"Against agentfs, {load.name}", unit, ours, theirs, at_least=7)

    yield from on_both(bench, _EVENTS_A_SECOND_ASKED, rows)
    yield _DIFFERENCE
