"""What the clients of one trial sent, were told and saw, and what the log held at its end."""

from collections import Counter
from dataclasses import dataclass, field
from typing import NamedTuple

# In a subscriber's view: it was told that records had been removed.
GAP = None


class Fact(NamedTuple):
    """One thing to be stored once. The label is a sequence number, a key or a command's id."""

    worker: str
    type: str
    label: str


class Entry(NamedTuple):
    position: int
    fact: Fact


class Receipt(NamedTuple):
    status: str
    position: int = 0


class Reply(NamedTuple):
    batch: list[Fact]
    receipts: list[Receipt]
    # An earlier batch on its stream had been told to retry, and had not been sent again.
    behind_refusal: bool = False


class Order(NamedTuple):
    id: str
    worker: str
    kind: str
    accepted: bool
    on_full_disk: bool = False


class Spell(NamedTuple):
    """How far a bystander got while a fault lasted."""

    fault: str
    wanted: int
    done: int


@dataclass
class History:
    # Raw workers.
    sent: set[Fact] = field(default_factory=set)
    malformed: set[Fact] = field(default_factory=set)
    replies: list[Reply] = field(default_factory=list)
    parents: dict[str, str] = field(default_factory=dict)
    mailboxes: dict[str, list[Entry]] = field(default_factory=dict)
    # SDK workers.
    calls_made: Counter[str] = field(default_factory=Counter)
    exit_statuses: dict[str, int | None] = field(default_factory=dict)
    # Supervisors and monitors. Raw workers obey a command once, and agents whenever they get it.
    orders: list[Order] = field(default_factory=list)
    obeyed: Counter[str] = field(default_factory=Counter)
    views: dict[str, list[Entry | None]] = field(default_factory=dict)
    # For a monitor that does not follow the whole log, the worker whose family it follows.
    scopes: dict[str, str] = field(default_factory=dict)
    # Events stored while a peer was held up, and calls made by agents while the sidecar was.
    stalls: list[Spell] = field(default_factory=list)
    outages: list[Spell] = field(default_factory=list)
    # Whether retention was set to remove anything, and the workers whose runs it might take whole.
    trimmed: bool = False
    forgettable: set[str] = field(default_factory=set)
    # After a last kill and restart. Totals are tool calls plus model calls.
    log: list[Entry] = field(default_factory=list)
    totals: dict[str, int] = field(default_factory=dict)

    def answers(self):
        for batch, receipts, _ in self.replies:
            yield from zip(batch, receipts, strict=False)

    def receipted(self):
        return {Entry(at, fact) for fact, (status, at) in self.answers() if status == "stored"}

    def positions_for(self, monitor, entries):
        scope = self.scopes.get(monitor)
        return sorted(
            position
            for position, fact in entries
            if scope in (None, fact.worker, self.parents.get(fact.worker))
        )


def entry_of(record):
    if record.HasField("event"):
        label = record.event.idempotency_key or str(record.event.seq)
    else:
        label = record.command.command_id or record.status.command_id
    kind = "given_up" if record.ending.inferred else record.type
    return Entry(record.position, Fact(record.worker_id, kind, label))
