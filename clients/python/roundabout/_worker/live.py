"""The workers whose blocks are open in this process, and what its children know of them."""

import json
import os
import sys
import threading
import weakref
from collections import Counter
from collections.abc import Callable
from typing import Any, NamedTuple

from roundabout._context import CurrentWorker
from roundabout._transport import shared_memory
from roundabout._types.options import Identity
from roundabout._types.permissions import matches_any
from roundabout._worker.reporter import Reporter

# Stands for a tool's name where a model is called. Its reply may ask for any tool.
MODEL = "a model"


class Guards(NamedTuple):
    """Which of a worker's tool calls must not go unseen."""

    # It has a limit, requires a sidecar, or needs a permit for every call, or is paused.
    every_call: bool = True
    grants: tuple[str, ...] | None = None
    # Names and globs.
    permits: tuple[str, ...] = ()

    @classmethod
    def of(cls, reporter: Reporter) -> "Guards":
        permissions = reporter.permissions
        return cls(
            reporter.attempt.metered or permissions.permit_all or reporter.is_paused,
            None if permissions.grants is None else tuple(sorted(permissions.grants)),
            tuple(sorted(permissions.catalogue.guarded)),
        )

    def cover(self, tool: str) -> bool:
        if tool == MODEL:
            return self.every_call or self.grants is not None or bool(self.permits)
        ungranted = self.grants is not None and tool not in self.grants
        guarded = tool in self.permits or matches_any(tool, self.permits)
        return self.every_call or ungranted or guarded


class Remote(NamedTuple):
    """A worker of an ancestor process."""

    identity: Identity
    name: str
    required: bool
    guards: Guards

    @classmethod
    def of(cls, reporter: Reporter, name: str) -> "Remote":
        return cls(reporter.attempt.identity, name, reporter.meter.required, Guards.of(reporter))


class Census(NamedTuple):
    """A process's live workers: the only one, if so, and the distinct guards of all."""

    only: Remote | None
    guards: list[Guards]


# Reentrant, because the garbage collector may close a generator that holds a worker.
_lock = threading.RLock()
_workers: "dict[Reporter, tuple[weakref.ref[CurrentWorker], Remote]]" = {}
_guards: Counter[Guards] = Counter()


def add(worker: CurrentWorker, reporter: Reporter, name: str) -> None:
    def refresh() -> None:
        latest = (reference, Remote.of(reporter, name))
        if _workers.get(reporter, latest)[1] != latest[1]:
            with _lock:
                if reporter in _workers:
                    _replace(reporter, latest)

    def forget(_: object, is_finalizing: Callable[[], bool] = sys.is_finalizing) -> None:
        # By then this module's names may be gone.
        if not is_finalizing():
            remove(reporter)

    reference = weakref.ref(worker, forget)
    with _lock:
        reporter.on_guards_changed = refresh
        _replace(reporter, (reference, Remote.of(reporter, name)))


def remove(reporter: Reporter) -> None:
    with _lock:
        _replace(reporter, None)


def only_worker() -> CurrentWorker | None:
    with _lock:
        return next(iter(_workers.values()))[0]() if len(_workers) == 1 else None


def here() -> Census | None:
    with _lock:
        only = next(iter(_workers.values()))[1] if len(_workers) == 1 else None
        return Census(only, list(_guards)) if _workers else None


def in_ancestor() -> Census | None:
    """The census of the nearest ancestor process that has a live worker."""
    try:
        published = next(filter(None, shared_memory.from_ancestors()), None)
    except shared_memory.Unreadable:
        return Census(None, [Guards()])
    return published and _parsed(*published)


def _parsed(only: Any, guards: Any) -> Census:
    distinct = [Guards(*each) for each in guards]
    return Census(only and Remote(Identity(*only[0]), only[1], only[2], distinct[0]), distinct)


def _replace(reporter: Reporter, entry: "tuple[weakref.ref[CurrentWorker], Remote] | None") -> None:
    if before := _workers.pop(reporter, None):
        _guards[guards := before[1].guards] -= 1
        if not _guards[guards]:
            del _guards[guards]
    if entry:
        _workers[reporter] = entry
        _guards[entry[1].guards] += 1
    _publish()


def _publish() -> None:
    if shared_memory.is_shared():
        with _lock:
            encoded = json.dumps(here()).encode()
            if len(encoded) > shared_memory.MAX_BYTES:
                encoded = json.dumps(Census(None, [Guards()])).encode()
            shared_memory.publish(encoded)


def _after_fork() -> None:
    global _lock
    _lock = threading.RLock()
    _workers.clear()
    _guards.clear()


shared_memory.on_shared(_publish)
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
