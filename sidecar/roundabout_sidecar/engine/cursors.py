"""The cursors that clients hold: a log id and a position, as text."""

import re
from collections.abc import Mapping

from roundabout_sidecar.errors import INVALID, Refused

START = "start"


def make(log_id: str, position: int) -> str:
    return f"{log_id}-{position}"


def moved(cursor: str, position: int) -> str:
    return make(cursor.partition("-")[0], position)


def position_in(high_water_marks: Mapping[str, int], cursor: str) -> int | None:
    """None for a cursor of another log, or past the last position shared with that log."""
    if cursor in ("", START):
        return 0
    parts = re.fullmatch(r"([0-9a-f]{16})-([0-9]{1,19})", cursor)
    if not parts:
        raise Refused(INVALID, f'not a cursor from a sidecar, nor "{START}"', "cursor")
    position = int(parts[2])
    return position if position <= high_water_marks.get(parts[1], -1) else None
