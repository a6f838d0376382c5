"""The clock by which records age. Setting the date does not move it.

It follows the monotonic clock while the sidecar runs. Only the date says how long a stop lasted,
and the date may be wrong, so a stop counts for no more than a limit.

A record's `stored_at` is a date. Each time that the two clocks move apart, `meta` gets a row with
their new distance, named for the first position that it applies to.
"""

import aiosqlite

from roundabout_sidecar.core.state import Now
from roundabout_sidecar.store.statements import Statement, set_meta

_DRIFT_IGNORED = 1_000_000
_LAST_POSITION = 2**63 - 1


def _offset_at(position: str | int) -> str:
    return f"""coalesce((SELECT value FROM meta
        WHERE name BETWEEN 'age_offset_' AND printf('age_offset_%020d', {position})
        ORDER BY name DESC LIMIT 1), 0)"""


# SQL for when a row of `records` was stored, by this clock.
STORED_AT = f"(stored_at + {_offset_at('position')})"


class AgeClock:
    def __init__(self) -> None:
        self.ahead_of_monotonic = 0
        self._stored_offset = 0

    def read(self, now: Now) -> int:
        return now.monotonic + self.ahead_of_monotonic

    async def resume(self, db: aiosqlite.Connection, now: Now, longest_stop: int) -> int:
        """Continue from the last stored reading. Returns how much of the stop was not counted."""
        [(self._stored_offset, saved, newest)] = await db.execute_fetchall(
            f"""SELECT {_offset_at(_LAST_POSITION)},
                (SELECT value FROM meta WHERE name = 'age_clock'),
                (SELECT {STORED_AT} FROM records ORDER BY position DESC LIMIT 1)"""
        )
        by_date = now.wall + self._stored_offset
        # A record from the future is from a wrong date, and must not age the others.
        stopped = max(saved or 0, newest if newest and newest <= by_date else 0) or by_date
        stop = max(0, by_date - stopped)
        self.ahead_of_monotonic = stopped + min(stop, longest_stop) - now.monotonic
        return max(0, stop - longest_stop)

    def to_store(self, now: Now, next_position: int) -> list[Statement]:
        """What must be committed with the records from that position on. Then call `stored`."""
        if not self._has_moved(now):
            return []
        return [set_meta(f"age_offset_{next_position:020d}", self.read(now) - now.wall)]

    def stored(self, now: Now) -> None:
        if self._has_moved(now):
            self._stored_offset = self.read(now) - now.wall

    def _has_moved(self, now: Now) -> bool:
        return abs(self.read(now) - now.wall - self._stored_offset) > _DRIFT_IGNORED
