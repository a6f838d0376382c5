"""Frees whoever waits for a thread pool's job, when the job is a call that cannot be freed."""

import concurrent.futures
import contextlib
import itertools
import sys

from roundabout._types import frames
from roundabout._types.interruptible import Interruptible


def take_future(code: Interruptible) -> concurrent.futures.Future[object] | None:
    """The job's future, for the caller to fail. The job's own result will go nowhere.

    There is one only if the call's error would reach it anyway, with no handler on the way.
    """
    stack = frames.stack(sys._current_frames().get(code.thread))
    callers = itertools.dropwhile(lambda frame: frame is not code.frame, stack)
    for frame in itertools.islice(callers, 1, None):
        if frame.f_code.co_qualname == "_WorkItem.run" and _is_thread_pool(frame.f_globals):
            with contextlib.suppress(AttributeError):  # The job has just ended.
                job = frame.f_locals["self"]
                future: concurrent.futures.Future[object] = job.future
                job.future = concurrent.futures.Future()
                return future
        if frames.catches(frame):
            break
    return None


def _is_thread_pool(names: dict[str, object]) -> bool:
    return names.get("__name__") == "concurrent.futures.thread"
