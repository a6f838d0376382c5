"""Finds the worker of a @tool or model call, so that no thread or process evades its guards."""

import asyncio
import contextlib
from contextlib import AbstractContextManager
from contextvars import copy_context
from typing import cast

from roundabout._context import acting_as, locate
from roundabout._types import notices
from roundabout._types.errors import Cancelled, Denied
from roundabout._types.options import random_id
from roundabout._worker import live
from roundabout._worker.worker import Worker, worker

_ALREADY_CURRENT = contextlib.nullcontext()
_REMEDY = (
    "Run it through contextvars.copy_context().run or asyncio.to_thread, "
    "or open a worker where it runs"
)


class Caller:
    """The worker of one call."""

    __slots__ = ("_is_current", "worker")

    def __init__(self, worker: Worker, is_current: bool = False) -> None:
        self.worker = worker
        self._is_current = is_current

    def acting(self) -> AbstractContextManager[None]:
        return _ALREADY_CURRENT if self._is_current else acting_as(self.worker)

    def open(self) -> None:
        """Called before the call begins."""

    async def open_async(self) -> None:
        """The same, for async code."""

    def close(self, error: BaseException | None) -> None:
        """Called once the call has ended, or could not begin."""


class _Delegate(Caller):
    """A child worker that makes one call for a worker of an ancestor process.

    The sidecar sends a worker's answers and cancels only to the process that opened it.
    """

    __slots__ = ()

    def __init__(self, parent: live.Remote, tool: str) -> None:
        owner, run_id, parent_id, _ = parent.identity
        with acting_as(None):
            child = worker(
                f"Call {tool} in a child process",
                owner=owner or None,
                run_id=run_id,
                worker_id=random_id("w-"),
                parent_id=parent_id,
                name=parent.name,
                grants=parent.guards.grants,
                require_sidecar=parent.required,
            )
        super().__init__(child)

    def open(self) -> None:
        copy_context().run(self.worker.__enter__)
        live.remove(self.worker._reporter)

    async def open_async(self) -> None:
        await asyncio.to_thread(self.open)

    def close(self, error: BaseException | None) -> None:
        with contextlib.suppress(Cancelled):
            self.worker.__exit__(None, error, None)
        if isinstance(error, Cancelled):
            # A BaseException would kill a process of multiprocessing.Pool, and hang the pool.
            message = f"the call was denied: its worker was cancelled: {error}"
            raise Denied(message, "cancelled", error.actor) from None


def find_caller(tool: str, asks: bool) -> Caller | None:
    """None means a plain call. `asks` says that the tool's own options call for a permit."""
    current, outlived = cast("tuple[Worker | None, Worker | None]", locate())
    # Work that a worker left running gains nothing by its end: that worker refuses it.
    if outlived and (current is None or _refuses(outlived, tool)):
        return Caller(outlived, is_current=True)
    if current is None:
        if only := live.only_worker():
            return Caller(cast(Worker, only))
        return _unplaced(tool, asks, live.here() or live.in_ancestor())
    if current._reporter.attempt.forked_copy:
        return _inherited(tool, asks, current)
    return Caller(current, is_current=True)


def may_have_caller() -> bool:
    """False only where find_caller() would find none."""
    return bool(any(locate()) or live.here() or live.in_ancestor())


def _refuses(ended: Worker, tool: str) -> bool:
    return ended.cancelled or not (tool == live.MODEL or ended._reporter.permissions.holds(tool))


def _inherited(tool: str, asks: bool, copy: Worker) -> Caller | None:
    original = live.Remote.of(copy._reporter, copy._started.name)
    if (census := live.in_ancestor()) and census.only:
        if census.only.identity != original.identity:
            # A pool has outlived the worker that it was forked in.
            return _unplaced(tool, asks, census)
        original = census.only
    if asks or original.guards.cover(tool):
        return _Delegate(original, tool)
    return Caller(copy, is_current=True)


def _unplaced(tool: str, asks: bool, census: live.Census | None) -> Caller | None:
    if census is None:
        return None
    guarded = asks or any(guards.cover(tool) for guards in census.guards)
    if census.only:
        return _Delegate(census.only, tool) if guarded else None
    doubt = "several workers are live, and nothing here says whose call it is"
    if guarded:
        raise Denied(f"the call of {tool} was denied: {doubt}. {_REMEDY}", "ambiguous")
    notices.warn_once(f"A call of {tool} is not recorded: {doubt}. {_REMEDY}")
    return None
