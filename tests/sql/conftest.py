import json
import sqlite3
import subprocess
from contextlib import closing, suppress

import pytest

from roundabout.v1 import event_pb2, service_pb2
from tests.support.events import Sender
from tests.support.process import ROUNDABOUT, SidecarProcess, eventually


def _history():
    lead, helper = Sender("lead", "r1", owner="ann"), Sender("helper", "r1", owner="ann")
    other = Sender("solo", "r2", owner="bob")
    stale = {
        "context_source": "memory",
        "context_status": event_pb2.CONTEXT_STATUS_STALE,
        "action_type": event_pb2.ACTION_TYPE_WRITE,
        "governing_rule": "R7",
    }
    usage = {"model": "big", "input_tokens": 10, "output_tokens": 5, "cost_micro_usd": 2_000_000}
    chosen = {"call_id": "w", "tool": "write", "reason": "save it", "policy_version": "v3"}
    yield lead.started(name="planner", task="Plan")
    yield lead.spawned("helper", name="searcher", task="Look")
    yield lead.progress(model_ended={"usage": usage, "step": "plan"})
    yield lead.progress(tool_selected={**chosen, "context_digest": "d1"})
    yield lead.tool_started("w", "write", {"to": "a.txt"}, path="a.txt", turn=1, authority=stale)
    yield lead.tool_completed("w", duration_us=2_500_000, bytes_written=12, cost_micro_usd=1)
    read = {**stale, "action_type": event_pb2.ACTION_TYPE_READ, "verification_required": True}
    yield lead.tool_started("open", "read", authority=read)
    yield helper.started(parent_id="lead", task="")
    for _ in range(8):
        yield helper.tool_started("s", "search", {"query": "same"})
        yield helper.tool_failed("s", error_type="Timeout", duration_us=1000)
    yield helper.failed()
    # So that no timer adds a record while tests compare.
    yield lead.progress(idle={})
    yield other.started(task="=cmd() \x1b[31m\nnext")
    yield other.tool_completed("alone", tool="search", duration_us=3000)
    yield other.usage(model="small", input_tokens=7)
    shed = [
        {"model": "big", "cost_micro_usd": 500_000, "turns": 1},
        {"model": "big", "input_tokens": 30, "turns": 3},
    ]
    yield other.progress(omitted={"usage": shed, "turns": 4, "calls": 5, "failed_calls": 2})
    old = other.usage(model="small", cost_micro_usd=250_000)
    old.time_us = 1_000_000
    yield old
    yield other.result()


@pytest.fixture(scope="session")
def recorded(tmp_path_factory):
    """A running sidecar that holds two runs. Tests only read from it."""
    sidecar = SidecarProcess(tmp_path_factory.mktemp("recorded")).start()
    try:
        receipts = sidecar.stub.Publish(service_pb2.PublishRequest(events=_history())).receipts
        assert {receipt.status for receipt in receipts} == {service_pb2.RECEIPT_STATUS_STORED}
        yield sidecar
    finally:
        sidecar.kill()


class Query:
    def __init__(self, *source):
        self.source = source

    def on(self, *source):
        return Query(*source)

    def run(self, *arguments):
        command = [*ROUNDABOUT, "query", *map(str, (*self.source, *arguments))]
        return subprocess.run(command, capture_output=True, text=True)

    def __call__(self, *arguments):
        done = self.run("--json", *arguments)
        assert done.returncode == 0, done.stderr
        return [json.loads(line) for line in done.stdout.split("\n")[:-1]]

    def failure(self, *arguments):
        done = self.run(*arguments)
        assert done.returncode == 1
        (line,) = done.stderr.splitlines()
        return line

    def everything(self):
        views = ("facts", "calls", "turns", "spend", "alerts", "workers")
        parts = (
            f"SELECT '{view}' AS view, to_json(v)::TEXT AS row FROM {view} v" for view in views
        )
        return self(" UNION ALL ".join(parts) + " ORDER BY ALL")


@pytest.fixture
def query(recorded):
    return Query("--data-dir", recorded.data_dir)


@pytest.fixture(scope="session")
def indexed(recorded):
    """Waits until index.db has every record of `recorded`."""
    last = recorded.export()[-1]["position"]

    def caught_up():
        uri = f"{(recorded.data_dir / 'index.db').as_uri()}?mode=ro"
        with suppress(sqlite3.Error), closing(sqlite3.connect(uri, uri=True)) as db:
            return db.execute("SELECT max(position) FROM facts").fetchone() == (last,)

    eventually(caught_up)
