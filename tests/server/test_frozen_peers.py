"""Real processes that stand still: a frozen worker, and one that holds the GIL."""

import signal
import subprocess
import sys

import pytest

from roundabout.v1 import service_pb2 as pb
from roundabout.v1 import state_pb2
from tests.support.process import eventually

QUICK = "[sidecar]\nheartbeat_seconds = 0.2\n[lost]\ngrace_seconds = 0.2"
ASKS = """
import roundabout
with roundabout.worker("Ask", run_id="r1", worker_id="w1") as w:
    print(w.ask("Which way?"))
"""
# A PyDLL's functions keep the GIL. This one returns when the test writes a byte.
HOLDS_THE_GIL = """
import ctypes, sys, roundabout

@roundabout.tool(timeout=600)
def crunch():
    sys.stdin.readline()
    print("holding", flush=True)
    ctypes.PyDLL(None).read(0, ctypes.create_string_buffer(1), 1)

with roundabout.worker("Crunch", run_id="r1", worker_id="w1"):
    crunch()
"""


@pytest.fixture
def sidecar(start_sidecar):
    return start_sidecar(QUICK)


@pytest.fixture
def run(sidecar):
    started = []

    def run(program):
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        started.append(subprocess.Popen([sys.executable, "-c", program], env=sidecar.env, **pipes))
        return started[-1]

    yield run
    for process in started:
        process.kill()
        process.communicate()


def worker(sidecar):
    listed = sidecar.stub.ListWorkers(pb.ListWorkersRequest(include_finished=True)).workers
    return listed[0] if listed else state_pb2.Worker()


def test_a_worker_frozen_past_the_grace_period_can_still_be_answered(sidecar, run):
    agent = run(ASKS)
    [request] = eventually(lambda: worker(sidecar).open_requests)
    agent.send_signal(signal.SIGSTOP)
    eventually(lambda: worker(sidecar).ending.inferred)
    agent.send_signal(signal.SIGCONT)
    eventually(lambda: worker(sidecar).open_requests)
    sidecar.cli("answer", request.request_id, "left")
    assert agent.communicate(timeout=60)[0] == "left\n"


def test_a_call_that_holds_the_gil_is_lost_only_once_its_process_freezes(sidecar, run):
    agent = run(HOLDS_THE_GIL)
    eventually(lambda: worker(sidecar).open_calls)
    print(file=agent.stdin, flush=True)
    assert agent.stdout.readline() == "holding\n"
    before = len(sidecar.export())
    # Long enough for the heartbeats to be missed, and for a keepalive ping to time out.
    with pytest.raises(subprocess.TimeoutExpired):
        agent.wait(9)
    assert sidecar.export()[before:] == []

    agent.send_signal(signal.SIGSTOP)
    eventually(lambda: worker(sidecar).ending.inferred, timeout=60)
