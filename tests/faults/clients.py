"""The clients of a trial. Each follows the protocol and writes what happens into the history."""

import asyncio
import contextlib
import itertools
import math
import os
import sys
from collections import deque
from pathlib import Path

import grpc

from roundabout.v1 import event_pb2, record_pb2, service_pb2
from roundabout.v1.service_pb2_grpc import EventServiceStub
from tests.faults.history import GAP, Fact, Order, Receipt, Reply, entry_of
from tests.support.events import Sender

PATIENCE_SECONDS = 60
# A raw worker ignores the first copy of a steer with this text.
SAY_IT_TWICE = "say it twice"

_OPTIONS = (
    ("grpc.max_receive_message_length", 16 << 20),
    ("grpc.use_local_subchannel_pool", 1),
    ("grpc.enable_http_proxy", 0),
    ("grpc.initial_reconnect_backoff_ms", 100),
    ("grpc.max_reconnect_backoff_ms", 100),
    # A fixed window keeps a slow reader's backlog on the sidecar's side.
    ("grpc.http2.bdp_probe", 0),
)
_BROKEN = grpc.RpcError, asyncio.InvalidStateError
_STATUSES = {
    number: name.removeprefix("RECEIPT_STATUS_").lower()
    for name, number in service_pb2.ReceiptStatus.items()
}
_BATCHES_IN_FLIGHT = 8


@contextlib.asynccontextmanager
async def connection(address):
    async with grpc.aio.insecure_channel(address, _OPTIONS) as channel:
        yield EventServiceStub(channel)


def _receipts(receipts):
    return [Receipt(_STATUSES[each.status], each.position) for each in receipts]


class Client:
    """Talks to the sidecar, on a new connection whenever the last one breaks."""

    redial_seconds = 0.05

    def __init__(self, name, address, history, random):
        self.name, self.address, self.history, self.random = name, address, history, random

    async def run(self):
        while True:
            with contextlib.suppress(*_BROKEN):
                async with connection(self.address) as stub:
                    await self.talk(stub)
            await asyncio.sleep(self.redial_seconds * self.random.uniform(0.5, 1.5))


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
        with contextlib.suppress(*_BROKEN):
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
            self._settle(self._in_flight.popleft(), _receipts(each.receipts))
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


class Publisher(Client):
    """A source with no stream and no sequence numbers, which sends some batches twice."""

    resting = False

    def __init__(self, *common):
        super().__init__(*common)
        self._worker = Sender(self.name, self.name, attempt="")
        self._keys = map("key-{}".format, itertools.count())
        self._batch = []

    @property
    def settled(self):
        return not self._batch

    async def talk(self, stub):
        while True:
            await asyncio.sleep(0.05)
            if not (self._batch or self.resting):
                keys = itertools.islice(self._keys, self.random.randint(1, 8))
                self._batch = [Fact(self.name, "worker_model_ended", key) for key in keys]
                self.history.sent.update(self._batch)
            if self._batch:
                await self._publish(stub)

    async def _publish(self, stub):
        events = [
            self._worker.event(progress={"model_ended": {}}, idempotency_key=fact.label)
            for fact in self._batch
        ]
        response = await stub.Publish(service_pb2.PublishRequest(events=events))
        receipts = _receipts(response.receipts)
        self.history.replies.append(Reply(self._batch, receipts))
        if receipts[-1].status != "retry_later" and self.random.random() < 0.8:
            self._batch = []


class Monitor(Client):
    """Follows the whole log, or one lead worker and its children, and resumes by cursor."""

    def __init__(self, *common, pause_seconds=0, scope=None):
        super().__init__(*common)
        self._roots = []
        if scope:
            self.history.scopes[self.name] = scope
            self._roots = [Sender(scope, scope).ref]
        self.pause_seconds, self.cursor = pause_seconds, ""
        self.view = self.history.views[self.name] = []
        self.applied = set()
        self.reading = asyncio.Event()
        self.reading.set()

    def has_reached(self, position):
        return self.view and (self.view[-1] is GAP or self.view[-1].position >= position)

    async def talk(self, stub):
        full = {"verbosity": event_pb2.VERBOSITY_FULL}
        scope = {"workers": self._roots}
        subscribe = {"scope": scope, "cursor": self.cursor, "filter": full, "check_in_ms": 500}
        async for frame in stub.Monitor(iter([service_pb2.MonitorRequest(subscribe=subscribe)])):
            if frame.HasField("gap"):
                self.view.append(GAP)
            entries = list(map(entry_of, frame.records.records))
            self.view += entries
            self.applied.update(f.label for _, f in entries if f.type == "command_applied")
            self.cursor = frame.cursor or self.cursor
            await asyncio.sleep(self.pause_seconds)
            await self.reading.wait()


class Supervisor:
    def __init__(self, stub, history):
        self._stub, self._history = stub, history
        self._numbers = itertools.count()

    async def steer_all(self, refs):
        steers = set()
        for start in range(0, len(refs), 100):
            steers.update(await asyncio.gather(*map(self.steer, refs[start : start + 100])))
        return steers - {None}

    async def steer(self, ref, text=""):
        name = f"steer-{next(self._numbers)}"
        return await self._order(name, ref, "steer", {"text": text or name})

    async def cancel(self, ref, *, on_full_disk=False):
        return await self._order(f"cancel-{next(self._numbers)}", ref, "cancel", {}, on_full_disk)

    async def _order(self, name, ref, kind, body, on_full_disk=False):
        """Repeats the command until it is answered. Returns its id if it was accepted."""
        request = service_pb2.CommandRequest(
            command_id=name, reason=name, target=ref, **{kind: body}
        )
        accepted = False
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(PATIENCE_SECONDS):
                while (accepted := await self._try(request)) is None:
                    await asyncio.sleep(0.05)
        self._history.orders.append(Order(name, ref.worker_id, kind, bool(accepted), on_full_disk))
        return name if accepted else None

    async def _try(self, request):
        try:
            await self._stub.Command(request)
        except grpc.RpcError as error:
            refusals = "FAILED_PRECONDITION", "NOT_FOUND", "RESOURCE_EXHAUSTED"
            return False if error.code().name in refusals else None
        return True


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
        pipe = asyncio.subprocess.PIPE
        self.process = await asyncio.create_subprocess_exec(
            *(sys.executable, "-P", Path(__file__).with_name("agent.py")),
            env=os.environ | self._variables,
            stdin=pipe,
            stdout=pipe,
        )
        try:
            async for line in self.process.stdout:
                match line.decode().split():
                    case ["called"]:
                        self.history.calls_made[self.name] += 1
                    case ["obeyed", command_id]:
                        self.history.obeyed[command_id] += 1
                    case ["resting"]:
                        self.resting = True
            self.history.exit_statuses[self.name] = await self.process.wait()
        finally:
            if self.process.returncode is None:
                self.process.kill()
            self.process.stdin.close()
            await self.process.communicate()
