"""What every measure needs: a sidecar, a monitor, and a way to report."""

import importlib
import math
import os
import tempfile
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from roundabout._channel import open_channel
from roundabout.v1 import event_pb2, record_pb2, service_pb2, service_pb2_grpc
from tests.support.process import SidecarProcess

PATIENCE_SECONDS = 120


@dataclass(frozen=True)
class Figure:
    name: str
    value: float
    unit: str
    at_least: float | None = None
    under: float | None = None
    note: str = ""

    def row(self) -> str:
        target, met = "", None
        if self.at_least is not None:
            target, met = f"at least {self.at_least:,g}", self.value >= self.at_least
        elif self.under is not None:
            target, met = f"under {self.under:,g}", self.value < self.under
        verdict = {True: "met", False: "MISSED", None: ""}[met]
        value = f"{self.value:,.{0 if self.value >= 100 else 2}f}"
        row = f"{self.name:<34}{value:>8} {self.unit:<9}{target:<16}{verdict:<7}{self.note}"
        return row.rstrip()


@dataclass(frozen=True)
class Bench:
    seconds: float
    folder: Path

    def run(self, measure: str) -> list[Figure]:
        return list(importlib.import_module(f"benchmarks.{measure}").measure(self))

    @contextmanager
    def sidecar(self) -> Iterator[SidecarProcess]:
        """A ready sidecar with default policy and an empty log. The SDK is pointed at it."""
        with tempfile.TemporaryDirectory(prefix=".bench-", dir=self.folder) as folder:
            sidecar = SidecarProcess(Path(folder))
            os.environ["ROUNDABOUT_ADDRESS"] = sidecar.address
            try:
                yield sidecar.start()
            finally:
                sidecar.kill()


@contextmanager
def monitoring(
    address: str,
    see: Callable[[Sequence[record_pb2.Record]], bool],
    verbosity: event_pb2.Verbosity.ValueType = event_pb2.VERBOSITY_DETAILED,
) -> Iterator[None]:
    """Passes every record to `see` on a thread. Leaving waits until `see` has returned True."""
    subscribe = service_pb2.Subscribe(filter=event_pb2.Filter(verbosity=verbosity))
    with ThreadPoolExecutor(1) as thread, open_channel(address) as channel:
        stub = service_pb2_grpc.EventServiceStub(channel)
        frames = stub.Monitor(iter([service_pb2.MonitorRequest(subscribe=subscribe)]))
        while not next(frames).picture.complete:
            pass
        satisfied: Future[bool] = thread.submit(any, (see(f.records.records) for f in frames))
        yield
        if not satisfied.result(PATIENCE_SECONDS):
            raise RuntimeError("the monitor's stream ended early")


def percentile(samples: Sequence[float], rank: float) -> float:
    """By nearest rank, so it is always a value that was seen."""
    return sorted(samples)[math.ceil(len(samples) * rank / 100) - 1]


def spread(samples_ms: Sequence[float]) -> str:
    return (
        f"median {percentile(samples_ms, 50):.1f}, worst {max(samples_ms):.1f}, "
        f"{len(samples_ms):,} samples"
    )
