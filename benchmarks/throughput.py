"""Durable events a second, counted at their STORED receipts, with one monitor attached."""

import time
from collections.abc import Iterator, Sequence

from benchmarks.harness import Bench, Figure, monitoring
from benchmarks.load import STREAMS, Load
from roundabout.v1 import record_pb2


def measure(bench: Bench) -> Iterator[Figure]:
    load = Load(bench.seconds)
    seen = 0

    def see(records: Sequence[record_pb2.Record]) -> bool:
        nonlocal seen
        seen += sum(record.actor == "worker" for record in records)
        return seen >= load.events

    with bench.sidecar() as sidecar:
        with monitoring(sidecar.address, see):
            began = time.perf_counter()
            until_stored = load.send(sidecar.address)
        until_seen = time.perf_counter() - began

    note = f"{load.events:,} events of {load.mean_bytes:.0f} bytes on average, {STREAMS} streams"
    yield Figure("Durable events", load.events / until_stored, "a second", 12_000, note=note)
    # A monitor that falls behind leaves work for later, which the figure above would hide.
    yield Figure("  until the monitor has them all", load.events / until_seen, "a second")
