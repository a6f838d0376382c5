"""What the clients of an enforcement trial were allowed, what they tried, and what came of it.

Times are from the monotonic clock, which all processes on a Linux machine share.
"""

from collections import defaultdict
from dataclasses import dataclass, field
from typing import NamedTuple

# Every model call costs this, and a limit is a number of such calls.
COST_MICRO_USD = 10_000
# Tools. The first needs approval by its own code, and the second by policy.
NEED_APPROVAL = "deploy", "release"
# What else a call may be.
MODEL, QUESTION = "model", "question"


class Terms(NamedTuple):
    """What a worker's own code, or its parent's, gave it."""

    worker: str
    parent: str
    opened_at: float
    limit: int | None = None
    grants: list[str] | None = None
    # It makes no call without a sidecar.
    requires_sidecar: bool = False


class Call(NamedTuple):
    id: str
    worker: str
    process: str
    # Its calls come one after another.
    thread: str
    tool: str
    asked_at: float
    permit: bool = False
    # "waiting", "ran", "cancelled", "refused" by a supervisor, the rule that denied it, or a
    # question's answer.
    outcome: str = "waiting"
    settled_at: float = 0


class Answer(NamedTuple):
    call: str
    # The outcome that the call should have.
    outcome: str
    sent_at: float
    accepted: bool = False


class Span(NamedTuple):
    start: float
    end: float

    def covers(self, *moments):
        return all(self.start <= moment <= self.end for moment in moments)

    def overlaps(self, other):
        return self.start <= other.end and other.start <= self.end


class Verdict(NamedTuple):
    """The sidecar called a worker "stuck" or "lost", or took it back as "revived"."""

    worker: str
    kind: str
    seen_at: float


@dataclass
class History:
    terms: dict[str, Terms] = field(default_factory=dict)
    calls: dict[str, Call] = field(default_factory=dict)
    answers: list[Answer] = field(default_factory=list)
    verdicts: list[Verdict] = field(default_factory=list)
    # By SDK process, from each of a series of events to its receipt.
    probes: dict[str, list[Span]] = field(default_factory=lambda: defaultdict(list))
    # While any fault lasted, and while no sidecar was running.
    outages: list[Span] = field(default_factory=list)
    deaths: list[Span] = field(default_factory=list)
    # From a freeze of the sidecar until its clients had recovered.
    pauses: list[Span] = field(default_factory=list)
    wipes: list[float] = field(default_factory=list)

    def lineage(self, worker):
        """The terms of a worker and of its ancestors."""
        while worker:
            yield self.terms[worker]
            worker = self.terms[worker].parent

    def ran(self):
        return [call for call in self.calls.values() if call.outcome == "ran"]
