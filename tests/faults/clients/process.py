"""Runs a script that uses the Python SDK, and reads what it prints."""

import asyncio
import contextlib
import os
import signal
import sys
from pathlib import Path

from roundabout.v1 import record_pb2


@contextlib.asynccontextmanager
async def running(script, variables):
    pipe = asyncio.subprocess.PIPE
    process = await asyncio.create_subprocess_exec(
        sys.executable,
        "-P",
        script,
        env=os.environ | variables,
        stdin=pipe,
        stdout=pipe,
        process_group=0,
    )
    try:
        yield process
    finally:
        # With any child of its own, which would hold the pipe open.
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.stdin.close()
        await process.communicate()


class Agent:
    """A process that runs agent.py."""

    def __init__(self, name, run_id, address, history, buffer_bytes):
        self.name, self.history, self.resting = name, history, False
        self.ref = record_pb2.WorkerRef(run_id=run_id, worker_id=name)
        self._variables = {
            "ROUNDABOUT_ADDRESS": address,
            "ROUNDABOUT_RUN_ID": run_id,
            "ROUNDABOUT_WORKER_ID": name,
            "ROUNDABOUT_BUFFER_BYTES": str(buffer_bytes),
        }
        history.exit_statuses[name] = None

    @property
    def gone(self):
        return self.history.exit_statuses[self.name] is not None

    @property
    def calls(self):
        return self.history.calls_made[self.name]

    async def run(self):
        script = Path(__file__).parents[1] / "agent.py"
        async with running(script, self._variables) as self.process:
            async for line in self.process.stdout:
                match line.decode().split():
                    case ["called"]:
                        self.history.calls_made[self.name] += 1
                    case ["obeyed", command_id]:
                        self.history.obeyed[command_id] += 1
                    case ["resting"]:
                        self.resting = True
            self.history.exit_statuses[self.name] = await self.process.wait()
