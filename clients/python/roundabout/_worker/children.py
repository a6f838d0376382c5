"""A worker's children, tracked from the records that it receives."""

import json
import os
from collections import OrderedDict
from typing import Any, NamedTuple, Unpack

from roundabout._supervisor import control
from roundabout._supervisor.control import LimitOptions, Reached
from roundabout._supervisor.outcome import Outcome
from roundabout._supervisor.reports import OpenCall
from roundabout._types.feedback import Receipt
from roundabout._types.options import REQUIRE_VARIABLE, Identity
from roundabout._types.permissions import GRANTS_VARIABLE, Grants, narrowest
from roundabout._types.text import RENDER_CHARS, WHOLE_CHARS, fit_lines
from roundabout._worker.inheritance import NO_TERMS, TERMS_VARIABLE, SpawnTerms, fields, stricter
from roundabout.v1 import event_pb2, record_pb2, state_pb2

_ENDED_KEPT = 1000
_ENDED_BYTES = 32 << 20
_STATE_AFTER = {
    "worker_started": "running",
    "worker_revived": "running",
    "worker_request": "waiting",
    "request_forwarded": "waiting",
    "answer": "running",
    "worker_idle": "idle",
}
_STATE_BY_OUTCOME = {
    record_pb2.OUTCOME_SUCCESS: "succeeded",
    record_pb2.OUTCOME_PARTIAL: "succeeded",
    record_pb2.OUTCOME_CANCELLED: "cancelled",
}
# The endings that leave no cancel standing, short of success.
_FAILURES = (record_pb2.OUTCOME_FAILED, record_pb2.OUTCOME_LOST, record_pb2.OUTCOME_ABANDONED)


class Limits(NamedTuple):
    """Named as the options of worker(). None means no limit."""

    budget_usd: float | None = None
    max_tokens: int | None = None
    max_turns: int | None = None
    max_calls: int | None = None
    timeout: float | None = None


def limits_from(limits: event_pb2.Limits) -> Limits:
    given = fields(limits)
    cost, timeout = given.get("cost_micro_usd"), given.get("timeout_ms")
    return Limits(
        budget_usd=None if cost is None else cost / 1e6,
        max_tokens=given.get("tokens"),
        max_turns=given.get("turns"),
        max_calls=given.get("calls"),
        timeout=None if timeout is None else timeout / 1000,
    )


class Child:
    """Made by Worker.spawn(), and listed by Worker.children(). It keeps itself up to date."""

    def __init__(self, identity: Identity, address: str, required: bool = False) -> None:
        self.owner, self.run_id, self.worker_id, self.parent_id = identity
        self.task = ""
        self.name = ""
        # pending, running, waiting, idle, succeeded, failed or cancelled.
        self.state = "pending"
        # Whether `limits` and `grants` came from the sidecar, or are only what was asked for.
        self.confirmed = False
        self.limits = Limits()
        self.grants: Grants = None
        self._address = address
        self._required = required
        self._terms = NO_TERMS
        self._ending: record_pb2.Record | None = None
        self._last_spawn: event_pb2.Spawned | None = None
        # spawn() has not returned, so nothing has been launched for it.
        self._in_spawn = False
        # A failure before this position is that of an attempt before the last spawn.
        self._spawned_at = 0
        # The ids of the problems that waits on it have reported.
        self._told: frozenset[str] = frozenset()

    def __repr__(self) -> str:
        return f"<roundabout.Child {self.run_id}/{self.worker_id} {self.state}>"

    def __str__(self) -> str:
        line = f"{self.worker_id} ({self.state}): {' '.join(self.task[:200].split())}"
        return f"{line}\n{outcome.render(WHOLE_CHARS)}" if (outcome := self.outcome) else line

    @property
    def outcome(self) -> Outcome | None:
        """How it ended, once it has."""
        return Outcome._from(ending) if (ending := self._ending) else None

    def env(self, *, inherit: bool = True) -> dict[str, str]:
        """The environment for the process that runs this child.

        With inherit=False it holds only the variables that carry the parentage.
        """
        return {
            **(os.environ if inherit else {}),
            **({"ROUNDABOUT_ADDRESS": self._address} if self._address else {}),
            "ROUNDABOUT_OWNER": self.owner,
            "ROUNDABOUT_RUN_ID": self.run_id,
            "ROUNDABOUT_PARENT_ID": self.parent_id,
            "ROUNDABOUT_WORKER_ID": self.worker_id,
            GRANTS_VARIABLE: "" if self.grants is None else json.dumps(sorted(self.grants)),
            TERMS_VARIABLE: self._terms.to_json(self.grants),
            **({REQUIRE_VARIABLE: "1"} if self._required else {}),
        }

    def cancel(self, reason: str = "", *, force: bool = False) -> Reached:
        return control.cancel(self, reason, force=force, address=self._address)

    def interrupt(self, reason: str = "", *, call: str | OpenCall | None = None) -> Reached:
        return control.interrupt(self, reason, call=call, address=self._address)

    def pause(self, reason: str = "") -> Reached:
        return control.pause(self, reason, address=self._address)

    def resume(self, reason: str = "") -> Reached:
        return control.resume(self, reason, address=self._address)

    def limit(self, reason: str = "", **limits: Unpack[LimitOptions]) -> Reached:
        reached = control.limit(self, reason, address=self._address, **limits)
        given: dict[str, Any] = {name: to for name, to in limits.items() if to is not None}
        self.limits = self.limits._replace(**given)
        return reached

    def _remember(self, outcome: Outcome) -> None:
        self._told = outcome._told

    def _expect_attempt(self, spawned_at: int) -> None:
        """As on the sidecar, a spawn makes a child that has failed pending again."""
        self._spawned_at = spawned_at
        if self._ending and self._is_outdated(self._ending):
            self.state, self._ending = "pending", None

    def _is_outdated(self, ending: record_pb2.Record) -> bool:
        failed = ending.ending.outcome in _FAILURES
        return failed and ending.position < self._spawned_at

    def _ask(self, spawned: event_pb2.Spawned, parents_grants: Grants) -> None:
        """As on the sidecar, a second spawn replaces the grants but cannot raise the limits."""
        self.task, self.name = spawned.task, spawned.name or self.name
        self._last_spawn = spawned
        asked = frozenset(spawned.grants.names) if spawned.HasField("grants") else None
        limits = stricter(self._terms.limits, fields(spawned.limits))
        self._terms = SpawnTerms(self.name, limits, asked)
        self.limits, self.confirmed = limits_from(event_pb2.Limits(**limits)), False
        self.grants = narrowest(parents_grants, asked)

    def _confirm(self, terms: state_pb2.Terms, position: int) -> None:
        if self._in_spawn:
            self._expect_attempt(position)
        self.limits, self.confirmed = limits_from(terms.limits), True
        self.grants = frozenset(terms.grants.names) if terms.HasField("grants") else None
        # Only the allowance is taken from the sidecar. Its other figures move as others spend.
        limits = dict(self._terms.limits)
        if "cost_micro_usd" in limits and terms.limits.HasField("cost_micro_usd"):
            limits = stricter(limits, {"cost_micro_usd": terms.limits.cost_micro_usd})
        grants = None if self._terms.grants is None else self.grants
        self._terms = SpawnTerms(self._terms.name, limits, grants)


class Children(list[Child]):
    """A list that also renders as text for a model."""

    def render(self, max_chars: int = RENDER_CHARS) -> str:
        return fit_lines([str(child) for child in self] or ["No children."], max_chars)

    def __str__(self) -> str:
        return self.render()


class ChildRegistry:
    """Keeps every live child, and the latest of those that have ended."""

    def __init__(self, parent: Identity, required: bool = False) -> None:
        self._required = required
        self.address = ""
        self.by_id: dict[str, Child] = {}
        # The last spawns that spawn() has stopped waiting for, by child.
        self.late_spawns: dict[str, Receipt] = {}
        # The children that retry() is launching. Each value stands for the caller that is.
        self.retrying: dict[str, object] = {}
        self._parent = parent
        self._ended_bytes: OrderedDict[str, int] = OrderedDict()
        self._bytes = 0

    def get_or_add(self, worker_id: str) -> Child:
        identity = self._parent._replace(worker_id=worker_id, parent_id=self._parent.worker_id)
        known = self.by_id.get(worker_id)
        return known or self.by_id.setdefault(
            worker_id, Child(identity, self.address, self._required)
        )

    def apply(self, record: record_pb2.Record) -> None:
        if record.ancestors[:1] != [self._parent.worker_id]:
            return
        if record.HasField("ending"):
            child = self.get_or_add(record.worker_id)
            if child._is_outdated(record):
                return
            child._ending = record
            child.state = _STATE_BY_OUTCOME.get(record.ending.outcome, "failed")
            self._retain_ended(record.worker_id, record.ByteSize())
        elif state := _STATE_AFTER.get(record.type):
            child = self.get_or_add(record.worker_id)
            if record.type == "answer" and child.state != "waiting":
                return
            started = record.event.progress.started
            child.task, child.name = started.task[:1000] or child.task, child.name or started.name
            child.state, child._ending = state, None
            if record.type == "worker_started":
                # Positions begin again if the log is lost.
                child._spawned_at = 0
            self._bytes -= self._ended_bytes.pop(record.worker_id, 0)

    def _retain_ended(self, worker_id: str, size: int) -> None:
        self._bytes += size - self._ended_bytes.pop(worker_id, 0)
        self._ended_bytes[worker_id] = size
        while len(self._ended_bytes) > _ENDED_KEPT or self._bytes > _ENDED_BYTES:
            oldest, size = self._ended_bytes.popitem(last=False)
            self._bytes -= size
            if (child := self.by_id.get(oldest)) and child._ending:
                del self.by_id[oldest]
                self.late_spawns.pop(oldest, None)
