"""For the tests of `run --gateway`: a run whose environment is built from nothing."""

import subprocess
import uuid

from roundabout.v1 import record_pb2, service_pb2
from tests.support.process import ROUNDABOUT, eventually, free_address
from tests.support.provider import Turn, Usage

POLICY = '[loop]\nladder = ["cancel"]\n'
REFUSAL = "Roundabout stopped this run"
# Over a cent on any model that the agents choose, and too few tokens to make them compact.
COSTLY = Usage(input=20_000, output=20_000)


def costly(*calls):
    return Turn(calls=list(calls), usage=COSTLY)


class GatewayRun:
    """One worker, `w`, in a run of its own, with a new home and made-up keys."""

    def __init__(self, sidecar, provider, folder):
        self.sidecar, self.provider = sidecar, provider
        self.command_line = [*ROUNDABOUT, "run"]
        self.run_id = uuid.uuid4().hex
        self.home, self.project, self.bin = (folder / name for name in ("home", "project", "bin"))
        for each in (self.home, self.project, self.bin):
            each.mkdir()
        self.env = {
            "HOME": str(self.home),
            "TMPDIR": str(folder),
            "PATH": str(self.bin),
            "ROUNDABOUT_ADDRESS": sidecar.address,
            "OPENAI_BASE_URL": f"{provider.url}/v1",
            "ANTHROPIC_BASE_URL": provider.url,
            "GOOGLE_GEMINI_BASE_URL": provider.url,
        }

    def without_sidecar(self):
        self.env["ROUNDABOUT_ADDRESS"] = free_address()

    def __call__(self, *arguments):
        flags = ["--run", self.run_id, "--worker-id", "w", "--timeout", "100"]
        return subprocess.run(
            [*self.command_line, *flags, *map(str, arguments)],
            env=self.env,
            cwd=self.project,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
        )

    def command(self, **command):
        eventually(self.workers)
        target = record_pb2.WorkerRef(run_id=self.run_id, worker_id="w")
        self.sidecar.stub.Command(service_pb2.CommandRequest(target=target, **command))

    def workers(self):
        request = service_pb2.ListWorkersRequest(run_id=self.run_id, include_finished=True)
        return {each.ref.worker_id: each for each in self.sidecar.stub.ListWorkers(request).workers}

    def assert_exact(self, done, tool_calls):
        """The sidecar and the last line both have what the provider served."""
        totals, served = self.workers()["w"].subtree_totals, self.provider.total
        assert (totals.turns, totals.calls) == (self.provider.calls, tool_calls), done.stderr
        assert totals.input_tokens == served.input
        assert totals.output_tokens == served.output
        assert totals.cache_read_tokens == served.cache_read
        assert totals.cache_write_tokens == served.cache_write
        last = done.stderr.splitlines()[-1]
        assert last.startswith(f"roundabout: {self.provider.calls} model call")
        assert f" {served.prompt + served.output:,} tokens, " in last
