"""The in-memory nodes: owners, their runs, and the runs' trees of workers.

A live worker is always in memory, and so is every ancestor of a worker that is. Others are loaded
when something needs them.
"""

from collections.abc import Iterator

from roundabout.v1 import record_pb2
from roundabout_sidecar.core.policy import Rules
from roundabout_sidecar.core.state import OwnerState, RunState, WorkerState
from roundabout_sidecar.records.selection import worker_selection

Identity = tuple[str, str, str]
"""Owner, run id and worker id."""

DEFAULT_OWNER = "default"
NEVER = 1 << 62


class Owner:
    __slots__ = ("runs", "state")

    def __init__(self, state: OwnerState) -> None:
        self.state = state
        self.runs: dict[str, Run] = {}


class Run:
    __slots__ = ("owner", "state", "workers")

    def __init__(self, state: RunState, owner: Owner) -> None:
        self.state = state
        self.owner = owner
        self.workers: dict[str, Worker] = {}


class Worker:
    __slots__ = (
        "ancestor_ids",
        "ancestors",
        "children",
        "encoded_header",
        "grace_until",
        "grants",
        "identity",
        "lost_from",
        "rules",
        "run",
        "selection",
        "state",
        "stream_id",
        "wake",
    )

    def __init__(self, state: WorkerState, run: Run, rules: Rules) -> None:
        self.state = state
        self.run = run
        self.rules = rules
        self.identity: Identity = (state.owner, state.run_id, state.id)
        self.selection = worker_selection(state.subscription)
        # Nearest first.
        self.ancestors: tuple[Worker, ...] = ()
        self.ancestor_ids: tuple[str, ...] = ()
        self.children: dict[str, Worker] = {}
        # The fields that are the same in the records of all its events, serialised when needed.
        self.encoded_header = b""
        self.grants: frozenset[str] | None = None
        # The number of the stream that carries it, or 0; and when being without one makes it lost.
        self.stream_id = 0
        self.lost_from = NEVER
        # A worker that is catching up after an outage is not judged by its silence.
        self.grace_until = 0
        self.wake = NEVER

    def __str__(self) -> str:
        return f"{self.state.run_id}/{self.state.id}"

    @property
    def parent(self) -> "Worker | None":
        return self.ancestors[0] if self.ancestors else None

    def ref(self) -> record_pb2.WorkerRef:
        return ref_of(self.identity)

    def subtree(self) -> Iterator["Worker"]:
        """Itself and its descendants in memory, parents before children."""
        yield self
        for child in self.children.values():
            yield from child.subtree()

    def hang_from(self, parent: "Worker") -> None:
        parent.children[self.state.id] = self
        self.ancestors = (parent, *parent.ancestors)
        self.ancestor_ids = (parent.state.id, *parent.ancestor_ids)
        self.encoded_header = b""
        for child in list(self.children.values()):
            child.hang_from(self)


def ref_of(identity: Identity) -> record_pb2.WorkerRef:
    return record_pb2.WorkerRef(owner=identity[0], run_id=identity[1], worker_id=identity[2])


def identity_of(ref: record_pb2.WorkerRef) -> Identity:
    return ref.owner, ref.run_id, ref.worker_id
