"""How a wait on a worker ended."""

import json
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, Self

from roundabout._supervisor import control
from roundabout._supervisor.problems import Problem
from roundabout._supervisor.reports import OpenRequest
from roundabout._supervisor.targets import label
from roundabout._types.format import count
from roundabout._types.text import check_budget, fit, fit_all, fit_lines, quoted
from roundabout.v1 import record_pb2

Status = Literal[
    "success", "partial", "failed", "cancelled", "timed_out", "left_early", "question", "trouble"
]

_SHORTEST_PROBLEM_CHARS = 40
_STATUSES: dict[int, Status] = {
    record_pb2.OUTCOME_SUCCESS: "success",
    record_pb2.OUTCOME_PARTIAL: "partial",
    record_pb2.OUTCOME_CANCELLED: "cancelled",
    record_pb2.OUTCOME_TIMED_OUT: "timed_out",
}
_WORDS = {
    "success": "succeeded",
    "partial": "partly succeeded",
    "timed_out": "timed out",
    "left_early": "left early",
    "question": "has a question",
    "trouble": "is in trouble",
}


@dataclass(frozen=True)
class Outcome:
    owner: str
    run_id: str
    worker_id: str
    status: Status
    # The whole result, or the partial work of a worker that failed or was cancelled.
    value: Any = field(default=None, repr=False)
    error_type: str = ""
    message: str = ""
    retryable: bool = False
    # The tools of calls that were still open.
    unfinished_tools: tuple[str, ...] = ()
    # False when only the wait has ended, so that the worker can be supervised again.
    finished: bool = True
    request: OpenRequest | None = None
    _address: str | None = field(default=None, repr=False, compare=False)
    # What stood against the worker and its descendants when the wait ended, trouble first.
    problems: tuple[Problem, ...] = field(default=(), compare=False)
    # The ids of the problems that this wait and earlier ones have reported.
    _told: frozenset[str] = field(default=frozenset(), repr=False, compare=False)

    @classmethod
    def _from(cls, record: record_pb2.Record) -> Self:
        """From a worker_complete or worker_failed record."""
        failed = record.event.failed
        return cls(
            record.owner,
            record.run_id,
            record.worker_id,
            _STATUSES.get(record.ending.outcome, "failed"),
            json.loads(record.event.result.value_json or failed.partial_json or "null"),
            failed.error_type,
            failed.message,
            failed.retryable,
            tuple(record.ending.unfinished_tools),
        )

    @property
    def timed_out_by(self) -> Literal["deadline", "supervisor"] | None:
        """Whether the worker ran past its own deadline, or the supervisor stopped waiting."""
        if self.status != "timed_out":
            return None
        return "deadline" if self.finished else "supervisor"

    def render(self, max_chars: int = 2000) -> str:
        """Short text for a model, never longer than max_chars."""
        check_budget(max_chars)
        head, *rest = parts = self._parts()
        if not self.problems:
            return fit_all(parts, max_chars)
        head = fit(head, max_chars // 3)
        listed = _list(self.problems, max_chars - len(head) - 1, rest)
        return _followed_by(f"{head}\n{listed}", rest, max_chars)

    def answer(self, value: object) -> None:
        control.answer(self._asked(), value, address=self._address)

    def approve(self, reason: str = "") -> bool:
        return control.approve(self._asked(), reason, address=self._address)

    def deny(self, reason: str = "") -> None:
        control.deny(self._asked(), reason, address=self._address)

    def _asked(self) -> OpenRequest:
        if self.request is None:
            raise ValueError(f"{label(self)} has asked nothing; its status is {self.status}")
        return self.request

    def _rank(self) -> tuple[bool, ...]:
        succeeded = self.status == "success"
        return not self.request, self.status != "trouble", succeeded, not self.finished

    def _parts(self) -> list[str]:
        head = f"{label(self)} {_WORDS.get(self.status, self.status)}"
        if self.timed_out_by == "deadline":
            head += " at its deadline"
        error_type = self.error_type if self.status == "failed" else ""
        parts = [": ".join(filter(None, (head, quoted(error_type), quoted(self.message))))]
        if self.request:
            parts.append(self.request.render(10_000))
        if self.unfinished_tools:
            parts.append(f"Unfinished calls: {quoted(', '.join(self.unfinished_tools))}")
        if self.value is not None:
            what = "Result" if self.status in ("success", "partial") else "Partial work"
            parts.append(f"{what}: {quoted(self.value)}")
        return parts


class Outcomes(tuple[Outcome, ...]):
    """One outcome for each target, in the order given."""

    __slots__ = ()

    @property
    def questions(self) -> list[Outcome]:
        return [each for each in self if each.request]

    def render(self, max_chars: int = 2000) -> str:
        """A count by status, the problems, then each outcome in a fair share of what is left.

        Questions, trouble and failures go first, unless all have ended and all fit.
        """
        check_budget(max_chars)
        counts = Counter(each.status for each in self)
        tally = ", ".join(f"{number} {status}" for status, number in counts.items())
        head = f"{count(len(self), 'worker')}: {tally or 'nothing to wait for'}"
        ranked = sorted(self, key=Outcome._rank)
        texts = ["\n".join(each._parts()) for each in ranked]
        problems = [problem for each in ranked for problem in each.problems]
        listed = _list(problems, max_chars - len(head) - 20, texts)
        most = max(0, max_chars - len(head) - len(listed) - 20) // 60
        if most < len(self):
            head += f" ({len(self) - most} not shown)"
        elif not problems and all(each.finished for each in self):
            texts = ["\n".join(each._parts()) for each in self]
        return _followed_by("\n".join(filter(None, (head, listed))), texts[:most], max_chars)


def _list(problems: Sequence[Problem], room: int, rest: Sequence[str]) -> str:
    """The problems take the room that they need, but leave up to a quarter for the rest."""
    room = max(0, room)
    room -= min(room // 4, sum(len(each) + 1 for each in rest))
    # A worker that is a target and another target's descendant is listed once.
    unique = {each.problem_id: each for each in sorted(problems, key=lambda p: not p.trouble)}
    return fit_lines([each.render() for each in unique.values()], room, _SHORTEST_PROBLEM_CHARS)


def _followed_by(top: str, texts: Sequence[str], max_chars: int) -> str:
    body = fit_all(texts, max(0, max_chars - len(top) - 1))
    return fit("\n".join(filter(None, (top, body))), max_chars)
