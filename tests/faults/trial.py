"""One trial: a real sidecar under load, a series of faults, and then time for clients to finish."""

import asyncio
import contextlib
import random
import re
import struct
import sys
import time
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

from conformance.relay import Relay
from roundabout.v1 import service_pb2
from tests.faults import clients
from tests.faults.clients import PATIENCE_SECONDS, SAY_IT_TWICE
from tests.faults.history import History, Spell, entry_of

_POLICY = """
[sidecar]
heartbeat_seconds = {heartbeat_seconds}
[lost]
grace_seconds = 1800
"""
_BUG = re.compile("Traceback|event_failed|intake_failed|listener_failed")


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


async def until(condition):
    """Gives up quietly: the checker finds what is then missing from the history."""
    deadline = time.monotonic() + PATIENCE_SECONDS
    while not condition() and time.monotonic() < deadline:
        await asyncio.sleep(0.01)
    return bool(condition())


class Trial:
    def __init__(self, sidecar, seed, load, *, disk=None, defect=""):
        self.sidecar, self.seed, self.load, self.disk = sidecar, seed, load, disk
        self.defect = defect
        self.random = random.Random(seed)
        self.history = History(trimmed=bool(load.max_bytes))
        self.injected = Counter()
        self.resident_bytes, self.wal_bytes = [], []
        self._launcher = sidecar.launcher
        self._clock = sidecar.config.with_name("clock")
        self._clock.touch()
        self._tasks, self._calm = [], False

    async def run(self, faults):
        self._began = time.monotonic()
        self.shift_clock(0)
        self._write_policy(self.load.max_bytes)
        await self.start()
        self.relay = Relay(self.sidecar.address)
        with contextlib.closing(self.relay):
            async with (
                clients.connection(self.sidecar.address) as stub,
                asyncio.TaskGroup() as self._group,
            ):
                self.supervisor = clients.Supervisor(stub, self.history)
                await self._begin()
                supervising = self._group.create_task(self._supervise())
                await self._inject(faults)
                self._calm = True
                await supervising
                self._note("calm")
                await self._settle()
                for task in self._tasks:
                    task.cancel()
        self._write_policy(None)
        await self.kill()
        await self.start()
        await self._read_log()
        return self.history

    # Steps that faults use

    async def start(self):
        script = Path(__file__).with_name("tampered.py")
        tampering = sys.executable, "-P", script, self._clock, self.defect
        self.sidecar.launcher = *self._launcher, *tampering
        await asyncio.to_thread(self.sidecar.start, "--drain-seconds", "0.2")

    async def kill(self):
        assert self.sidecar.process.poll() is None, f"it died: {self.sidecar.log.read_text()}"
        await asyncio.to_thread(self.sidecar.kill)

    def shift_clock(self, seconds):
        with self._clock.open("r+b") as file:
            file.write(struct.pack("q", seconds))

    async def linger(self, longest_seconds):
        await asyncio.sleep(self.random.uniform(0, longest_seconds))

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

    def times_logged(self, event):
        return self.sidecar.log.read_text().count(f'"event": "{event}"')

    def bugs_logged(self):
        return [line for line in self.sidecar.log.read_text().splitlines() if _BUG.search(line)]

    # Running it

    def _write_policy(self, max_bytes):
        retention = f"[retention]\nmax_bytes = {max_bytes}" if max_bytes else ""
        draft = self.sidecar.config.with_suffix(".new")
        draft.write_text(_POLICY.format(heartbeat_seconds=self.load.heartbeat_seconds) + retention)
        draft.replace(self.sidecar.config)

    def _stored(self):
        return sum(producer.stored for producer in self.producers)

    def _note(self, stage):
        """pytest shows these lines when the trial fails."""
        print(f"{time.monotonic() - self._began:6.1f} s  {stage}")

    def _launch(self, *coroutines):
        self._tasks += map(self._group.create_task, coroutines)

    def _client(self, kind, name, *, relayed=False, **options):
        address = (self.relay if relayed else self.sidecar).address
        client = kind(name, address, self.history, random.Random(f"{self.seed}{name}"), **options)
        self._launch(client.run())
        return client

    async def _begin(self):
        load = self.load
        self.monitors = [
            self._client(clients.Monitor, "steady monitor"),
            self._client(clients.Monitor, "relayed monitor", relayed=True),
            self._client(clients.Monitor, "narrow monitor", relayed=True, scope="p2"),
            self._client(clients.Monitor, "slow monitor", pause_seconds=0.05),
        ]
        assert await until(lambda: all(monitor.cursor for monitor in self.monitors))
        pace = {"tick_seconds": load.tick_seconds, "batch_size": load.batch_size, "crew": load.crew}
        self.producers = [
            self._client(clients.Producer, f"p{number}", relayed=number == 1, **pace)
            for number in range(load.producers)
        ]
        self.publisher = self._client(clients.Publisher, "publisher", relayed=True)
        # They join a run that has a live worker to the end, so retention cannot take it.
        self.agents = [
            clients.Agent(f"agent{number}", "p0", self.relay.address, self.history, cap)
            for number, cap in enumerate(load.agents)
        ]
        self._launch(*(agent.run() for agent in self.agents), self._measure())
        assert await until(lambda: all(each.stored for each in self.producers))
        await self.outlast(1, "the start")

    async def _inject(self, faults):
        for fault in faults:
            self._note(fault.__name__)
            await fault(self)
            self.injected[fault.__name__] += 1
            recovered = await self.store(1, f"recovery from {fault.__name__}")
            if not recovered or any(agent.gone for agent in self.agents):
                return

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
        async with clients.connection(self.sidecar.address) as stub:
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
