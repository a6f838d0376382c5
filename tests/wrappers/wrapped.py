"""For the tests of `run` and `mcp`: a sidecar that a module shares, and its records."""

import contextlib
import subprocess
import uuid

import pytest

from roundabout.v1 import record_pb2, service_pb2
from tests.support.process import ROUNDABOUT, SidecarProcess, eventually, free_address

POLICY = """
[workers.looper]
loop.ladder = ["block"]

[workers.patient]
budget.ladder = ["pause"]
deadline.ladder = ["pause"]

[tools.hang]
timeout_seconds = 0.2

[tools.deploy]
approval = "person"

[[rules]]
tools = ["git_*"]
matches = "--force"
deny = true
reason = "never force"
"""


class Wrapped:
    """One worker, `w`, in a run of its own."""

    def __init__(self, sidecar, stack):
        self.sidecar = sidecar
        self.run_id = uuid.uuid4().hex
        self.env = sidecar.env | {"ROUNDABOUT_RUN_ID": self.run_id, "ROUNDABOUT_WORKER_ID": "w"}
        self._stack = stack

    def without_sidecar(self):
        self.env["ROUNDABOUT_ADDRESS"] = free_address()

    def launch(self, *arguments, **options):
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        process = subprocess.Popen([*ROUNDABOUT, *arguments], **{"env": self.env} | pipes | options)
        self._stack.enter_context(process)
        self._stack.callback(process.terminate)
        return process

    def command(self, worker_id="w", **command):
        # The command does not wait long for its worker's start to be stored.
        eventually(lambda: self.state(worker_id))
        target = record_pb2.WorkerRef(run_id=self.run_id, worker_id=worker_id)
        request = service_pb2.CommandRequest(target=target, reason="enough", **command)
        return self.sidecar.stub.Command(request)

    def cancel(self):
        self.command(cancel={})

    def records(self, *types):
        records = self.sidecar.export("--run", self.run_id)
        return [record for record in records if not types or record["type"] in types]

    def state(self, worker_id="w"):
        request = service_pb2.ListWorkersRequest(run_id=self.run_id, include_finished=True)
        workers = self.sidecar.stub.ListWorkers(request).workers
        return next((each for each in workers if each.ref.worker_id == worker_id), None)

    def shows(self, text, worker_id="w"):
        eventually(lambda: text in str(self.state(worker_id)))


@pytest.fixture(scope="module")
def shared_sidecar(tmp_path_factory):
    sidecar = SidecarProcess(tmp_path_factory.mktemp("sidecar"), POLICY)
    yield sidecar.start()
    sidecar.kill()


@pytest.fixture
def wrapped(shared_sidecar):
    with contextlib.ExitStack() as stack:
        yield Wrapped(shared_sidecar, stack)
