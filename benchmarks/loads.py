"""The two kinds of work: events of 500 bytes, and the calls of recorded runs."""

import itertools
import pickle
import random
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

from benchmarks.harness import Bench, Row, skipped
from benchmarks.load import STREAMS, Load
from benchmarks.workload import EVENT_BYTES, Workload
from roundabout.v1 import event_pb2
from roundabout_sidecar.sources.transcripts.files import Problem, read_recordings

WORKERS = 100
_RECORDED = "real calls"


def on_both(
    bench: Bench, events_a_second: int, rows: Callable[[Load], Iterable[Row]]
) -> Iterator[Row]:
    """The rows for each kind of work, with this many events for each second asked for."""
    events = round(events_a_second * bench.seconds)
    yield from rows(synthetic(events))
    if any(bench.runs.glob("*.jsonl*")):
        yield from rows(recorded(bench, events))
    else:
        yield skipped(f"  on {_RECORDED}", f"no recorded runs in {bench.runs}; see --runs")


def synthetic(events: int, workers: int = WORKERS) -> Load:
    """Workers that start and then call tools in turn. Every call that starts also ends."""
    calls = max(1, round(events / workers / 2))
    return workers_in_turn(workers, events_each=1 + 2 * calls)


def workers_in_turn(workers: int, events_each: int) -> Load:
    def stream(number: int) -> Iterator[event_pb2.Event]:
        workload = Workload(seed=number)
        scripts = [
            itertools.islice(_events(workload, f"load-{number}", worker), events_each)
            for worker in range(number, workers, STREAMS)
        ]
        return _interleaved(scripts, at_once=workers)

    return Load(f"{EVENT_BYTES}-byte events", map(stream, range(STREAMS)))


def _events(workload: Workload, run_id: str, number: int) -> Iterator[event_pb2.Event]:
    started = event_pb2.Started(task=workload.text(400), name="coder")
    details = itertools.chain([event_pb2.Progress(started=started)], workload.calls())
    for seq, progress in enumerate(details, 1):
        yield event_pb2.Event(
            run_id=run_id,
            worker_id=f"worker-{number}",
            attempt=f"attempt-{number:08}",
            seq=seq,
            time_us=time.time_ns() // 1000,
            progress=progress,
        )


def recorded(bench: Bench, events: int) -> Load:
    """Whole runs, drawn at random until they have this many events or none is left."""
    runs = []
    for run in _shuffled_runs(bench):
        runs.append(map(event_pb2.Event.FromString, run))
        if (events := events - len(run)) <= 0:
            break
    shares = (runs[first::STREAMS] for first in range(STREAMS))
    return Load(_RECORDED, (_interleaved(share, WORKERS // STREAMS) for share in shares))


def _shuffled_runs(bench: Bench) -> list[list[bytes]]:
    kept = bench.folder / "runs.pickle"
    if not kept.exists():
        read = [run for path in sorted(bench.runs.glob("*.jsonl*")) for run in _read(path)]
        random.Random(0).shuffle(read)
        kept.write_bytes(pickle.dumps(read))
    runs: list[list[bytes]] = pickle.loads(kept.read_bytes())
    return runs


def _read(path: Path) -> Iterator[list[bytes]]:
    with path.open("rb") as file:
        for line, found in read_recordings(file):
            if isinstance(found, Problem):
                raise ValueError(f"{path}:{line}: {found.cause}")
            yield [event.SerializeToString() for event in found.events]


def _interleaved(
    scripts: Iterable[Iterator[event_pb2.Event]], at_once: int
) -> Iterator[event_pb2.Event]:
    """An event from each script in turn. When one ends, the next takes its place."""
    waiting = iter(scripts)
    going = deque(itertools.islice(waiting, at_once))
    while going:
        script = going.popleft()
        if (event := next(script, None)) is None:
            going.extend(itertools.islice(waiting, 1))
        else:
            going.append(script)
            yield event
