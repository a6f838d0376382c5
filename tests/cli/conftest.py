import contextlib
import os
import pty
import subprocess

import pytest

from roundabout.v1 import event_pb2, service_pb2
from tests.support.process import ROUNDABOUT

# However slowly the commands start, no timer adds a record between two of them.
NO_TIMERS = """
[stuck]
tool_seconds = 9999
silent_seconds = 9999
[control]
cancel_seconds = 9999
"""


@pytest.fixture
def start_sidecar(start_sidecar):
    return lambda policy="": start_sidecar(policy + NO_TIMERS)


@pytest.fixture
def publish(sidecar):
    """Stores one event: publish("r/w", result={}), or a detail such as note={...}."""

    def publish(name, owner="", **body):
        run_id, worker_id = name.split("/")
        if not body.keys() & {"result", "failed", "request"}:
            body = {"progress": body}
        event = event_pb2.Event(owner=owner, run_id=run_id, worker_id=worker_id, **body)
        (receipt,) = sidecar.stub.Publish(service_pb2.PublishRequest(events=[event])).receipts
        assert receipt.status == service_pb2.RECEIPT_STATUS_STORED, receipt

    return publish


@pytest.fixture
def launch():
    """Starts the command in the background, and ends it after the test."""
    started = []

    def launch(*arguments, **options):
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        started.append(subprocess.Popen([*ROUNDABOUT, *map(str, arguments)], **pipes | options))
        return started[-1]

    yield launch
    for process in started:
        with process:
            process.kill()


@pytest.fixture
def on_terminal(launch):
    """Runs the command on a pseudo-terminal, and returns all that reached it."""

    def run(*arguments, env):
        screen, device = pty.openpty()
        env = env | {"TERM": "xterm", "COLUMNS": "200"}
        process = launch(*arguments, env=env, stdout=device, stderr=device)
        os.close(device)
        seen = b""
        with contextlib.suppress(OSError), open(screen, "rb", buffering=0) as reader:
            while chunk := reader.read(65536):
                seen += chunk
        assert process.wait() == 0, seen
        return seen.decode()

    return run
