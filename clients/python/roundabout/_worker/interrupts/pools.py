"""Thread pools' jobs: those that a call has started, and the one that a call is.

No pool can stop a running job or say what it runs, so this reads their threads' frames.
"""

import concurrent.futures
import contextlib
import itertools
from collections.abc import Iterator
from contextvars import Context
from types import FrameType

from roundabout._types import frames
from roundabout._types.interruptible import Interruptible, entered

# By module and name, the functions that run a job.
_EXECUTOR = ("concurrent.futures.thread", "_WorkItem.run")
_ANYIO = ("anyio._backends._asyncio", "WorkerThread.run")


def jobs_of(code: Interruptible) -> Iterator[FrameType]:
    """The outermost frame of each running job that has the call's context."""
    for top in frames.tops().values():
        for job, runner in itertools.pairwise(frames.stack(top)):
            context = _context_in(runner)
            # Between its jobs, a runner calls its pool's own code.
            if context and code in context.get(entered, ()) and _is_job(job):
                yield job


def take_future(code: Interruptible) -> concurrent.futures.Future[object] | None:
    """The future of the job that made a @tool call. The job's own result will go nowhere.

    There is one only if the call's error would reach it anyway, with no handler on the way.
    """
    stack = frames.stack(frames.tops().get(code.thread))
    callers = itertools.dropwhile(lambda frame: frame is not code.frame, stack)
    for frame in itertools.islice(callers, 1, None):
        if _name(frame) == _EXECUTOR:
            with contextlib.suppress(AttributeError):  # The job has just ended.
                job = frames.local(frame, "self")
                future: concurrent.futures.Future[object] = job.future
                job.future = concurrent.futures.Future()
                return future
        if frames.catches(frame):
            break
    return None


def _context_in(runner: FrameType) -> Context | None:
    found = None
    if (name := _name(runner)) == _ANYIO:
        found = frames.local(runner, "context")
    elif name == _EXECUTOR:
        # The job is context.run, or a partial of it. Python 3.14 keeps it in `task`.
        job = frames.local(runner, "self")
        function = getattr(job, "fn", None) or getattr(job, "task", (None,))[0]
        found = getattr(getattr(function, "func", function), "__self__", None)
    return found if isinstance(found, Context) else None


def _is_job(frame: FrameType) -> bool:
    return _name(frame)[0] not in ("queue", "concurrent.futures._base", "asyncio.base_events")


def _name(frame: FrameType) -> tuple[object, str]:
    return frame.f_globals.get("__name__"), frame.f_code.co_qualname
