"""A raw Work stream that asks before each call, and makes every call that it is allowed to."""

import asyncio
import contextlib
import itertools
import json
import time
from collections import Counter

from roundabout.v1 import event_pb2, record_pb2, service_pb2
from tests.faults.clients.base import BROKEN, Client
from tests.faults.enforced.history import COST_MICRO_USD, MODEL, QUESTION, Call, Terms
from tests.support.events import Sender

LIMIT = 5
# How long a model call takes, and the pause between jobs and between heartbeats.
_PACE_SECONDS, _PAUSE_SECONDS = 0.03, 0.1


class RawAgent(Client):
    """Repeats one job, with a new worker each time, and one batch in flight."""

    def __init__(self, *common, job):
        super().__init__(*common)
        self.job, self.rounds = job, Counter({job: 0})
        self.done = self._resting = False
        self._numbers = itertools.count()
        self._awake, self._ready = asyncio.Event(), asyncio.Event()
        self._awake.set()
        self._batch, self._acks, self._answers = [], [], {}
        # The worker's events that have receipts.
        self._standing, self.spent = [], 0

    def rest(self):
        self._resting = True

    @contextlib.contextmanager
    def frozen(self):
        self._awake.clear()
        try:
            yield
        finally:
            self._awake.set()

    async def work(self):
        while not self._resting:
            await getattr(self, f"_{self.job}")()
            await self._report(self._worker.failed(cancelled=self._cancelled))
            await self._end_round()
        self.done = True

    # Jobs

    async def _tools(self):
        await self._start(grants=["deploy", "release"])
        await self._ask(QUESTION, "erase", "deploy", "release")

    async def _permits(self):
        """Asks for several at once, and names no call in them."""
        await self._start(limit=LIMIT)
        while self.spent < 2 * LIMIT and (granted := await self._ask(MODEL, MODEL, MODEL)):
            await self._spend(granted)

    async def _steady(self):
        """Policy cancels a worker of this name when it is stuck."""
        await self._start(name="steady")
        while not (self._resting or self._cancelled):
            await self._report(self._worker.note())
            await self._end_round()

    async def _metered(self):
        await self._start(limit=LIMIT)
        while self.spent < 2 * LIMIT and not self._cancelled:
            self._settle(self._new_call(MODEL), "ran")
            await self._spend(1)

    # Steps

    async def _end_round(self):
        self.rounds[self.job] += 1
        await asyncio.sleep(_PAUSE_SECONDS)

    def _new_id(self):
        return f"{self.name}-{next(self._numbers)}"

    async def _start(self, limit=None, grants=None, name=""):
        worker = self._new_id()
        self.history.terms[worker] = Terms(worker, "", time.monotonic(), limit, grants, True)
        self._worker, self._cancelled = Sender(worker, worker), False
        limits = {"cost_micro_usd": limit and limit * COST_MICRO_USD}
        grants = grants and {"names": grants}
        await self._report(self._worker.started(name=name, limits=limits, grants=grants))

    def _new_call(self, tool, thread=0, *, permit=False):
        worker = self._worker.ref.worker_id
        call = Call(self._new_id(), worker, self.name, str(thread), tool, time.monotonic(), permit)
        self.history.calls[call.id] = call
        return call

    def _settle(self, call, outcome):
        self.history.calls[call.id] = call._replace(outcome=outcome, settled_at=time.monotonic())

    async def _ask(self, *tools):
        """Returns how many were granted."""
        calls = [self._new_call(tool, thread, permit=True) for thread, tool in enumerate(tools)]
        self._answers = {call.id: asyncio.get_running_loop().create_future() for call in calls}
        await self._report(*(self._worker.request(call.id, **_request(call)) for call in calls))
        return (await asyncio.gather(*self._answers.values())).count("ran")

    async def _spend(self, calls):
        await asyncio.sleep(_PACE_SECONDS)
        usage = {"input_tokens": 1, "cost_micro_usd": COST_MICRO_USD}
        await self._report(*(self._worker.usage(**usage) for _ in range(calls)))

    async def _report(self, *events):
        self._batch, self._sent, self._receipted = events, False, asyncio.Event()
        self._ready.set()
        await self._receipted.wait()

    # The stream

    async def talk(self, stub):
        await self._awake.wait()
        self._sent = False
        call = stub.Work()
        await call.write(service_pb2.WorkRequest(resume={"workers": self._resumed()}))
        sending = asyncio.create_task(self._send(call))
        try:
            async for frame in call:
                await self._awake.wait()
                for command in frame.commands:
                    self._obey(command)
                for each in frame.receipts:
                    if each.receipts[-1].status == service_pb2.RECEIPT_STATUS_RETRY_LATER:
                        return
                    self._on_receipts()
        finally:
            sending.cancel()

    def _resumed(self):
        if not self._standing:
            return []
        started, *requests = self._standing
        answers = self._answers.items()
        waiting = {request_id for request_id, answer in answers if not answer.done()}
        unanswered = [each for each in requests if each.request.request_id in waiting]
        usage = {"model": "m", "turns": self.spent, "cost_micro_usd": self.spent * COST_MICRO_USD}
        earlier = {"turns": self.spent, "usage": [usage]} if self.spent else {}
        return [self._worker.resumed(started, *unanswered, earlier=earlier)]

    async def _send(self, call):
        with contextlib.suppress(*BROKEN):
            while await self._awake.wait():
                events = [] if self._sent else self._batch
                frame = service_pb2.WorkRequest(events=events, acks=self._acks)
                self._sent, self._acks = True, []
                self._ready.clear()
                await call.write(frame)
                with contextlib.suppress(TimeoutError):
                    async with asyncio.timeout(_PAUSE_SECONDS):
                        await self._ready.wait()

    def _on_receipts(self):
        for event in self._batch:
            if event.HasField("failed"):
                self._standing, self.spent = [], 0
            elif event.progress.HasField("model_ended"):
                self.spent += 1
            elif not event.progress.HasField("note"):
                self._standing.append(event)
        self._batch = []
        self._receipted.set()

    def _obey(self, command):
        if command.HasField("cancel"):
            self._cancelled |= command.worker == self._worker.ref
            return
        answer = command.answer
        if (waiting := self._answers.get(answer.request_id)) and not waiting.done():
            waiting.set_result(_outcome(answer))
            self._settle(self.history.calls[answer.request_id], waiting.result())
        applied = {"command_id": command.command_id, "state": record_pb2.COMMAND_STATE_APPLIED}
        self._acks.append({"worker": command.worker, **applied})


def _request(call):
    if call.tool == QUESTION:
        return {"question": {"text": call.id}}
    if call.tool == MODEL:
        return {"permit": {"reserve_micro_usd": COST_MICRO_USD}}
    approval = event_pb2.APPROVAL_PERSON if call.tool == "deploy" else None
    arguments = json.dumps({"call_id": call.id})
    return {"permit": {"tool": call.tool, "args_json": arguments, "approval": approval}}


def _outcome(answer):
    if answer.verdict == record_pb2.VERDICT_ANSWERED:
        return json.loads(answer.value_json)
    return "ran" if answer.verdict == record_pb2.VERDICT_GRANTED else answer.rule or "refused"
