import queue
import signal
import urllib.error

import grpc
import pytest

from roundabout.v1.service_pb2 import WorkRequest
from tests.server.support import STORED, log_events, log_lines, stored_seqs
from tests.support.events import Sender
from tests.support.process import eventually


class Working:
    """A worker that has started on a stream of its own."""

    def __init__(self, sidecar):
        self.worker, self.frames = Sender(), queue.SimpleQueue()
        self.stream = sidecar.stub.Work(iter(self.frames.get, None), timeout=30)
        self.stream.add_done_callback(lambda _: self.frames.put(None))
        self.frames.put(WorkRequest(resume={}))
        assert self.send(self.worker.started()) == STORED

    def send(self, event):
        self.frames.put(WorkRequest(events=[event]))
        return next(frame for frame in self.stream if frame.receipts).receipts[0].receipts[0].status


def begin_stopping(sidecar):
    sidecar.process.terminate()
    eventually(lambda: "stopping" in log_events(sidecar))


def test_a_stopping_sidecar_takes_its_workers_last_events(unstarted):
    sidecar = unstarted.start("--drain-seconds", "600")
    working = Working(sidecar)
    begin_stopping(sidecar)
    with pytest.raises(urllib.error.HTTPError, match="503"):
        sidecar.get("/readyz")
    assert working.send(working.worker.note()) == STORED
    assert working.send(working.worker.result()) == STORED
    working.frames.put(None)
    assert sidecar.process.wait(20) == 0
    assert log_events(sidecar) == ["ready", "stopping", "stopped"]
    assert all({"time", "level"} <= line.keys() for line in log_lines(sidecar))
    assert stored_seqs(sidecar.start()) == [1, 2, 3]


@pytest.mark.parametrize(("seconds", "again"), [("0.2", False), ("600", True)])
def test_the_wait_ends_on_time_or_at_a_second_signal(unstarted, seconds, again):
    sidecar = unstarted.start("--drain-seconds", seconds)
    working = Working(sidecar)
    begin_stopping(sidecar)
    if again:
        sidecar.process.send_signal(signal.SIGINT)
    assert sidecar.process.wait(20) == 0
    with pytest.raises(grpc.RpcError) as ended:
        list(working.stream)
    assert ended.value.code() == grpc.StatusCode.UNAVAILABLE
    assert log_events(sidecar) == ["ready", "stopping", "stopped"]
