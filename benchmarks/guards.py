"""What a permit and a budgeted spawn cost beside many live workers, against beside few."""

import itertools
import statistics
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack

from benchmarks.harness import Bench, Figure, ratio
from roundabout.v1 import event_pb2, record_pb2, service_pb2, service_pb2_grpc

_FEW = 100
_TARGET = 1.5
_BATCH = 500
_DOLLAR = 1_000_000
# No worker is stuck or late during the measure, so the crowd only sits there.
_POLICY = "[stuck]\nsilent_seconds = 1e6\n[deadline]\nstart_seconds = 1e6\n"
_DAILY_LIMIT = '[owners."*"]\ndaily_cost_usd = 1e8\n'


def measure(bench: Bench) -> Iterator[Figure]:
    many = max(2 * _FEW, round(1000 * bench.seconds))
    tries = max(3, round(10 * bench.seconds))
    for label, policy in (("", _POLICY), (", daily limit", _POLICY + _DAILY_LIMIT)):
        with ExitStack() as running:
            crowds = [
                _Crowd(running.enter_context(bench.sidecar(policy=policy)).stub, size)
                for size in (many, _FEW)
            ]
            for name, act in (("Permit", _Crowd.permit), ("Budgeted spawn", _Crowd.spawn)):
                rounds = [
                    [_median_ms(act, crowd, tries) for crowd in crowds]
                    for _ in range(2 * bench.rounds)
                ]
                beside_many, beside_few = zip(*rounds, strict=True)
                title = f"{name}, {many:,} against {_FEW}{label}"
                yield ratio(title, "ms", beside_many, beside_few, at_most=_TARGET)


def _median_ms(act: Callable[["_Crowd"], float], crowd: "_Crowd", tries: int) -> float:
    return statistics.median(act(crowd) for _ in range(tries)) * 1e3


class _Crowd:
    """One root with a budget, whose live children each have an allowance."""

    def __init__(self, stub: service_pb2_grpc.EventServiceStub, size: int) -> None:
        self._stub = stub
        self._ids = map(str, itertools.count())
        root = _event("root")
        root.progress.started.limits.cost_micro_usd = 10**7 * _DOLLAR
        events = [root]
        for child in itertools.islice(self._ids, size):
            events += [_spawn(child), _event(child)]
            events[-1].progress.started.parent_id = "root"
        for first in range(0, len(events), _BATCH):
            self._publish(*events[first : first + _BATCH])

    def permit(self) -> float:
        """Seconds until the root has its permit."""
        ask, done = _event("root"), _event("root")
        ask.request.request_id = ask.request.permit.call_id = call_id = next(self._ids)
        ask.request.permit.reserve_micro_usd = 1000
        began = time.perf_counter()
        answer = self._publish(ask).commands[-1].answer
        taken = time.perf_counter() - began
        if (answer.request_id, answer.verdict) != (call_id, record_pb2.VERDICT_GRANTED):
            raise RuntimeError(f"a permit was not granted: {answer}")
        done.progress.model_ended.call_id = call_id
        done.progress.model_ended.usage.cost_micro_usd = 1000
        self._publish(done)
        return taken

    def spawn(self) -> float:
        """Seconds until a spawn has its receipt. The child then ends, to keep the crowd's size."""
        child = next(self._ids)
        began = time.perf_counter()
        self._publish(_spawn(child))
        taken = time.perf_counter() - began
        done = _event(child)
        done.result.SetInParent()
        self._publish(done)
        return taken

    def _publish(self, *events: event_pb2.Event) -> service_pb2.PublishResponse:
        reply = self._stub.Publish(service_pb2.PublishRequest(events=events))
        for receipt in reply.receipts:
            if receipt.status != service_pb2.RECEIPT_STATUS_STORED:
                raise RuntimeError(f"an event was not stored: {receipt}")
        return reply


def _event(worker_id: str) -> event_pb2.Event:
    return event_pb2.Event(run_id="crowd", worker_id=worker_id)


def _spawn(child: str) -> event_pb2.Event:
    event = _event("root")
    event.progress.spawned.child_id = child
    event.progress.spawned.limits.cost_micro_usd = _DOLLAR
    return event
