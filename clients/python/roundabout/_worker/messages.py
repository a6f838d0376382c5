"""What a worker receives: steers, and the records that it subscribes to."""

import asyncio
import threading
from collections import OrderedDict, deque
from collections.abc import Callable

from roundabout._supervisor import control
from roundabout._supervisor.outcome import Outcome
from roundabout._types.text import RENDER_CHARS, WHOLE_CHARS, fit_lines
from roundabout.v1 import record_pb2

MAX_MESSAGES = 10_000
MAX_BYTES = 32 << 20

# Runs a function as the worker that took the message, from any thread.
ActAsReader = Callable[[Callable[[], object]], object]

_REQUEST_VERBS = {"question": "asks", "help": "needs help", "approval": "wants approval to call"}


class Message:
    """A steer, or a record about this worker or a descendant."""

    def __init__(self, record: record_pb2.Record, act: ActAsReader, address: str) -> None:
        self.record = record
        # "steer", "question", "help", "approval", "ending", or else the record's type.
        self.kind = record.type
        # Whom it is about.
        self.worker_id = record.worker_id
        self.actor = record.actor
        self.tool = record.tool
        self.text = record.preview or _summary(record)
        # Set on a request.
        self.request_id = ""
        self.options: list[str] = []
        self._act = act
        self._address = address
        if record.type == "steer":
            self.text = record.command.steer.text
        elif record.HasField("ending"):
            self.kind = "ending"
        elif record.type == "request_forwarded":
            held = record.request
            self.kind, self.request_id, self.text = held.kind, held.request_id, held.text
            self.options = list(held.options)
        elif record.type == "worker_request":
            asked = record.event.request
            self.kind, self.request_id = asked.WhichOneof("kind") or "", asked.request_id
            self.text = asked.question.text or asked.help.text or self.text
            self.options = list(asked.question.options)
        if self.request_id and self.kind == "permit":
            self.kind = "approval"

    def __repr__(self) -> str:
        return f"<roundabout.Message {self.kind} {self.worker_id}>"

    def __str__(self) -> str:
        if self.kind == "steer":
            return f"Message from {self.actor}: {self.text}"
        if outcome := self.outcome:
            return outcome.render(WHOLE_CHARS)
        if self.request_id:
            what = f"{_REQUEST_VERBS.get(self.kind, 'asks')} {self.tool}".strip()
            options = f" Options: {', '.join(self.options)}" if self.options else ""
            return f"{self.worker_id} {what} (request {self.request_id}): {self.text}{options}"
        what = f"{self.kind.removeprefix('worker_').replace('_', ' ')} {self.tool}".strip()
        return f"{self.worker_id} {what}: {self.text}".removesuffix(": ")

    @property
    def outcome(self) -> Outcome | None:
        """Set on an ending."""
        return Outcome._from(self.record) if self.kind == "ending" else None

    def answer(self, value: object) -> None:
        """Answers a question or a call for help. Raises Refused if someone else was first."""
        self._settle(control.answer, value)

    def approve(self, reason: str = "") -> bool:
        """Lets the call go ahead. Returns False if a guard denied it anyway."""
        return bool(self._settle(control.approve, reason=reason))

    def deny(self, reason: str = "") -> None:
        self._settle(control.deny, reason=reason)

    async def answer_async(self, value: object) -> None:
        await asyncio.to_thread(self.answer, value)

    async def approve_async(self, reason: str = "") -> bool:
        return await asyncio.to_thread(self.approve, reason)

    async def deny_async(self, reason: str = "") -> None:
        await asyncio.to_thread(self.deny, reason)

    def _settle(self, settle: Callable[..., object], *args: object, **options: str) -> object:
        if not self.request_id:
            raise ValueError(f"only a request can be answered, and this message is {self.kind!r}")
        address = self._address or None
        return self._act(lambda: settle(self.request_id, *args, **options, address=address))


def _summary(record: record_pb2.Record) -> str:
    """At full verbosity a record may have no preview."""
    progress = record.event.progress
    return (
        progress.note.text
        or progress.started.task
        or progress.spawned.task
        or progress.idle.reason
        or progress.waiting.reason
        or progress.tool_selected.reason
        or progress.tool_started.args_json
        or progress.tool_completed.result_json
        or progress.tool_failed.message
        or progress.model_ended.reply
        or progress.document_proposal.edit.text
        or record.event.request.permit.args_json
        or record.alert.message
        or record.guard.message
        or record.command.steer.text
        or record.command.answer.value_json
        or record.command.reason
        or record.revision.reason
    )


class Messages(list[Message]):
    """A list that also renders as text for a model."""

    # How many were lost before these, because too many were left unread.
    dropped = 0

    def render(self, max_chars: int = RENDER_CHARS) -> str:
        """Steers come first, then requests. Empty if there is nothing to tell."""
        ordered = sorted(self, key=lambda each: (each.kind != "steer", not each.request_id))
        lost = [f"({self.dropped} older messages were dropped)"] if self.dropped else []
        return fit_lines([*map(str, ordered), *lost], max_chars)

    def __str__(self) -> str:
        return self.render()


class Inbox:
    """Unread records. When full, it drops endings and requests last, and never drops steers."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._steers: list[record_pb2.Record] = []
        self._important: deque[tuple[int, record_pb2.Record]] = deque()
        self._other: deque[tuple[int, record_pb2.Record]] = deque()
        self._arrivals = 0
        self._bytes = 0
        self._dropped = 0
        self._inferred: OrderedDict[str, int] = OrderedDict()

    def __bool__(self) -> bool:
        return bool(self._steers or self._important or self._other)

    def add_steer(self, command: record_pb2.Command) -> None:
        steer = record_pb2.Record(
            type="steer", worker_id=command.worker.worker_id, actor=command.actor, command=command
        )
        with self._lock:
            self._steers.append(steer)

    @property
    def has_steers(self) -> bool:
        return bool(self._steers)

    def take_steers(self) -> list[record_pb2.Record]:
        with self._lock:
            taken, self._steers = self._steers, []
        return taken

    def add(self, record: record_pb2.Record) -> None:
        if self._repeats_an_ending(record):
            return
        important = record.HasField("ending") or record.type in (
            "worker_request",
            "request_forwarded",
        )
        with self._lock:
            self._arrivals += 1
            (self._important if important else self._other).append((self._arrivals, record))
            self._bytes += record.ByteSize()
            while len(self._important) + len(self._other) > MAX_MESSAGES or self._bytes > MAX_BYTES:
                self._bytes -= (self._other or self._important).popleft()[1].ByteSize()
                self._dropped += 1

    @property
    def has_records(self) -> bool:
        return bool(self._important or self._other)

    def take(self, *, steers: bool = True) -> tuple[list[record_pb2.Record], int]:
        """Everything unread, and how many were dropped."""
        with self._lock:
            records = [record for _, record in sorted([*self._important, *self._other])]
            if steers:
                records[:0], self._steers = self._steers, []
            taken = records, self._dropped
            self._important.clear()
            self._other.clear()
            self._bytes = self._dropped = 0
        return taken

    def _repeats_an_ending(self, record: record_pb2.Record) -> bool:
        if record.type in ("worker_started", "worker_revived"):
            self._inferred.pop(record.worker_id, None)
        if not record.HasField("ending"):
            return False
        ending, told = record.ending, self._inferred.pop(record.worker_id, None)
        if ending.inferred:
            self._inferred[record.worker_id] = ending.outcome
            if len(self._inferred) > MAX_MESSAGES:
                self._inferred.popitem(last=False)
        return bool(ending.corrects) and told == ending.outcome
