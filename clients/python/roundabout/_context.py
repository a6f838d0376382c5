"""The worker and the run that the calling code is inside.

A context variable follows tasks, but not generators: one that yields inside a worker's block
leaves the variable set for its consumer. So such a block is also tied to the generator's frame,
and counts only while that generator runs.
"""

import sys
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from types import FrameType
from typing import NamedTuple, Protocol

from roundabout._types import frames
from roundabout._types.options import Identity


class CurrentWorker(Protocol):
    """The part of Worker that the packages below `_worker` may use."""

    owner: str
    run_id: str
    worker_id: str

    def _check_cancelled(self) -> None:
        """Raises Cancelled if the worker has been told to stop."""

    def _is_spawning(self, child_id: str) -> bool:
        """Whether its last spawn of that child has yet to reach the sidecar."""

    def _waiting(self, reason: str, on_cancel: Callable[[], None]) -> AbstractContextManager[None]:
        """Reports the worker as waiting during the block. A cancel meanwhile calls `on_cancel`."""


class Scope:
    """A stretch of code in which a worker is the current one. It begins when this is made."""

    def __init__(self, worker: CurrentWorker | None, generator: FrameType | None = None) -> None:
        self.worker = worker
        self.place = Place(worker)
        self.ended = False
        self._generator = generator
        self._within = _running_generator_scope()
        if generator:
            _by_generator[generator] = (*_by_generator.get(generator, ()), self)
        self._token = _probe.set(None)
        _scopes.set((*(each for each in _scopes.get() if not each._is_stale()), self))

    def end(self) -> None:
        """Ends it everywhere, also in the tasks and copied contexts that began inside it."""
        self.ended = True
        if generator := self._generator:
            self._generator = None
            if others := tuple(each for each in _by_generator.pop(generator) if each is not self):
                _by_generator[generator] = others
        self.leave()

    def leave(self) -> None:
        # Not ContextVar.reset(): a generator may be closed in another context than it began in.
        _scopes.set(tuple(each for each in _scopes.get() if each is not self))

    def _is_stale(self) -> bool:
        return self.ended and self._began_here()

    def _began_here(self) -> bool:
        """Whether this is the context that it began in, rather than a copy."""
        try:
            _probe.reset(self._token)
        except (ValueError, RuntimeError):
            return False
        self._token = _probe.set(None)
        return True


class Place(NamedTuple):
    """What is known of where the calling code is."""

    worker: CurrentWorker | None
    # The innermost worker that this task or thread began in and has outlived.
    outlived: CurrentWorker | None = None


_scopes: ContextVar[tuple[Scope, ...]] = ContextVar("roundabout.scopes", default=())
# Holds nothing. Its tokens tell one context from another.
_probe: ContextVar[None] = ContextVar("roundabout.probe")
_by_generator: dict[FrameType, tuple[Scope, ...]] = {}

# Set inside roundabout.run(). Its worker id is empty.
open_run: ContextVar[Identity | None] = ContextVar("roundabout.run", default=None)


def current_worker() -> CurrentWorker | None:
    return locate().worker


def locate() -> Place:
    scopes = _scopes.get()
    if scopes and not (_by_generator or scopes[-1].ended):
        return scopes[-1].place
    running = _running_generator_scope()
    outlived = None
    suspended: list[Scope] = []
    for scope in reversed(scopes):
        if scope is running:
            break
        if scope.ended:
            if not (outlived or running or scope._began_here()):
                outlived = scope.worker
        elif generator := scope._generator:
            # It is not on the stack, but may have begun this task or thread.
            if not (running or scope._began_here()):
                if _is_mid_step(generator):
                    return Place(scope.worker, outlived)
                suspended.append(scope)
        elif running is None or scope._within is running:
            if not suspended:
                return Place(scope.worker, outlived)
            break
    if running:
        return running.place
    if len({scope._generator for scope in suspended}) > 1:
        # Any of them may have begun this task or thread.
        return Place(None)
    return Place(suspended[0].worker if suspended else None, outlived)


def begin_block(worker: CurrentWorker, frame: FrameType | None) -> Scope:
    """The scope of a `with` block. `frame` is that of the worker's __enter__ or __aenter__."""
    frame = frames.block_owner(frame)
    return Scope(worker, frame if frame and frame.f_code.co_flags & frames.GENERATOR else None)


@contextmanager
def acting_as(worker: CurrentWorker | None) -> Iterator[None]:
    """Makes a worker the current one for the block, which must not yield to a consumer."""
    scope = Scope(worker)
    try:
        yield
    finally:
        scope.leave()


def _running_generator_scope() -> Scope | None:
    frame = sys._getframe() if _by_generator else None
    while frame:
        if scopes := _by_generator.get(frame):
            return scopes[-1]
        frame = frame.f_back
    return None


def _is_mid_step(generator: FrameType) -> bool:
    """Whether it is running on some thread or awaiting, rather than suspended at a yield."""
    return bool(frames.caller(generator)) or frames.is_awaiting(generator)
