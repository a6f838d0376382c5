"""What @tool adds to a call, with a sidecar taking every event."""

import statistics
import time
from collections.abc import Iterator, Sequence

import roundabout
from benchmarks.harness import Bench, Figure, monitoring
from benchmarks.workload import Workload
from roundabout.v1 import record_pb2
from tests.support.process import eventually

# Paced in bursts, because an SDK that is shedding events would be measured doing something else.
_BURST = 50
_PAUSE_SECONDS = 0.05


@roundabout.tool
def echo(text: str, limit: int) -> dict[str, str | int]:
    return {"output": text, "exit_code": 0}


def measure(bench: Bench) -> Iterator[Figure]:
    workload = Workload(seed=0)
    bursts = [
        [workload.text(370) for _ in range(_BURST)]
        for _ in range(max(1, round(bench.seconds / _PAUSE_SECONDS)))
    ]
    types: list[str] = []
    costs = []

    def see(records: Sequence[record_pb2.Record]) -> bool:
        types.extend(record.type for record in records)
        return any(record.type == "worker_complete" for record in records)

    with (
        bench.sidecar() as sidecar,
        monitoring(sidecar.address, see),
        roundabout.worker("Call a tool that does nothing") as worker,
    ):
        eventually(lambda: types)
        for burst in bursts:
            began = time.perf_counter()
            for text in burst:
                echo(text, limit=10)
            costs.append((time.perf_counter() - began) / _BURST * 1e6)
            time.sleep(_PAUSE_SECONDS)
        worker.result("done")

    calls = len(bursts) * _BURST
    if (stored := types.count("worker_tool_completed")) != calls:
        raise RuntimeError(f"{stored} of {calls} calls were stored")
    note = f"mean over {calls:,} calls; median burst {statistics.median(costs):.0f}"
    yield Figure("Caller's cost of a tool call", statistics.mean(costs), "µs", note=note)
