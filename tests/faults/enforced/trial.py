"""A trial of Enforced: clients try to exceed their terms throughout a series of faults."""

import time
from dataclasses import dataclass

from tests.faults.enforced.approver import Approver
from tests.faults.enforced.checks import failed_checks
from tests.faults.enforced.history import History
from tests.faults.enforced.process import Agent
from tests.faults.enforced.raw import RawAgent
from tests.faults.rig import PATIENCE_SECONDS, Rig, until

STUCK_SECONDS = 2.5
_POLICY = f"""
[sidecar]
heartbeat_seconds = 0.5
[lost]
grace_seconds = 0.5
[stuck]
tool_seconds = {STUCK_SECONDS}
model_seconds = {STUCK_SECONDS}
silent_seconds = 1800
[workers.steady]
stuck.ladder = ["cancel"]
stuck.silent_seconds = {STUCK_SECONDS}
[tools.release]
approval = "person"
"""


@dataclass(frozen=True)
class Load:
    # SDK processes, by name. The strict one requires a sidecar.
    agents: tuple[str, ...] = ("default", "strict")
    # How long a client that is back may wait for an answer.
    patience_seconds: float = PATIENCE_SECONDS


class EnforcedTrial(Rig):
    def __init__(self, sidecar, seed, load, *, defect=""):
        super().__init__(sidecar, seed, History(), defect)
        self.load, self._stall = load, ""

    async def run(self, faults):
        async with self._running(_POLICY):
            self._begin()
            assert await until(lambda: all(each.rounds for each in self.clients))
            assert await self.catch_up(PATIENCE_SECONDS), self._rounds()
            await self._inject(faults)
            self._note("calm")
            for client in self.clients:
                client.rest()
            await until(lambda: all(each.done for each in self.clients), self.load.patience_seconds)
            assert not any(agent.status for agent in self.agents.values()), "an agent crashed"
        assert not self._stall or self.breaches(), self._stall
        return self.history

    def breaches(self):
        return failed_checks(self.history)

    async def complete(self, client, *jobs):
        """Waits until the client has done each of these jobs from start to finish."""
        goals = {job: client.rounds[job] + 2 for job in jobs}
        assert await until(lambda: all(client.rounds[job] >= goals[job] for job in jobs))

    async def catch_up(self, seconds):
        """Waits until each job in hand has ended, and each SDK process has had a new receipt."""
        since, probes = time.monotonic(), self.history.probes
        before = [(each.rounds, each.rounds.copy()) for each in self.clients]

        def caught_up():
            ended = all(now[job] > then[job] for now, then in before for job in then)
            return ended and all(each[-1].start > since for each in probes.values() if each)

        return await until(caught_up, seconds)

    def _begin(self):
        self.approver = self._client(Approver, "approver")
        self.raw = {
            job: self._client(RawAgent, f"raw.{job}", relayed=True, job=job)
            for job in ("tools", "permits", "metered", "steady")
        }
        self.agents = {
            name: Agent(name, self.relay.address, self.history, requires_sidecar=name == "strict")
            for name in self.load.agents
        }
        self.clients = [*self.raw.values(), *self.agents.values()]
        self._launch(*(each.work() for each in self.raw.values()))
        self._launch(*(each.run() for each in self.agents.values()))

    async def _recover(self, fault):
        if not (recovered := await self.catch_up(self.load.patience_seconds)):
            self._stall = f"no progress after {fault}: {self._rounds()}"
        return recovered

    def _rounds(self):
        return {client.name: dict(client.rounds) for client in self.clients}
