"""Cursors: a position, and the log that it is a position in."""

import re

from roundabout_sidecar.core.errors import INVALID, Refused

START = "start"


def make(log_id: str, position: int) -> str:
    return f"{log_id}-{position}"


def position_in(log_id: str, head: int, cursor: str) -> int | None:
    """None for a cursor of another log, or of this one before it was restored from a backup."""
    if cursor in ("", START):
        return 0
    parts = re.fullmatch(r"([0-9a-f]{16})-([0-9]{1,19})", cursor)
    if not parts:
        raise Refused(INVALID, f'not a cursor from a sidecar, nor "{START}"', "cursor")
    position = int(parts[2])
    return position if parts[1] == log_id and position <= head else None
