"""One attempt's events: their numbering, and the state to send again on a reconnect."""

import copy
from typing import Any, Protocol

from roundabout._types.feedback import Receipt
from roundabout._types.options import Identity, random_id
from roundabout._types.permissions import Catalogue
from roundabout.v1 import event_pb2, record_pb2, service_pb2, state_pb2

# An event's kind is the name of its field in Progress, or else in Event.
ENDINGS = frozenset({"result", "failed"})
_NOT_PROGRESS = ENDINGS | {"request"}
CALL_STARTS = frozenset({"tool_started", "model_started"})
_TOOL_ENDS = frozenset({"tool_completed", "tool_failed"})
CALL_ENDS = _TOOL_ENDS | {"model_ended"}

_PAYLOADS = ("task", "args_json", "result_json", "message", "traceback", "prompt", "reply")
_SMALL_PAYLOAD_CHARS = 256
_USAGE_KIND = ("model", "provider", "service_tier", "estimated")
# A parent whose subscription leaves out endings never learns that a child has ended.
_MAX_SPAWNS = 10_000
# The approximate memory overhead of one event in Python and protobuf.
_OVERHEAD_BYTES = 700


class Listener(Protocol):
    """Receives the sidecar's messages for one attempt. Called under a lock: it must not block."""

    def on_command(self, command: record_pb2.Command) -> bool:
        """Called once per command, but an answer may repeat. Returns whether it is now applied."""

    def on_terms(self, terms: state_pb2.Terms) -> None: ...

    def on_catalogue(self, catalogue: Catalogue) -> None: ...

    def on_delivery(self, record: record_pb2.Record) -> None: ...

    def on_receipt(self, entry: "Entry", reply: service_pb2.Receipt | None) -> None:
        """For events that have a Receipt or were rejected. No reply means that it was shed."""

    def on_outage(self) -> None:
        """A stream has broken, or could not be opened."""

    def on_answered(self) -> None:
        """The sidecar has sent something. Called once for each Sink.await_answer()."""

    def on_opened(self) -> None:
        """Started has its receipt, or the sidecar is unresponsive. May be called again."""


class Entry:
    """An event that awaits its receipt. Its Event is built later, off the caller's thread."""

    __slots__ = ("attempt", "detail", "kind", "receipt", "sent", "seq", "size", "time_us")

    def __init__(
        self,
        attempt: "Attempt",
        seq: int,
        time_us: int,
        kind: str,
        detail: Any,
        receipt: Receipt | None = None,
    ) -> None:
        self.receipt = receipt
        self.attempt = attempt
        self.seq = seq
        self.time_us = time_us
        self.kind = kind
        self.detail = detail
        self.size: int = detail.ByteSize() + _OVERHEAD_BYTES
        self.sent = False

    @property
    def settled(self) -> bool:
        """Whether it, or the Omitted that replaced it, has a receipt."""
        return self.attempt.receipted_seq >= self.seq

    def write_to(self, event: event_pb2.Event) -> None:
        attempt = self.attempt
        event.owner, event.run_id, event.worker_id, _ = attempt.identity
        event.time_us = self.time_us
        if attempt.forked_copy:
            event.idempotency_key = f"{attempt.id}:{self.seq}"
        else:
            event.attempt, event.seq = attempt.id, self.seq
        holder = event if self.kind in _NOT_PROGRESS else event.progress
        getattr(holder, self.kind).CopyFrom(self.detail)

    def without_payloads(self) -> "Entry":
        """Drops whole fields, since a cut could leave half a secret that redaction would miss."""
        large = [f for f in _PAYLOADS if len(getattr(self.detail, f, "")) > _SMALL_PAYLOAD_CHARS]
        if not large:
            return self
        detail = copy.deepcopy(self.detail)
        for field in large:
            # Empty means absent, so two omitted payloads are not mistaken for the same one.
            detail.ClearField(field)
        return Entry(self.attempt, self.seq, self.time_us, self.kind, detail, self.receipt)


class Tally:
    """Sums events into an Omitted."""

    def __init__(self) -> None:
        self.total = event_pb2.Omitted()
        self._usage: dict[tuple[object, ...], event_pb2.Usage] = {}

    def add(self, entry: Entry) -> None:
        kind, detail, total = entry.kind, entry.detail, self.total
        if kind == "omitted":
            total.events += detail.events
            total.calls += detail.calls
            total.failed_calls += detail.failed_calls
            total.turns += detail.turns
            for usage in detail.usage:
                self._add_usage(usage, usage.turns)
            return
        total.events += 1
        if kind == "model_ended":
            total.turns += 1
            # A call that failed with no usage was free. Any other is unmeasured.
            if not detail.error or _is_measured(detail.usage):
                self._add_usage(detail.usage, turns=1)
        elif kind in CALL_ENDS:
            total.calls += 1
            total.failed_calls += kind == "tool_failed"
            if detail.HasField("cost_micro_usd"):
                self._add_usage(event_pb2.Usage(cost_micro_usd=detail.cost_micro_usd), turns=0)

    def _add_usage(self, usage: event_pb2.Usage, turns: int) -> None:
        priced = usage.HasField("cost_micro_usd")
        kind = {name: getattr(usage, name) for name in _USAGE_KIND}
        key = (*kind.values(), priced, _is_measured(usage))
        if (total := self._usage.get(key)) is None:
            total = self._usage[key] = self.total.usage.add(**kind)
        total.turns += turns
        total.input_tokens += usage.input_tokens
        total.cache_read_tokens += usage.cache_read_tokens
        total.cache_write_tokens += usage.cache_write_tokens
        total.cache_write_1h_tokens += usage.cache_write_1h_tokens
        total.output_tokens += usage.output_tokens
        if priced:
            total.cost_micro_usd += usage.cost_micro_usd


def _is_measured(usage: event_pb2.Usage) -> bool:
    cached = usage.cache_read_tokens + usage.cache_write_tokens
    return usage.input_tokens + cached + usage.output_tokens > 0 or usage.HasField("cost_micro_usd")


class Attempt:
    """One execution of a worker in this process."""

    def __init__(self, identity: Identity, listener: Listener) -> None:
        self.identity = identity
        self.listener = listener
        self.id = random_id()
        self.last_seq = 0
        self.receipted_seq = 0
        self.unreceipted = 0
        self.idle = False
        # It will emit nothing more, but for the ends of calls that are still running.
        self.closed = False
        # Inherited through fork(): it adds events to the original's attempt, but cannot end it.
        self.forked_copy = False
        self.ending_replaced = False
        # The sidecar rejected its Started.
        self.rejected = False
        # It has a limit that only a sidecar can enforce, and goes on without one.
        self.fails_open = False
        # Its calls wait for the receipts of earlier spend.
        self.metered = False
        # A tool call is spend even if it has no cost.
        self.counts_calls = False
        # The furthest state acknowledged, by command id.
        self.commands: dict[str, record_pb2.CommandState.ValueType] = {}
        # Why it cannot obey a command, by command id.
        self.unable: dict[str, str] = {}
        # The ids of tool calls that have a start and no end.
        self._unended: set[str] = set()
        # Those that have an end while their code runs on, and those that outlast the ending.
        self._abandoned: set[str] = set()
        self._outlasting: set[str] = set()
        # The cursor of the last delivery.
        self.cursor = ""
        # Unanswered requests, by id. Each has its entry once it is stored.
        self.requests: dict[str, Entry | None] = {}
        self._started: Entry | None = None
        self._open_calls: dict[str, Entry] = {}
        self._spawns: dict[str, Entry] = {}
        self._waiting: Entry | None = None
        self._idle: Entry | None = None
        self._earlier = Tally()

    @property
    def ref(self) -> record_pb2.WorkerRef:
        owner, run_id, worker_id, _ = self.identity
        return record_pb2.WorkerRef(owner=owner, run_id=run_id, worker_id=worker_id)

    @property
    def resumable(self) -> bool:
        return self._started is not None

    def become_forked_copy(self) -> None:
        self.forked_copy, self.id, self.unreceipted = True, random_id(), 0
        self.stop_resuming()

    def stop_resuming(self) -> None:
        self._started = None

    def admit(self, kind: str, detail: Any) -> tuple[str, Any] | None:
        """What to send for an event, if anything. A call gets one end, whichever comes first."""
        if kind in _TOOL_ENDS:
            return self._admit_end(kind, detail)
        if self.closed:
            return None
        if kind == "tool_started":
            self._unended.add(detail.call_id)
        elif kind == "failed" and detail.still_running:
            self._outlasting = self._unended.intersection(detail.still_running)
            detail.still_running[:] = sorted(self._outlasting)
        self.closed, self.idle = kind in ENDINGS, kind == "idle"
        return kind, detail

    def _admit_end(self, kind: str, detail: Any) -> tuple[str, Any] | None:
        call_id, runs_on = detail.call_id, kind == "tool_failed" and detail.still_running
        if runs_on and call_id not in self._unended:
            return None
        if call_id in self._abandoned:
            self._abandoned.remove(call_id)
            return "tool_exited", event_pb2.ToolExited(call_id=call_id)
        self._unended.discard(call_id)
        if self.closed and call_id not in self._outlasting:
            return None
        self._outlasting.discard(call_id)
        if runs_on:
            self._abandoned.add(call_id)
        self.idle = False
        return kind, detail

    @property
    def has_calls_running(self) -> bool:
        """Whether calls that the sidecar shows as still running have yet to end."""
        return bool(self._outlasting or self._abandoned)

    def takes_end_of(self, call_id: str) -> bool:
        return not self.closed or call_id in self._outlasting or call_id in self._abandoned

    def is_spend(self, kind: str, detail: Any) -> bool:
        """Whether the sidecar may answer this event with a cancel for a limit."""
        if kind in ("model_ended", "started"):
            return True
        return kind in CALL_ENDS and (self.counts_calls or detail.HasField("cost_micro_usd"))

    def forget_spawn(self, child_id: str) -> None:
        if spawn := self._spawns.pop(child_id, None):
            self._earlier.add(spawn)

    def stored(self, entry: Entry) -> None:
        if self._idle and entry.kind != "tool_exited":
            self._earlier.add(self._idle)
            self._idle = None
        if entry.kind in CALL_STARTS:
            self._open_calls[entry.detail.call_id] = entry
        elif entry.kind == "started":
            self._started = entry
        elif entry.kind == "spawned":
            self.forget_spawn(entry.detail.child_id)
            self._spawns[entry.detail.child_id] = entry.without_payloads()
            if len(self._spawns) > _MAX_SPAWNS:
                self.forget_spawn(next(iter(self._spawns)))
        elif entry.kind == "idle":
            self._idle = entry
        elif entry.kind == "waiting":
            self._waiting = entry if entry.detail.waits else None
        elif entry.kind == "request" and entry.detail.request_id in self.requests:
            self.requests[entry.detail.request_id] = entry
        else:
            if entry.kind in CALL_ENDS and (
                start := self._open_calls.pop(entry.detail.call_id, None)
            ):
                self._earlier.add(start)
            self._earlier.add(entry)

    def write_resumed(self, resumed: service_pb2.ResumedWorker, room_bytes: int) -> None:
        """If the events do not fit, drops their payloads, then the newest calls and spawns."""
        resumed.worker.CopyFrom(self.ref)
        resumed.attempt, resumed.cursor = self.id, self.cursor
        resumed.earlier.CopyFrom(self._earlier.total)
        kept = [self._started, self._waiting, self._idle]
        kept += (*self._open_calls.values(), *self.requests.values(), *self._spawns.values())
        standing = sorted(filter(None, kept), key=lambda entry: entry.seq)
        if sum(entry.size for entry in standing) > room_bytes:
            standing = [entry.without_payloads() for entry in standing]
        for entry in standing:
            room_bytes -= entry.size
            if room_bytes >= 0 or entry.kind not in (*CALL_STARTS, "spawned"):
                entry.write_to(resumed.standing.add())
