"""Random trees, with disconnects, resends and restarts, checked from the clients' own histories."""

import asyncio
import shutil
import tempfile
from collections import Counter
from pathlib import Path

from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, precondition, rule

from tests.support.daemon import RARE_HEARTBEATS, Daemon, statuses
from tests.support.events import Sender

ENDINGS = ("worker_complete", "worker_failed")
PROCESSES = 3
picks = st.integers(0, 1000)


class Agent(Sender):
    """A worker as its own client knows it."""

    def __init__(self, name, parent, process):
        super().__init__(name)
        self.name, self.parent, self.process = name, parent, process
        self.start = self.started(parent_id=parent.name if parent else "")
        self.ended = False
        self.known = False
        self.cost = self.calls = 0
        self.cursor = ""
        self.heard = []

    def is_within(self, other):
        return self is other or bool(self.parent and self.parent.is_within(other))


class Process:
    """Holds one stream, and keeps its events until they have receipts."""

    def __init__(self):
        self.agents, self.unreceipted, self.stream = {}, [], None

    async def connect(self, daemon):
        live = [a for a in self.agents.values() if a.known]
        self.stream = await daemon.work(*(a.resumed(a.start, cursor=a.cursor) for a in live))

    async def send(self, *, lose_receipts=False):
        if not (self.stream and self.unreceipted):
            return
        receipts = await self.stream.send(*self.unreceipted)
        assert set(statuses(receipts)) <= {"stored", "duplicate"}, receipts
        if lose_receipts:
            await self.disconnect()
            return
        for event in self.unreceipted:
            self.agents[event.worker_id].known = event.WhichOneof("kind") == "progress"
        self.unreceipted.clear()
        self.read()

    def read(self):
        while self.stream.arrived["deliveries"]:
            self.hear(self.stream.arrived["deliveries"].popleft())

    def hear(self, delivery):
        agent = self.agents[delivery.recipient.worker_id]
        agent.cursor = delivery.cursor
        agent.heard.append(delivery.record)

    async def disconnect(self):
        if self.stream:
            await self.stream.drop()
            self.stream = None


class RandomTrees(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.runner = asyncio.Runner()
        self.run = self.runner.run
        self.folder = Path(tempfile.mkdtemp())
        self.daemon = self.run(Daemon(self.folder, RARE_HEARTBEATS).start())
        self.processes = [Process() for _ in range(PROCESSES)]
        self.agents = []
        for process in self.processes:
            self.run(process.connect(self.daemon))

    def working(self):
        return [agent for agent in self.agents if not agent.ended]

    def emit(self, agent, *events):
        agent.process.unreceipted += events
        self.run(agent.process.send())

    @rule(parent=picks, process=st.integers(0, PROCESSES - 1), spawned=st.booleans())
    def start(self, parent, process, spawned):
        candidates = [*self.working() * 3, None]
        parent = candidates[parent % len(candidates)]
        agent = Agent(f"w{len(self.agents)}", parent, self.processes[process])
        self.agents.append(agent)
        agent.process.agents[agent.name] = agent
        if parent and spawned:
            self.emit(parent, parent.spawned(agent.name))
        self.emit(agent, agent.start)

    @precondition(working)
    @rule(pick=picks, cost=st.integers(0, 10**6), lose_receipts=st.booleans())
    def spend(self, pick, cost, lose_receipts):
        agent = self.working()[pick % len(self.working())]
        agent.cost, agent.calls = agent.cost + cost, agent.calls + 1
        agent.process.unreceipted += [
            agent.tool_started(),
            agent.usage(cost_micro_usd=cost),
            agent.tool_completed(),
        ]
        self.run(agent.process.send(lose_receipts=lose_receipts))

    @precondition(lambda self: len(self.working()) > 1)
    @rule(pick=picks, well=st.booleans())
    def end(self, pick, well):
        agent = self.working()[1:][pick % (len(self.working()) - 1)]
        agent.ended = True
        self.emit(agent, agent.result(agent.name) if well else agent.failed())

    @rule(process=st.integers(0, PROCESSES - 1))
    def drop_or_reconnect(self, process):
        process = self.processes[process]
        self.run(process.disconnect() if process.stream else self.reconnect(process))

    async def reconnect(self, process):
        await process.connect(self.daemon)
        await process.send()

    @rule(back=st.sets(st.integers(0, PROCESSES - 1)))
    def restart(self, back):
        self.run(self.daemon.restart(down_for=1))
        for number, process in enumerate(self.processes):
            process.stream = None
            if number in back:
                self.run(self.reconnect(process))

    def teardown(self):
        try:
            self.run(self.check())
        finally:
            self.run(self.daemon.stop())
            self.runner.close()
            shutil.rmtree(self.folder)

    async def check(self):
        for process in self.processes:
            if not process.stream:
                await self.reconnect(process)
        endings = await self.daemon.records(*ENDINGS)
        assert Counter(r.worker_id for r in endings) == {a.name: 1 for a in self.agents if a.ended}

        for agent in self.agents:
            below = [each for each in self.agents if each.is_within(agent)]
            worker = await self.daemon.worker(agent)
            own, subtree = worker.totals, worker.subtree_totals
            assert (own.cost_micro_usd, own.calls) == (agent.cost, agent.calls)
            assert subtree.cost_micro_usd == sum(each.cost for each in below)
            assert subtree.calls == subtree.turns == sum(each.calls for each in below)

            children = {each.name for each in self.agents if each.parent is agent}
            owed = [record.position for record in endings if record.worker_id in children]
            process = agent.process
            while not agent.ended and len(self.endings_heard(agent)) < len(owed):
                process.hear(await process.stream.next("deliveries"))
            await process.stream.send({})
            process.read()
            heard = self.endings_heard(agent)
            # A parent that has ended hears no more, but what it did hear came once and in order.
            assert heard == (owed[: len(heard)] if agent.ended else owed)

        assert sum(self.daemon.engine.stats().workers.values()) == len(self.working())

    @staticmethod
    def endings_heard(agent):
        return [record.position for record in agent.heard if record.type in ENDINGS]


TestRandomTrees = RandomTrees.TestCase
TestRandomTrees.settings = settings(settings.default, max_examples=12, stateful_step_count=40)
