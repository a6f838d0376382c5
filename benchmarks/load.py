"""Full ingest: Work streams that send as fast as receipts come back."""

import itertools
import threading
import time
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from typing import NamedTuple

from benchmarks.harness import PATIENCE_SECONDS
from roundabout._transport.channel import open_channel
from roundabout.v1 import event_pb2, service_pb2

STREAMS = 4
BATCH = 250
BATCHES_IN_FLIGHT = 4

_OPENING = service_pb2.WorkRequest(resume=service_pb2.Resume()).SerializeToString()
_HEARTBEAT_SECONDS = 2


class Span(NamedTuple):
    """From the first event sent until the last receipt."""

    began: float
    seconds: float


class Load:
    """Serialised beforehand, so that sending it leaves the processors to the sidecar."""

    def __init__(self, name: str, streams: Iterable[Iterable[event_pb2.Event]]) -> None:
        self.name = name
        self.events = self.calls = 0
        self._streams = [list(self._serialise(iter(events))) for events in streams]
        self.mean_bytes = sum(map(len, itertools.chain(*self._streams))) / self.events

    def _serialise(self, events: Iterator[event_pb2.Event]) -> Iterator[bytes]:
        while batch := list(itertools.islice(events, BATCH)):
            self.events += len(batch)
            self.calls += sum(event.progress.HasField("tool_started") for event in batch)
            yield service_pb2.WorkRequest(events=batch).SerializeToString()

    def __iter__(self) -> Iterator[event_pb2.Event]:
        for frames in itertools.zip_longest(*self._streams, fillvalue=b""):
            for frame in frames:
                yield from service_pb2.WorkRequest.FromString(frame).events

    def send(self, address: str) -> float:
        """Returns the seconds until the last receipt. Raises unless every event was stored."""
        with self.sent(address) as span:
            return span.seconds

    @contextmanager
    def sent(self, address: str) -> Iterator[Span]:
        """As `send`, but the streams stay open, and so their workers stay live."""
        with ThreadPoolExecutor(len(self._streams)) as threads, ExitStack() as stack:
            streams = [_Stream(stack, address, frames) for frames in self._streams]
            began = time.perf_counter()
            receipts = list(threads.map(_Stream.send, streams))
            span = Span(began, time.perf_counter() - began)
            self._check(itertools.chain(*receipts))
            yield span

    def _check(self, batches: Iterable[service_pb2.Receipts]) -> None:
        stored = 0
        for batch in batches:
            for receipt in batch.receipts:
                if receipt.status != service_pb2.RECEIPT_STATUS_STORED:
                    raise RuntimeError(f"an event was not stored: {receipt}")
                stored += 1
        if stored != self.events:
            raise RuntimeError(f"{stored} of {self.events} events were receipted")


class _Stream:
    """A connection of its own, made before the clock starts."""

    def __init__(self, stack: ExitStack, address: str, frames: list[bytes]) -> None:
        self._frames = frames
        self._window = threading.Semaphore(0)
        self._closed = threading.Event()
        channel = stack.enter_context(open_channel(address))
        stack.callback(self._closed.set)
        work = channel.stream_stream(
            "/roundabout.v1.EventService/Work", bytes, service_pb2.WorkResponse.FromString
        )
        self._responses: Iterator[service_pb2.WorkResponse] = work(self._requests())
        next(self._responses)

    def _requests(self) -> Iterator[bytes]:
        yield _OPENING
        for frame in self._frames:
            if not self._window.acquire(timeout=PATIENCE_SECONDS):
                return
            yield frame
        while not self._closed.wait(_HEARTBEAT_SECONDS):
            yield b""

    def send(self) -> list[service_pb2.Receipts]:
        self._window.release(BATCHES_IN_FLIGHT)
        batches = (batch for response in self._responses for batch in response.receipts)
        receipts = []
        for batch in itertools.islice(batches, len(self._frames)):
            self._window.release()
            receipts.append(batch)
        return receipts
