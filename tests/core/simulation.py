"""The pure core, driven as the writer drives it, with no daemon, database or real clock."""

import copy
import functools
import itertools
import random
from collections import defaultdict

import msgspec
import pytest

from roundabout.v1 import service_pb2 as pb
from roundabout.v1.record_pb2 import Record, RunChange
from roundabout.v1.state_pb2 import RefusalCode
from roundabout_sidecar.core import events
from roundabout_sidecar.core.control import commands, inbox
from roundabout_sidecar.core.detectors import timers
from roundabout_sidecar.core.lifecycle import documents, presence, runs
from roundabout_sidecar.core.policy import parse_policy
from roundabout_sidecar.core.state import Now
from roundabout_sidecar.core.views import worker_view
from roundabout_sidecar.core.world import World
from roundabout_sidecar.errors import Refused
from roundabout_sidecar.intake.intake import Intake
from tests.support.events import Sender

START = 1_800_000_000_000_000
OBEYS = ["interrupt", "pause"]
LOG_ID = "0123456789abcdef"
POLICY = """
[sidecar]
max_live_workers = 5
[stuck]
ladder = ["notify", "steer", "interrupt", "block", "cancel"]
[loop]
ladder = ["notify", "block"]
threshold = 4
polling_seconds = 20
[budget]
ladder = ["block", "cancel"]
[lost]
abandoned_seconds = 200
[control]
request_seconds = 300
[workers.other]
budget.ladder = ["pause"]
deadline.ladder = ["pause"]
[workers.thrifty.budget]
calls = 3
[tools.deploy]
approval = "person"
cost_usd = 0.1
[prices.m]
input = 1000
output = 1000
"""


class Core:
    def __init__(self, policy=POLICY):
        self.world = World(parse_policy(policy), Now(START, START))
        self.intake = Intake(self.world.policy, b"key", {})
        self._numbers = itertools.count()

    def apply(self, event, stream_id=0):
        """Returns the receipt."""
        receipt = events.apply(self.world, self.intake.admit(copy.deepcopy(event)), stream_id)
        if isinstance(receipt, int):
            return pb.Receipt(status=events.STORED, position=receipt)
        return receipt

    def store(self, *given, stream_id=0):
        for event in given:
            receipt = self.apply(event, stream_id)
            assert receipt.status == events.STORED, receipt
        timers.run_due_checks(self.world)

    def command(self, worker_id, **fields):
        request = pb.CommandRequest(command_id=f"c{next(self._numbers)}", **fields)
        response = commands.execute(self.world, request, ("default", "r1", worker_id))
        timers.run_due_checks(self.world)
        return response

    def advance(self, seconds):
        world = self.world
        end = world.now.monotonic + round(seconds * 1e6)
        timers.run_due_checks(world)
        while world.now.monotonic < end:
            step = min(end, world.next_wake)
            world.now = Now(step, step)
            timers.run_due_checks(world)

    def worker(self, worker_id):
        return self.world.workers["default", "r1", worker_id]

    def view(self, worker_id):
        return worker_view(self.worker(worker_id).state, self.world.now)

    def terms(self, worker_id):
        """The last that were pushed to it."""
        pushed = [terms for _, terms in self.world.changes.terms]
        return [each for each in pushed if each.worker.worker_id == worker_id][-1]

    def sent(self, kind):
        return [each for _, each in self.world.changes.commands if each.HasField(kind)]

    def refusal(self, worker_id, **fields):
        """The code and the message. The command must have left no record."""
        before = self.world.position
        with pytest.raises(Refused) as raised:
            self.command(worker_id, **fields)
        assert self.world.position == before
        return RefusalCode.Name(raised.value.code).removeprefix("REFUSAL_CODE_"), str(raised.value)

    def records(self, *types):
        entries = self.world.changes.entries
        return [entry.record for entry in entries if not types or entry.type in types]

    def exported(self):
        """The log, as Timeline gives it."""
        log = [Record.FromString(entry.seal()) for entry in self.world.changes.entries]
        for record in log:
            record.origin_log, record.origin_position = LOG_ID, record.position
            record.origin_cause = record.cause
        return log


def shown(world):
    """All that the API would show of the workers, runs and documents."""
    found = {}
    for worker in world.workers.values():
        if worker.state.known:
            # Only a worker's own node keeps the answers to its routine permits.
            recorded = {key: kept for key, kept in worker.state.inbox.items() if not kept.quiet}
            view = worker_view(msgspec.structs.replace(worker.state, inbox=recorded), world.now)
            for alert in view.alerts:
                if alert.kind == "loop":
                    # Its count rises with each repeat, which only the detector's memory holds.
                    alert.message = ""
            found[worker.state.id] = view, worker.state.checkpoint
    for run in (run for owner in world.owners.values() for run in owner.runs.values()):
        if (run.state.declared, run.state.labels) != ("", {}):
            found["run"] = run.state.declared, run.state.closing, dict(run.state.labels)
    for (_, name), document in world.documents.items():
        if document.revision or document.proposals:
            found[name] = msgspec.json.encode(document)
    return found


def stored(world):
    """All that a commit would store of the known workers, and where each is connected."""
    return {
        worker.state.id: (msgspec.json.encode(worker.state), worker.stream_id)
        for worker in world.workers.values()
        if worker.state.known or worker.children
    }


class RandomRun:
    """Workers and a supervisor that do anything, allowed or not, in a seeded order."""

    def __init__(self, core, seed):
        self.core, self.random = core, random.Random(seed)
        self.names = [f"w{number}" for number in range(6)]
        self.senders = {}
        self.streams = defaultdict(int)
        self.numbers = itertools.count(1)

    def step(self):
        pick = self.random.choices(
            (
                self.send,
                self.command,
                self.acknowledge,
                self.wait,
                self.cut,
                self.revise,
                self.close,
            ),
            (70, 14, 6, 8, 3, 2, 1),
        )[0]
        try:
            pick()
        except Refused:
            return
        timers.run_due_checks(self.core.world)

    def send(self):
        self.core.apply(*self.event())

    def event(self):
        """The next event, and the stream that it comes on."""
        choice, name = self.random.choice, self.random.choice(self.names)
        if name not in self.senders or self.random.random() < 0.06:
            attempt = choice(["", *[f"a{next(self.numbers)}"] * 4])
            self.senders[name] = Sender(name, attempt=attempt)
            self.streams[name] = next(self.numbers) if attempt and choice([0, 1, 1]) else 0
            if self.random.random() < 0.8:
                return self.start(self.senders[name]), self.streams[name]
        sender, call, other = self.senders[name], choice(["c1", "c2", "c3"]), choice(self.names)
        request, tool = f"q{self.random.randrange(40)}", choice(["search", "search", "deploy"])
        permit = {
            "call_id": call,
            "tool": choice([tool, ""]),
            "reserve_micro_usd": choice([0, 40_000]),
        }
        cancelled = functools.partial(sender.failed, cancelled=True, still_running=[call])
        makers = [
            lambda: self.start(sender),
            lambda: sender.spawned(other, **self.description()),
            lambda: sender.note(choice(["", "busy"]), checkpoint_json=choice(["", "1"])),
            lambda: sender.note("", fraction=self.random.random()),
            lambda: sender.progress(idle={}),
            lambda: sender.progress(waiting={"waits": choice([0, 1, 2])}),
            lambda: sender.progress(tool_selected={"call_id": call, "tool": tool}),
            *[lambda: sender.tool_started(call, tool, traits={"polling": call == "c3"})] * 4,
            *[lambda: sender.tool_completed(call)] * 3,
            lambda: sender.tool_failed(call, cost_micro_usd=choice([0, 500])),
            lambda: sender.tool_failed(call, error_type="Interrupted", still_running=True),
            lambda: sender.progress(tool_exited={"call_id": call}),
            lambda: sender.progress(model_started={"call_id": call, "model": "m"}),
            lambda: sender.usage(
                call, model=choice(["m", "", "odd"]), input_tokens=choice([0, 30])
            ),
            lambda: sender.progress(
                omitted={"calls": 2, "turns": 1, "usage": [{"output_tokens": 5}]}
            ),
            lambda: sender.request(request, question={"text": "which?", "options": ["a"]}),
            *[lambda: sender.request(request, permit=permit)] * 2,
            lambda: sender.progress(withdrawn={"request_id": self.open_request(name)}),
            lambda: sender.progress(document_proposal={"document": "notes", "edit": {"text": "x"}}),
            lambda: choice([sender.result, sender.failed, cancelled])(),
        ]
        return choice(makers)(), self.streams[name]

    def start(self, sender):
        parent_id = self.random.choice(["", *self.names])
        obeys = self.random.choice([[], OBEYS, OBEYS])
        return sender.started(parent_id=parent_id, obeys=obeys, **self.description())

    def description(self):
        choice = self.random.choice
        limits = [{}, {}, {"cost_micro_usd": choice([50_000, 300_000])}, {"timeout_ms": 90_000}]
        return {
            "name": choice(["", "thrifty", "other"]),
            "labels": {f"k{next(self.numbers)}": "v" for _ in range(choice([0, 1, 40]))},
            "limits": choice(limits),
            **choice([{}, {}, {"grants": {"names": ["search"]}}]),
        }

    def any_worker(self):
        return self.core.world.worker(("default", "r1", self.random.choice(self.names)))

    def open_request(self, name):
        worker = self.core.world.worker(("default", "r1", name))
        return self.random.choice([*worker.state.requests] or ["q0"])

    def command(self):
        name = self.random.choice(self.names)
        answer = {"request_id": self.open_request(name), "verdict": self.random.choice([1, 2, 3])}
        kinds = [
            {"cancel": {"force": self.random.random() < 0.3}},
            {"interrupt": {}},
            {"pause": {}},
            {"resume": {}},
            {"limit": {"limits": self.random.choice([{"cost_micro_usd": 100_000}, {"calls": 6}])}},
            {"steer": {"text": "left"}},
            *[{"revoke": {}}, {"answer": answer}] * 2,
        ]
        self.core.command(name, **self.random.choice(kinds))

    def acknowledge(self):
        worker = self.any_worker()
        for kept in inbox.pending(worker):
            reached, unable = self.random.choice([2, 3]), self.random.choice(["", "", "too deep"])
            inbox.acknowledge(self.core.world, worker, kept.id, reached, unable)

    def wait(self):
        self.core.advance(self.random.choice([1, 5, 20, 40, 100]))

    def cut(self):
        worker = self.any_worker()
        presence.detach(self.core.world, worker, worker.stream_id)
        if self.streams[worker.state.id]:
            self.streams[worker.state.id] = next(self.numbers)

    def revise(self):
        world = self.core.world
        run = world.run("default", "r1")
        document = world.document(run, "notes")
        request = pb.ReviseDocumentRequest(
            document="notes",
            writer="editor",
            base_revision=document.revision,
            proposal=self.random.choice([0, *document.proposals]),
            edits=self.random.choice([[], [{"text": "y"}]]),
        )
        documents.revise(world, run, request, None)

    def close(self):
        world, change = self.core.world, RunChange(labels={"n": str(next(self.numbers))})
        runs.update(world, world.run("default", "r1"), self.random.randrange(4), change, "someone")
