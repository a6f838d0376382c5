"""What reporting one event costs its caller in each language, with a sidecar taking them all."""

import statistics
import time
from collections.abc import Iterator

import roundabout
from benchmarks.harness import PATIENCE_SECONDS, Bench, Figure, Row, skipped
from conformance import clients
from roundabout.v1 import service_pb2

# Paced in bursts, because an SDK that is shedding events would be measured doing something else.
_BURST = 50
_PAUSE_SECONDS = 0.02
_EVENTS_A_CALL = 2


@roundabout.tool
def search(text: str, page: int) -> dict[str, object]:
    return {"page": page, "hits": ["runbook.md", "incident-41.md"]}


def measure(bench: Bench) -> Iterator[Row]:
    for language in clients.LANGUAGES:
        if toolchain := clients.lacking(language):
            yield skipped(f"An emit in {language}", f"{toolchain} is missing")
            continue
        with bench.sidecar() as sidecar:
            cost = _cost(language, bench.seconds)
            pages = sidecar.stub.Timeline(service_pb2.TimelineRequest())
            types = [record.type for page in pages for record in page.records]
        if "worker_complete" not in types or "worker_omitted" in types:
            raise RuntimeError(f"not all the events of the {language} client were stored")
        note = f"{len(types):,} events stored"
        yield Figure(f"An emit in {language}", cost, "µs", under=50, note=note)


def _cost(language: str, seconds: float) -> float:
    if language == "TypeScript":
        return float(clients.output("node", clients.build_typescript() / "bench" / "emit.js"))
    if language == "Go":
        return float(clients.output(clients.build_go("bench")))
    costs = []
    with roundabout.worker("Time emits"):
        for burst in range(max(1, round(seconds / 3 / _PAUSE_SECONDS))):
            began = time.perf_counter()
            for call in range(_BURST):
                search("disk usage on cube", burst * _BURST + call)
            costs.append((time.perf_counter() - began) / (_BURST * _EVENTS_A_CALL) * 1e6)
            time.sleep(_PAUSE_SECONDS)
    roundabout.flush(PATIENCE_SECONDS)
    return statistics.mean(costs)
