"""Marks the code whose model call is reported already, so that instrument() leaves it alone."""

import contextlib
from collections.abc import Iterator
from contextvars import ContextVar

from roundabout._worker.reporter import Reporter

_covers: ContextVar[tuple["Cover", ...]] = ContextVar("roundabout.covers", default=())
_covered_everywhere: set[Reporter] = set()


class Cover:
    """Holds from when it is made, in this context and its copies, until `end` is called in any."""

    __slots__ = ("reads_usage", "reporter")

    def __init__(self, reporter: Reporter, *, reads_usage: bool = False) -> None:
        self.reporter: Reporter | None = reporter
        # The code reads a stream's usage chunk, even if it did not ask for one.
        self.reads_usage = reads_usage
        _covers.set((*(each for each in _covers.get() if each.reporter), self))

    def end(self) -> None:
        self.reporter = None


@contextlib.contextmanager
def covering_everywhere(reporter: Reporter) -> Iterator[None]:
    """For a worker with one model call at a time, whose request some other task may send."""
    _covered_everywhere.add(reporter)
    try:
        yield
    finally:
        _covered_everywhere.discard(reporter)


def is_covered(reporter: Reporter) -> bool:
    return reporter in _covered_everywhere or any(
        each.reporter is reporter for each in _covers.get()
    )


def reads_usage(reporter: Reporter) -> bool:
    return any(each.reporter is reporter and each.reads_usage for each in _covers.get())
