"""How a wait on a worker ended."""

import json
from collections import Counter
from dataclasses import dataclass, field
from typing import Any, Literal, Self

from roundabout._supervisor import control
from roundabout._supervisor.reports import OpenRequest
from roundabout._supervisor.targets import label
from roundabout._types.format import count
from roundabout._types.text import check_budget, fit, fit_all, quoted
from roundabout.v1 import record_pb2

Status = Literal["success", "partial", "failed", "cancelled", "timed_out", "left_early", "question"]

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
        return fit_all(self._parts(), max_chars)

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
        """A count by status, then each outcome in a fair share of max_chars.

        Where not all fit, questions and failures go first.
        """
        check_budget(max_chars)
        counts = Counter(each.status for each in self)
        tally = ", ".join(f"{number} {status}" for status, number in counts.items())
        head = f"{count(len(self), 'worker')}: {tally or 'nothing to wait for'}"
        shown = list(self)
        if (most := max(0, max_chars - len(head) - 20) // 60) < len(self):
            shown.sort(key=lambda each: (not each.request, each.status == "success"))
            shown = shown[:most]
            head += f" ({len(self) - most} not shown)"
        if not shown:
            return fit(head, max_chars)
        body = fit_all(["\n".join(each._parts()) for each in shown], max_chars - len(head) - 1)
        return f"{head}\n{body}"
