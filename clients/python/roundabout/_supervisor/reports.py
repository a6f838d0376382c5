"""A worker's state, as a peek or a check-in reports it."""

from dataclasses import dataclass
from typing import Literal, Self

from roundabout._supervisor.problems import Problem, problems_of
from roundabout._supervisor.targets import label
from roundabout._types.format import cost, count, duration
from roundabout._types.text import fit, quoted
from roundabout.v1 import event_pb2, record_pb2, state_pb2

Reason = Literal["timer", "alert", "peek"]

# The problems that are not alerts.
_HEADINGS = {
    "paused": "Paused",
    "overdue": "Overdue",
    "unable": "Unable",
    "still_running": "Still running",
}


@dataclass(frozen=True)
class OpenCall:
    """A call of a tool or, when `tool` is empty, of a model. `age` is in seconds."""

    tool: str
    model: str
    preview: str
    age: float
    call_id: str = ""

    @classmethod
    def _from(cls, call: state_pb2.OpenCall) -> Self:
        return cls(call.tool, call.model, call.preview, call.age_us / 1e6, call.call_id)


@dataclass(frozen=True)
class Alert:
    kind: str
    rule: str
    message: str
    action: str


@dataclass(frozen=True)
class Activity:
    type: str
    tool: str
    preview: str


@dataclass(frozen=True)
class Totals:
    # What is known. It is a lower bound while unpriced_turns is above 0.
    cost_usd: float
    unpriced_turns: int
    tokens: int
    turns: int
    calls: int
    failed_calls: int
    # While above 0, cost_usd is an estimate.
    estimated_turns: int = 0
    # Those of unpriced_turns that reported no usage. While above 0, tokens is a lower bound.
    unmeasured_turns: int = 0

    @classmethod
    def _from(cls, totals: record_pb2.Totals) -> Self:
        cached = totals.cache_read_tokens + totals.cache_write_tokens
        tokens = totals.input_tokens + cached + totals.output_tokens
        cost = totals.cost_micro_usd / 1e6
        return cls(
            cost,
            totals.unpriced_turns,
            tokens,
            totals.turns,
            totals.calls,
            totals.failed_calls,
            totals.estimated_turns,
            totals.unmeasured_turns,
        )


@dataclass(frozen=True)
class OpenRequest:
    """A question, a call for help, or a tool call that awaits approval. The ids are the asker's."""

    request_id: str
    kind: Literal["question", "help", "approval"]
    # For an approval, a preview of the call's arguments.
    text: str
    options: tuple[str, ...]
    tool: str
    needs_person: bool
    owner: str
    run_id: str
    worker_id: str

    @classmethod
    def _from(cls, asker: record_pb2.WorkerRef, asked: record_pb2.OpenRequest) -> Self:
        return cls(
            asked.request_id,
            "approval"
            if asked.kind == "permit"
            else "help"
            if asked.kind == "help"
            else "question",
            asked.text,
            tuple(asked.options),
            asked.tool,
            asked.approval == event_pb2.APPROVAL_PERSON,
            asker.owner,
            asker.run_id,
            asker.worker_id,
        )

    def render(self, max_chars: int = 2000) -> str:
        whose = "a person's " if self.needs_person else ""
        wants = {
            "question": "asks",
            "help": "needs help",
            "approval": f"needs {whose}approval to call {quoted(self.tool)}",
        }[self.kind]
        options = f" Options: {quoted(self.options)}" if self.options else ""
        text = f"{self.worker_id} {wants} (request {self.request_id}): {quoted(self.text)}{options}"
        return fit(text, max_chars)


@dataclass(frozen=True)
class CheckIn:
    """A worker at one moment. Times are in seconds."""

    owner: str
    run_id: str
    worker_id: str
    reason: Reason
    # not_started, pending, running, waiting, idle, lost, succeeded, failed or cancelled.
    state: str
    elapsed: float
    note: str
    fraction: float | None
    open_calls: tuple[OpenCall, ...]
    alerts: tuple[Alert, ...]
    requests: tuple[OpenRequest, ...]
    activity: tuple[Activity, ...]
    totals: Totals
    subtree_totals: Totals
    # Whether its own pause, or an ancestor's, holds it before its next call.
    paused: bool = False
    # Calls that the agent has gone on without, or that outlast its ending.
    still_running: tuple[OpenCall, ...] = ()
    problems: tuple[Problem, ...] = ()

    @classmethod
    def _from(cls, report: state_pb2.Report, reason: Reason) -> Self:
        worker, ref = report.worker, report.worker.ref
        state = state_pb2.WorkerState.Name(worker.state).removeprefix("WORKER_STATE_").lower()
        return cls(
            ref.owner,
            ref.run_id,
            ref.worker_id,
            reason,
            state if worker.state else "not_started",
            worker.elapsed_us / 1e6,
            worker.note,
            worker.fraction if worker.HasField("fraction") else None,
            tuple(map(OpenCall._from, worker.open_calls)),
            tuple(Alert(a.kind, a.rule, a.message, a.action) for a in worker.alerts),
            tuple(OpenRequest._from(ref, asked) for asked in worker.open_requests),
            tuple(Activity(each.type, each.tool, each.preview) for each in report.activity),
            Totals._from(worker.totals),
            Totals._from(worker.subtree_totals),
            worker.HasField("paused"),
            tuple(map(OpenCall._from, worker.still_running)),
            problems_of(worker),
        )

    @property
    def open_call(self) -> OpenCall | None:
        """The call that has been open longest."""
        return self.open_calls[0] if self.open_calls else None

    def render(self, max_chars: int = 600) -> str:
        """What matters most comes first. Recent activity fills what room is left."""
        spent = self.subtree_totals
        usage = f"{count(spent.turns, 'turn')}, {count(spent.calls, 'call')}"
        lines = [
            f"{label(self)}: {self._describe_state()}",
            *(f"Alert ({alert.kind}): {quoted(alert.message)}" for alert in self.alerts),
            *(
                f"{_HEADINGS[each.kind]}: {fit(quoted(each.message), 200)}"
                for each in self.problems
                if each.kind in _HEADINGS
            ),
            *(request.render(300) for request in self.requests),
            f"Spent: {cost(spent.cost_usd, spent.unpriced_turns, spent.estimated_turns)}, {usage}",
        ]
        if len(self.open_calls) > 1:
            calls = (f"{each.tool or 'a model'} ({each.call_id})" for each in self.open_calls)
            lines.append(f"Open calls: {fit(quoted(', '.join(calls)), 200)}")
        if self.note:
            lines.append(f"Last note: {fit(quoted(self.note), 200)}")
        text = "\n".join(lines)
        recent = ""
        for each in reversed(self.activity):
            parts = each.type.removeprefix("worker_"), each.tool, each.preview
            line = "\n- " + fit(quoted(" ".join(filter(None, parts))), 120)
            if len(text) + len(line) + len(recent) > max_chars:
                break
            recent = line + recent
        return fit(text + recent, max_chars)

    def _describe_state(self) -> str:
        if self.state == "not_started":
            return "not started"
        text = f"{self.state} at {duration(self.elapsed)}"
        if self.fraction is not None:
            text += f", {self.fraction:.0%} done"
        if call := self.open_call:
            text += f", in {quoted(call.tool or call.model or 'a model')} for {duration(call.age)}"
        return text
