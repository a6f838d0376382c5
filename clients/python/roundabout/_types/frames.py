"""What Python's frames say of where a `with` block is, and whether it is running."""

import asyncio
import dis
import functools
import gc
import inspect
import operator
import sys
from collections.abc import Callable, Iterator
from types import FrameType
from typing import Any, TypeVar, cast

T = TypeVar("T")

GENERATOR = inspect.CO_GENERATOR | inspect.CO_ASYNC_GENERATOR
# Functions that enter a block on behalf of their caller.
_ENTERING = frozenset({"__enter__", "__aenter__", "enter_context", "enter_async_context"})
_RESUME = dis.opmap["RESUME"]
_AFTER_AWAIT = 3


def block_owner(frame: FrameType | None) -> FrameType | None:
    """The frame that holds a `with` statement, given that of the __enter__ or __aenter__."""
    while frame and frame.f_code.co_name in _ENTERING:
        frame = driver = frame.f_back
        while driver and driver.f_code.co_flags & GENERATOR:
            driver = driver.f_back
        if driver is not frame and driver:
            if driver.f_code.co_name in _ENTERING:
                # A @contextmanager: the block that counts is its caller's.
                frame = driver
            elif str(driver.f_globals.get("__name__")).startswith(("_pytest.", "pytest_")):
                # A fixture, which yields in order to lend its block to the test.
                frame = None
    return frame


def _without_gc(read: Callable[[], T]) -> T:
    """For reading another thread's frames. `read` must be written in C.

    In Python 3.11 any allocation can run finalizers, which let that thread go on and free the frame
    that is being read: the process then crashes. map() makes the three calls with no thread switch.
    """
    if not gc.isenabled():
        return read()
    calls: tuple[Callable[[], object], ...] = (gc.disable, read, gc.enable)
    try:
        return cast(T, list(map(operator.call, calls))[1])
    except BaseException:
        gc.enable()
        raise


def tops() -> dict[int, FrameType]:
    """Each thread's innermost frame."""
    return _without_gc(sys._current_frames)


def caller(frame: FrameType) -> FrameType | None:
    return cast(FrameType | None, _without_gc(functools.partial(getattr, frame, "f_back")))


def local(frame: FrameType, name: str) -> Any:
    return _without_gc(functools.partial(getattr, frame, "f_locals")).get(name)


def stack(frame: FrameType | None) -> Iterator[FrameType]:
    """The frame and its callers, innermost first."""
    while frame:
        yield frame
        frame = caller(frame)


def is_below(frame: FrameType | None, top: FrameType | None) -> bool:
    return any(each is frame for each in stack(top))


def is_awaiting(frame: FrameType) -> bool:
    code, at = frame.f_code.co_code, frame.f_lasti
    # Python versions differ on whether a suspended frame points at its RESUME or just before.
    resume = code[at : at + 2] if code[at] == _RESUME else code[at + 2 : at + 4]
    return resume[:1] == bytes([_RESUME]) and resume[1] & 3 == _AFTER_AWAIT


def is_running(frame: FrameType) -> bool:
    """Whether it is on some thread's stack or awaiting, rather than at a yield or finished."""
    return is_awaiting(frame) or any(is_below(frame, top) for top in tops().values())


def awaits(task: asyncio.Task[Any], frame: FrameType) -> bool:
    """Whether a suspended task is suspended in this frame, or in what it awaits."""
    link: object = task.get_coro()
    while link is not None:
        if inspect.iscoroutine(link):
            own, link = link.cr_frame, link.cr_await
        elif inspect.isasyncgen(link):
            own, link = link.ag_frame, link.ag_await
        elif inspect.isgenerator(link):
            own, link = link.gi_frame, link.gi_yieldfrom
        elif asyncio.isfuture(link):
            return False
        else:
            # The objects that asend() and __await__() return have no attribute for their source.
            own, link = None, next(filter(_can_suspend, gc.get_referents(link)), None)
        if own is frame:
            return True
    return False


def catches(frame: FrameType) -> bool:
    """Whether an exception now would enter an `except`, a `finally` or a `with` block's exit."""
    entries = dis.Bytecode(frame.f_code).exception_entries  # type: ignore[attr-defined]
    return any(each.start <= frame.f_lasti < each.end for each in entries)


def _can_suspend(value: object) -> bool:
    return inspect.isasyncgen(value) or inspect.isawaitable(value)
