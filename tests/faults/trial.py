"""A trial of the first seven promises: load, a series of faults, and time for clients to finish."""

import asyncio
import contextlib
import random
import re
from dataclasses import dataclass
from pathlib import Path

from roundabout.v1 import service_pb2
from tests.faults.clients.base import connection
from tests.faults.clients.monitor import Monitor
from tests.faults.clients.process import Agent
from tests.faults.clients.producer import SAY_IT_TWICE, Producer
from tests.faults.clients.publisher import Publisher
from tests.faults.clients.supervisor import Supervisor
from tests.faults.history import History, Spell, entry_of
from tests.faults.promises import broken_promises
from tests.faults.rig import Rig, until

_POLICY = """
[sidecar]
heartbeat_seconds = {heartbeat_seconds}
[lost]
grace_seconds = 1800
"""


@dataclass(frozen=True)
class Load:
    producers: int = 3
    tick_seconds: float = 0.02
    batch_size: int = 40
    # Short-lived workers on each stream at a time.
    crew: int = 3
    # The cap of each SDK worker's buffer. The small one sheds in every outage.
    agents: tuple[int, ...] = (64 << 20, 16 << 10)
    heartbeat_seconds: float = 1
    max_bytes: int | None = None


CROWD = Load(producers=1000, tick_seconds=3, batch_size=3, crew=0, agents=(), heartbeat_seconds=9)


class Trial(Rig):
    def __init__(self, sidecar, seed, load, *, disk=None, defect=""):
        super().__init__(sidecar, seed, History(trimmed=bool(load.max_bytes)), defect)
        self.load, self.disk = load, disk
        self.resident_bytes, self.wal_bytes = [], []
        self._calm = False

    async def run(self, faults):
        async with (
            connection(self.sidecar.address) as stub,
            self._running(self._policy(self.load.max_bytes)),
        ):
            self.supervisor = Supervisor(stub, self.history)
            await self._begin()
            supervising = self._group.create_task(self._supervise())
            await self._inject(faults)
            self._calm = True
            await supervising
            self._note("calm")
            await self._settle()
        self._write_policy(self._policy(None))
        await self.kill()
        await self.start()
        await self._read_log()
        return self.history

    def breaches(self):
        return broken_promises(self.history)

    # Steps that faults use

    async def store(self, wanted, during):
        """Waits until that many more events have been stored."""
        before = self._stored()
        enough = await until(lambda: self._stored() - before >= wanted)
        self.history.stalls.append(Spell(during, wanted, self._stored() - before))
        return enough

    async def outlast(self, wanted, during):
        """Waits until every agent has made that many more calls."""
        goals = {agent: agent.calls + wanted for agent in self.agents}
        await until(lambda: all(each.calls >= goal or each.gone for each, goal in goals.items()))
        for agent, goal in goals.items():
            self.history.outages.append(Spell(during, wanted, agent.calls - goal + wanted))

    # Running it

    def _policy(self, max_bytes):
        retention = f"[retention]\nmax_bytes = {max_bytes}" if max_bytes else ""
        return _POLICY.format(heartbeat_seconds=self.load.heartbeat_seconds) + retention

    def _stored(self):
        return sum(producer.stored for producer in self.producers)

    async def _begin(self):
        load = self.load
        self.monitors = [
            self._client(Monitor, "steady monitor"),
            self._client(Monitor, "relayed monitor", relayed=True),
            self._client(Monitor, "narrow monitor", relayed=True, scope="p2"),
            self._client(Monitor, "slow monitor", pause_seconds=0.05),
        ]
        assert await until(lambda: all(monitor.cursor for monitor in self.monitors))
        pace = {"tick_seconds": load.tick_seconds, "batch_size": load.batch_size, "crew": load.crew}
        self.producers = [
            self._client(Producer, f"p{number}", relayed=number == 1, **pace)
            for number in range(load.producers)
        ]
        self.publisher = self._client(Publisher, "publisher", relayed=True)
        # They join a run that has a live worker to the end, so retention cannot take it.
        self.agents = [
            Agent(f"agent{number}", "p0", self.relay.address, self.history, cap)
            for number, cap in enumerate(load.agents)
        ]
        self._launch(*(agent.run() for agent in self.agents), self._measure())
        assert await until(lambda: all(each.stored for each in self.producers))
        await self.outlast(1, "the start")

    async def _recover(self, fault):
        recovered = await self.store(1, f"recovery from {fault}")
        return recovered and not any(agent.gone for agent in self.agents)

    async def _supervise(self):
        dice = random.Random(f"{self.seed}supervisor")
        while not self._calm:
            await asyncio.sleep(dice.uniform(0, 0.1))
            producer, luck = dice.choice(self.producers), dice.random()
            if self.agents and luck < 0.2:
                await self.supervisor.steer(dice.choice(self.agents).ref)
            elif workers := producer.targets():
                worker = dice.choice(workers)
                if luck < 0.7 or worker is producer.lead:
                    await self.supervisor.steer(worker.ref, SAY_IT_TWICE if luck < 0.25 else "")
                elif not worker.cancelled:
                    worker.cancelled = True
                    await self.supervisor.cancel(worker.ref)

    async def _measure(self):
        while not self._calm:
            with contextlib.suppress(OSError, TypeError):
                status = Path(f"/proc/{self.sidecar.process.pid}/status").read_text()
                wal = (self.disk or self.sidecar.data_dir) / "roundabout.db-wal"
                self.wal_bytes.append(wal.stat().st_size)
                self.resident_bytes.append(int(re.search(r"VmRSS:\s+(\d+)", status)[1]) * 1024)
            await asyncio.sleep(0.25)

    async def _settle(self):
        """A stream keeps its order, so its last command and delivery show that all have come."""
        for each in (*self.producers, self.publisher):
            each.resting = True
        self.monitors[-1].pause_seconds = 0
        for agent in self.agents:
            agent.process.stdin.close()
        for producer in self.producers:
            producer.hang_up()
        await until(lambda: all(producer.back for producer in self.producers))
        await until(lambda: all(agent.resting or agent.gone for agent in self.agents))

        leads = [producer.lead.ref for producer in self.producers]
        steers = await self.supervisor.steer_all(leads + [agent.ref for agent in self.agents])
        await until(lambda: not steers.difference(*(each.applied for each in self.monitors)))

        for producer in self.producers:
            producer.say_farewell()
        for agent in self.agents:
            await self.supervisor.cancel(agent.ref)
        await until(lambda: all(each.settled for each in (*self.producers, self.publisher)))
        await until(lambda: all(agent.gone for agent in self.agents))
        receipted = self.history.receipted()
        ends = {
            each: self.history.positions_for(each.name, receipted)[-1] for each in self.monitors
        }
        await until(lambda: all(monitor.has_reached(end) for monitor, end in ends.items()))

    async def _read_log(self):
        async with connection(self.sidecar.address) as stub:
            async for page in stub.Timeline(service_pb2.TimelineRequest()):
                self.history.log += map(entry_of, page.records)
            request = service_pb2.ListWorkersRequest(include_finished=True)
            while True:
                page = await stub.ListWorkers(request)
                for worker in page.workers:
                    totals = worker.totals
                    self.history.totals[worker.ref.worker_id] = totals.calls + totals.turns
                if not page.next_page_token:
                    return
                request.page_token = page.next_page_token
