"""Runs agent.py, and copies what it and its child print into the history."""

import contextlib
import json
import os
import signal
from collections import Counter
from pathlib import Path

from tests.faults.clients.process import running
from tests.faults.enforced.history import Call, Span, Terms


class Agent:
    def __init__(self, name, address, history, *, requires_sidecar):
        self.name, self.history, self.status = name, history, None
        # How often each job has been done, and the ids of the agent's process and its child's.
        self.rounds, self.pids = Counter(), {}
        self._variables = {
            "AGENT_NAME": name,
            "PYTHONPATH": str(Path(__file__).parents[3]),
            "ROUNDABOUT_ADDRESS": address,
            "ROUNDABOUT_REQUIRE_SIDECAR": str(int(requires_sidecar)),
        }

    @property
    def done(self):
        return self.status is not None

    def rest(self):
        self._process.stdin.close()

    @contextlib.contextmanager
    def frozen(self, process):
        os.kill(self.pids[process], signal.SIGSTOP)
        try:
            yield
        finally:
            os.kill(self.pids[process], signal.SIGCONT)

    async def run(self):
        async with running(Path(__file__).with_name("agent.py"), self._variables) as self._process:
            async for line in self._process.stdout:
                self._read(*json.loads(line))
            self.status = await self._process.wait()

    def _read(self, kind, process, *fields):
        match kind:
            case "terms":
                self.history.terms[fields[0]] = Terms(*fields)
            case "call":
                self.history.calls[fields[0]] = Call(*fields)
            case "probe":
                self.history.probes[process].append(Span(*fields))
            case "jobs":
                self.rounds.update(dict.fromkeys(fields, 0))
            case "round":
                self.rounds.update(fields)
            case "pid":
                [self.pids[process]] = fields
