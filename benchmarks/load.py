"""Full ingest: Work streams that send as fast as receipts come back."""

import itertools
import threading
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor

from benchmarks.harness import PATIENCE_SECONDS
from benchmarks.workload import Workload
from roundabout._channel import open_channel
from roundabout.v1 import event_pb2, service_pb2

STREAMS = 4
WORKERS_A_STREAM = 25
BATCH = 250
BATCHES_IN_FLIGHT = 4

# Sizes the load only: a sidecar that takes this many events a second needs the time asked for.
_NOMINAL_RATE = 20_000
_OPENING = service_pb2.WorkRequest(resume=service_pb2.Resume()).SerializeToString()


class Load:
    """Serialised beforehand, so that sending it leaves the processors to the sidecar."""

    def __init__(self, seconds: float) -> None:
        batches = max(1, round(seconds * _NOMINAL_RATE / STREAMS / BATCH))
        self._streams = [_frames(stream, batches) for stream in range(STREAMS)]
        self.events = STREAMS * batches * BATCH
        self.mean_bytes = sum(map(len, itertools.chain(*self._streams))) / self.events

    def send(self, address: str) -> float:
        """Returns the seconds until the last receipt. Raises unless every event was stored."""
        began = time.perf_counter()
        with ThreadPoolExecutor(STREAMS) as threads:
            stored = sum(threads.map(_send, itertools.repeat(address), self._streams))
        if stored != self.events:
            raise RuntimeError(f"{stored} of {self.events} events were receipted")
        return time.perf_counter() - began


def _frames(stream: int, batches: int) -> list[bytes]:
    workload = Workload(seed=stream)
    workers = [_events(workload, f"load-{stream}", number) for number in range(WORKERS_A_STREAM)]
    events = map(next, itertools.cycle(workers))
    return [
        service_pb2.WorkRequest(events=itertools.islice(events, BATCH)).SerializeToString()
        for _ in range(batches)
    ]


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


def _send(address: str, frames: list[bytes]) -> int:
    window = threading.Semaphore(BATCHES_IN_FLIGHT)

    def requests() -> Iterator[bytes]:
        yield _OPENING
        for frame in frames:
            if not window.acquire(timeout=PATIENCE_SECONDS):
                return
            yield frame

    stored = 0
    with open_channel(address) as channel:
        work = channel.stream_stream(
            "/roundabout.v1.EventService/Work", bytes, service_pb2.WorkResponse.FromString
        )
        for response in work(requests()):
            for batch in response.receipts:
                for receipt in batch.receipts:
                    if receipt.status != service_pb2.RECEIPT_STATUS_STORED:
                        raise RuntimeError(f"an event was not stored: {receipt}")
                stored += len(batch.receipts)
                window.release()
    return stored
