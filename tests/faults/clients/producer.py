"""A raw Work stream that sends events at a set pace and obeys commands."""

import asyncio
import contextlib
import itertools
import math
from collections import deque

from roundabout.v1 import record_pb2, service_pb2
from tests.faults.clients.base import BROKEN, Client, receipts_of
from tests.faults.history import Fact, Reply, entry_of
from tests.support.events import Sender

# A raw worker ignores the first copy of a steer with this text.
SAY_IT_TWICE = "say it twice"

_BATCHES_IN_FLIGHT = 8


class Worker(Sender):
    def __init__(self, worker_id, run_id, calls):
        super().__init__(worker_id, run_id)
        self.id, self.calls_left, self.cursor = worker_id, calls, ""
        self.ended = self.cancelled = False


class Producer(Client):
    """One Work stream: a lead worker that never ends, and others that come and go."""

    def __init__(self, *common, tick_seconds, batch_size, crew):
        super().__init__(*common)
        self.tick_seconds, self.batch_size, self.crew = tick_seconds, batch_size, crew
        self.redial_seconds = max(self.redial_seconds, tick_seconds)
        self.resting = False
        self.stored = self.streams = 0
        self.ignored = set()
        # Workers whose start has a receipt and whose ending has none, each with that start.
        self.live = {}
        self.reading = asyncio.Event()
        self.reading.set()
        self._workers = {}
        self._numbers = itertools.count()
        self._queued, self._in_flight, self._refused, self._acks = deque(), deque(), [], []
        self._echo, self._farewell = [], None
        self.lead = self._start(Worker(self.name, self.name, math.inf))
        self.mailbox = self.history.mailboxes[self.name] = []
        self._busy = [self.lead]

    @property
    def back(self):
        return self.streams > self._hung_up_on

    @property
    def settled(self):
        return not (self._queued or self._in_flight or self._refused or self._farewell)

    def hire(self, calls):
        worker = Worker(f"{self.name}.{next(self._numbers)}", self.name, calls)
        self.history.parents[worker.id] = self.lead.id
        return self._start(worker, parent_id=self.lead.id)

    def say_farewell(self):
        """Starts and ends a last child, whose ending the lead must receive."""
        if not self.lead.ended:
            child = self.hire(0)
            self._finish(child)
            self._farewell = child.id, "worker_complete"

    def targets(self):
        return [worker for worker in self._busy if worker.id in self.live]

    def hang_up(self):
        self._redial, self._hung_up_on = True, self.streams

    def _hire_loner(self, calls):
        name = f"{self.name}.{next(self._numbers)}"
        self.history.forgettable.add(name)
        return self._start(Worker(name, name, calls))

    def _start(self, worker, **fields):
        self._workers[worker.id] = worker
        self._emit("worker_started", worker.started(limits={"timeout_ms": 3_600_000}, **fields))
        return worker

    def _finish(self, worker):
        self._end(worker, "worker_complete", worker.result())

    def _end(self, worker, kind, event):
        if not worker.ended:
            worker.ended = True
            self._emit(kind, event)

    def _emit(self, kind, event):
        fact = Fact(event.worker_id, kind, str(event.seq))
        self.history.sent.add(fact)
        self._queued.append((fact, event))
        return fact

    def _act(self):
        random = self.random
        self._busy = [worker for worker in self._busy if not worker.ended]
        if len(self._busy) <= self.crew:
            hire = random.choice([self.hire, self._hire_loner])
            self._busy.append(hire(random.randrange(200)))
        worker, luck = random.choice(self._busy), random.random()
        text = f"{luck} " * random.randrange(40)
        if not worker.calls_left:
            self._finish(worker)
        elif luck < 0.01:
            event = worker.progress(tool_completed={"tool": "t", "result_json": "{"})
            self.history.malformed.add(self._emit("malformed", event))
        elif luck < 0.5:
            self._emit("worker_tool_completed", worker.tool_completed(str(luck), text, tool="t"))
        else:
            self._emit("worker_model_ended", worker.progress(model_ended={"reply": text}))
        worker.calls_left -= 1

    async def talk(self, stub):
        # The echo has a receipt already. Sending it again makes every reconnect a test of Once.
        unreceipted = itertools.chain(self._refused, *self._in_flight, self._queued)
        self._queued = deque([*self._echo, *unreceipted])
        self._in_flight, self._refused, self._acks, self._echo = deque(), [], [], []
        self._redial = False
        call = stub.Work()
        workers = [
            self._workers[name].resumed(started, cursor=self._workers[name].cursor)
            for name, started in self.live.items()
        ]
        await call.write(service_pb2.WorkRequest(resume={"workers": workers}))
        sending = asyncio.create_task(self._send(call))
        try:
            async for frame in call:
                self._receive(frame)
                await self.reading.wait()
        finally:
            sending.cancel()

    async def _send(self, call):
        with contextlib.suppress(*BROKEN):
            while not self._redial:
                await call.write(self._next_frame())
                await asyncio.sleep(self.tick_seconds * self.random.uniform(0.5, 1.5))
            await call.done_writing()

    def _next_frame(self):
        frame = service_pb2.WorkRequest(acks=self._acks)
        self._acks = []
        if self._refused and not self._in_flight:
            self._queued.extendleft(reversed(self._refused))
            self._refused, frame.retry = [], True
        if self._refused or len(self._in_flight) >= _BATCHES_IN_FLIGHT:
            return frame
        if not (self._queued or self.resting):
            for _ in range(self.random.randint(1, self.batch_size)):
                self._act()
        if batch := [self._queued.popleft() for _ in range(min(len(self._queued), 100))]:
            self._in_flight.append(batch)
            frame.events.extend(event for _, event in batch)
        return frame

    def _receive(self, frame):
        self.streams += frame.HasField("welcome")
        for command in frame.commands:
            self._obey(command)
        for each in frame.receipts:
            self._settle(self._in_flight.popleft(), receipts_of(each.receipts))
        for delivery in frame.deliveries:
            if delivery.recipient.worker_id == self.lead.id:
                self.lead.cursor = delivery.cursor
                self.mailbox.append(entry_of(delivery.record))
                if self.mailbox[-1].fact[:2] == self._farewell:
                    self._farewell = None

    def _settle(self, batch, receipts):
        facts = [fact for fact, _ in batch]
        self.history.replies.append(Reply(facts, receipts, behind_refusal=bool(self._refused)))
        for (fact, event), (status, _) in zip(batch, receipts, strict=False):
            self.stored += status == "stored"
            if status == "retry_later":
                self._refused.append((fact, event))
            elif fact.type == "worker_started":
                self.live[fact.worker] = event
            elif not event.HasField("progress"):
                del self.live[fact.worker], self._workers[fact.worker]
            elif fact.worker == self.lead.id and status != "rejected":
                self._echo = [(fact, event)]

    def _obey(self, command):
        name = command.command_id
        if command.steer.text == SAY_IT_TWICE and not (name in self.ignored or self.resting):
            self.ignored.add(name)
            return
        self.history.obeyed[name] = 1
        state = record_pb2.COMMAND_STATE_APPLIED
        if command.HasField("cancel"):
            state = record_pb2.COMMAND_STATE_DELIVERED
            if worker := self._workers.get(command.worker.worker_id):
                self._end(worker, "worker_failed", worker.failed(cancelled=True))
        self._acks.append(service_pb2.Ack(worker=command.worker, command_id=name, state=state))
