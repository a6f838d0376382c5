"""Reading a long history while 1,000 events a second keep arriving.

The history has 100,000 events for each of --seconds: a million by default, and 50,000 at 0.5.
"""

import itertools
import random
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial

from benchmarks.harness import PATIENCE_SECONDS, Bench, Figure, percentile, spread
from benchmarks.workload import Workload
from roundabout._channel import open_channel
from roundabout.v1 import event_pb2, record_pb2, service_pb2
from roundabout.v1.service_pb2_grpc import EventServiceStub
from roundabout_sidecar.sql.reports import REPORTS
from tests.support.process import SidecarProcess

_EVENTS_A_SECOND_ASKED = 100_000
_RUN_EVENTS = 500
_RATE = 1_000
_LOADERS = 3
_SAMPLES = 100
_REPORT_SAMPLES = 3
_STEPS = ("plan", "research", "edit", "review")


def measure(bench: Bench) -> Iterator[Figure]:
    runs = max(1, round(bench.seconds * _EVENTS_A_SECOND_ASKED / _RUN_EVENTS))
    chance = random.Random(0)
    with bench.sidecar() as sidecar, open_channel(sidecar.address) as channel:
        stub = EventServiceStub(channel)
        began = time.perf_counter()
        with ThreadPoolExecutor(_LOADERS) as threads:
            shares = (range(first, runs, _LOADERS) for first in range(_LOADERS))
            list(threads.map(partial(_load, stub), shares))
        loaded = time.perf_counter()
        _wait_for_index(stub)
        note = f"in {loaded - began:.0f} s; indexed {time.perf_counter() - loaded:.0f} s later"
        yield Figure("History loaded", runs * _RUN_EVENTS, "events", note=note)

        numbers = [chance.randrange(runs) for _ in range(_SAMPLES)]
        size = f"runs of {_RUN_EVENTS} events, whole; "
        reads = [
            ("Peek", 50, "", _peek),
            ("A run's timeline", 50, size, _timeline),
            ("Search, rare word", 200, "", _search_rare),
            ("Search, common words", 200, "", _search_common),
            ("Search in a run", 200, "", _search_in_run),
        ]
        with _steady_ingest(stub, first_run=runs) as rate:
            for name, target, remark, read in reads:
                times = [_milliseconds(partial(read, stub, number)) for number in numbers]
                note = remark + spread(times)
                yield Figure(f"{name}, p99", percentile(times, 99), "ms", under=target, note=note)
            for name in REPORTS:
                report = partial(_report, sidecar, name)
                worst = max(_milliseconds(report) for _ in range(_REPORT_SAMPLES)) / 1e3
                note = f"the whole command, worst of {_REPORT_SAMPLES}"
                yield Figure(f"Report {name}", worst, "s", under=3, note=note)
            yield Figure("Ingest meanwhile", rate(), "events/s")


def _run_events(workload: Workload, number: int) -> list[event_pb2.Event]:
    started = event_pb2.Started(task=f"ticket{number} {workload.text(400)}", name="coder")
    details = itertools.chain([event_pb2.Progress(started=started)], _turns(workload, number))
    events = [event_pb2.Event(progress=each) for each in itertools.islice(details, _RUN_EVENTS - 1)]
    events.append(event_pb2.Event(result=event_pb2.Result(value_json='"done"')))
    for seq, event in enumerate(events, 1):
        event.owner, event.run_id, event.worker_id = f"team-{number % 8}", f"run-{number}", "coder"
        event.attempt, event.seq = "first", seq
    return events


def _turns(workload: Workload, seed: int) -> Iterator[event_pb2.Progress]:
    """A model call and a tool call each, with something for every report to find."""
    chance, calls = random.Random(seed), workload.calls()
    for turn, (start, end) in enumerate(zip(calls, calls, strict=True)):
        usage = event_pb2.Usage(
            model=chance.choice(("small", "large")),
            input_tokens=chance.randrange(100_000),
            output_tokens=chance.randrange(2_000),
            cost_micro_usd=chance.randrange(100_000),
        )
        ended = event_pb2.ModelEnded(usage=usage, step=chance.choice(_STEPS))
        ended.reply = workload.text(400)
        call = start.tool_started
        if turn % 25 == 1:
            call.tool, call.args_json = "bash", '{"command": "make test"}'
        if turn % 50 == 2:
            call.path = f"src/module{chance.randrange(1000)}.py"
            call.authority.context_status = event_pb2.CONTEXT_STATUS_STALE
            call.authority.action_type = event_pb2.ACTION_TYPE_WRITE
            call.authority.verification_required = True
        if turn % 20 == 3:
            failed = event_pb2.ToolFailed(call_id=call.call_id, error_type="TimeoutError")
            failed.message = workload.text(400)
            end = event_pb2.Progress(tool_failed=failed)
        yield from (event_pb2.Progress(model_ended=ended), start, end)


def _publish(stub: EventServiceStub, events: Iterable[event_pb2.Event]) -> None:
    response = stub.Publish(service_pb2.PublishRequest(events=events), timeout=PATIENCE_SECONDS)
    for receipt in response.receipts:
        if receipt.status != service_pb2.RECEIPT_STATUS_STORED:
            raise RuntimeError(f"an event was not stored: {receipt}")


def _load(stub: EventServiceStub, numbers: range) -> None:
    workload = Workload(seed=numbers.start)
    for number in numbers:
        _publish(stub, _run_events(workload, number))


def _wait_for_index(stub: EventServiceStub) -> None:
    request = service_pb2.SearchRequest(text="ticket0")
    fewest, advanced = float("inf"), time.monotonic()
    while waiting := stub.Search(request).unindexed:
        if waiting < fewest:
            fewest, advanced = waiting, time.monotonic()
        elif time.monotonic() - advanced > PATIENCE_SECONDS:
            raise RuntimeError(f"indexing stopped {waiting:,} records short")
        time.sleep(0.2)


@contextmanager
def _steady_ingest(stub: EventServiceStub, first_run: int) -> Iterator[Callable[[], float]]:
    """Gives a function that says how many events a second have been stored so far."""
    workload = Workload(seed=first_run)
    events = (e for number in itertools.count(first_run) for e in _run_events(workload, number))
    stop, began, sent = threading.Event(), time.perf_counter(), 0

    def send() -> None:
        nonlocal sent
        while not stop.wait(0.01):
            due = min(round((time.perf_counter() - began) * _RATE) - sent, _RATE)
            _publish(stub, itertools.islice(events, due))
            sent += due

    with ThreadPoolExecutor(1) as thread:
        sending = thread.submit(send)
        try:
            yield lambda: sent / (time.perf_counter() - began)
        finally:
            stop.set()
        sending.result()


def _milliseconds(read: Callable[[], bool]) -> float:
    began = time.perf_counter()
    if not read():
        raise RuntimeError(f"{read} did not find what was stored")
    return (time.perf_counter() - began) * 1e3


def _peek(stub: EventServiceStub, number: int) -> bool:
    worker = record_pb2.WorkerRef(run_id=f"run-{number}", worker_id="coder")
    return bool(stub.Peek(service_pb2.PeekRequest(worker=worker)).report.activity)


def _timeline(stub: EventServiceStub, number: int) -> bool:
    request = service_pb2.TimelineRequest(scope=service_pb2.Scope(run_id=f"run-{number}"))
    return sum(len(page.records) for page in stub.Timeline(request)) >= _RUN_EVENTS


def _search_rare(stub: EventServiceStub, number: int) -> bool:
    return bool(stub.Search(service_pb2.SearchRequest(text=f"ticket{number}")).records)


def _search_common(stub: EventServiceStub, _number: int) -> bool:
    return bool(stub.Search(service_pb2.SearchRequest(text="refund upstream")).records)


def _search_in_run(stub: EventServiceStub, number: int) -> bool:
    request = service_pb2.SearchRequest(text="refund upstream", run_id=f"run-{number}")
    return bool(stub.Search(request).records)


def _report(sidecar: SidecarProcess, name: str) -> bool:
    done = sidecar.cli("query", "--report", name, "--data-dir", sidecar.data_dir)
    return len(done.stdout.splitlines()) > 1
