"""What a fleet costs, and the figures that size one. Needs nats-server."""

import queue
import statistics
import time
from collections.abc import Iterator
from contextlib import ExitStack

from benchmarks.harness import PATIENCE_SECONDS, Bench, Figure, percentile, spread
from benchmarks.load import Load
from benchmarks.loads import synthetic
from roundabout._transport.channel import open_channel
from roundabout.v1 import record_pb2, service_pb2, service_pb2_grpc
from tests.fleet.network import NatsServer, cluster
from tests.fleet.probes import metric, publish, worker
from tests.support.events import Sender
from tests.support.process import SidecarProcess, eventually

_EVENTS_A_SECOND_ASKED = 20_000
_CANCELS_A_SECOND = 50
_RUNS_A_SECOND = 40


def measure(bench: Bench) -> Iterator[Figure]:
    with bench.scratch() as folder, cluster(folder) as servers:
        flags = "--nats", ",".join(server.url for server in servers), "--nats-replicas", "3"
        with bench.sidecar(*flags) as near, bench.sidecar(*flags) as far:
            yield _cancel(near, far, max(1, round(bench.seconds * _CANCELS_A_SECOND)))
            yield _new_runs(near, far, max(1, round(bench.seconds * _RUNS_A_SECOND)))
    yield from _forwarding(bench)


def _cancel(near: SidecarProcess, far: SidecarProcess, count: int) -> Figure:
    """From issuing a cancel in one pod until the worker's stream holds it in another."""
    children = [Sender(f"child{number}") for number in range(count)]
    publish(near, Sender("parent").started())
    frames: queue.SimpleQueue[service_pb2.WorkRequest | None] = queue.SimpleQueue()
    frames.put(service_pb2.WorkRequest(resume=service_pb2.Resume()))
    for child in children:
        frames.put(service_pb2.WorkRequest(events=[child.started(parent_id="parent")]))
    delays = []
    with open_channel(far.address) as channel:
        responses = service_pb2_grpc.EventServiceStub(channel).Work(iter(frames.get, None))
        commands = (command for response in responses for command in response.commands)
        try:
            eventually(lambda: worker(near, children[-1]).attempts, PATIENCE_SECONDS)
            for child in children:
                time.sleep(1 / _CANCELS_A_SECOND)
                request = service_pb2.CommandRequest(target=child.ref, cancel=record_pb2.Cancel())
                began = time.perf_counter()
                issued = near.stub.Command.future(request)
                next(each for each in commands if each.worker == child.ref)
                delays.append((time.perf_counter() - began) * 1e3)
                issued.result()
                frames.put(service_pb2.WorkRequest(events=[child.failed(cancelled=True)]))
        finally:
            frames.put(None)
    note = f"{spread(delays)}, three NATS servers, no ingest"
    return Figure("Cancel across pods, p99", percentile(delays, 99), "ms", under=100, note=note)


def _new_runs(near: SidecarProcess, far: SidecarProcess, count: int) -> Figure:
    """Each pod in a run makes a consumer for it, on which the whole cluster must agree."""
    runs = [f"run{number}" for number in range(count)]
    starts = [Sender("parent", run).started() for run in runs]
    began = time.perf_counter()
    publish(near, *starts)
    publish(far, *(Sender("child", run).started(parent_id="parent") for run in runs))
    for pod, other in ((near, "child"), (far, "parent")):
        for sender in (Sender(other, run) for run in runs):
            eventually(lambda p=pod, s=sender: worker(p, s).attempts, PATIENCE_SECONDS)
    rate = count / (time.perf_counter() - began)
    return Figure("New runs that span two pods", rate, "a second", note=f"{count} at once")


def _forwarding(bench: Bench) -> Iterator[Figure]:
    load = synthetic(round(bench.seconds * _EVENTS_A_SECOND_ASKED))
    rounds = [_round(bench, load) for _ in range(bench.rounds)]
    alone, stored, forwarded, taken, size = map(statistics.median, zip(*rounds, strict=True))
    for name, seconds in (("Forwarding's cost", stored), ("  until NATS has them all", forwarded)):
        rates = f"{load.events / seconds:,.0f} against {load.events / alone:,.0f} events a second"
        note = f"{rates}, median of {bench.rounds}"
        yield Figure(name, 100 * (1 - alone / seconds), "%", under=25, note=note)
    yield Figure("A console's intake", load.events / taken, "a second", note="from a backlog")
    note = f"each replica, for events of {load.mean_bytes:.0f} bytes"
    yield Figure("A record in NATS", size / load.events, "bytes", note=note)


def _round(bench: Bench, load: Load) -> tuple[float, float, float, float, int]:
    """Seconds to store alone, to store joined, to forward and to take in; and bytes in NATS."""
    with bench.sidecar() as pod:
        alone = load.send(pod.address)
    with bench.scratch() as folder, ExitStack() as stack:
        nats = NatsServer(folder)
        stack.callback(nats.kill)
        nats.start()
        with bench.sidecar("--nats", nats.url) as pod:
            eventually(lambda: nats.stream("ROUNDABOUT_LOG"))
            began = time.perf_counter()
            stored = load.send(pod.address)
            eventually(lambda: not metric(pod, "unforwarded_records"), PATIENCE_SECONDS)
            forwarded = time.perf_counter() - began
            last = Sender("last")
            publish(pod, last.started())
            eventually(lambda: not metric(pod, "unforwarded_records"))
        size = sum(nats.stream(f"ROUNDABOUT_{n}")["state"]["bytes"] for n in ("LOG", "CONTROL"))
        with bench.sidecar("--nats", nats.url, "--console", "*") as console:
            began = time.perf_counter()
            eventually(lambda: worker(console, last).attempts, PATIENCE_SECONDS)
            return alone, stored, forwarded, time.perf_counter() - began, size
