"""Tells an exception that a signal handler raised from one that the interrupted code raised."""

import inspect
import itertools
import signal
import traceback
from types import FrameType


def reraise_if_from_handler(error: BaseException) -> None:
    """For `except` blocks that ignore errors: a program's own timeout must still reach it."""
    frames = [frame for frame, _ in traceback.walk_tb(error.__traceback__)]
    if any(_is_handler(frame, below) for below, frame in itertools.pairwise(frames)):
        raise error


def _is_handler(frame: FrameType, interrupted: FrameType) -> bool:
    names, rest, _, values = inspect.getargvalues(frame)
    if any(name not in values for name in (*names, *filter(None, [rest]))):
        # It has deleted its arguments, so it can be known only while it is installed.
        handlers = map(signal.getsignal, signal.valid_signals())
        return any(getattr(each, "__code__", None) is frame.f_code for each in handlers)
    arguments = [values[name] for name in names]
    if rest and type(values[rest]) is tuple:
        arguments += values[rest]
    # Python passes a handler the frame that it interrupted.
    return any(argument is interrupted for argument in arguments)
