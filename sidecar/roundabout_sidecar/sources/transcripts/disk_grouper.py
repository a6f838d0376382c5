"""Groups the interleaved parts of runs on disk, so that only one run is in memory at a time."""

import pickle
import sqlite3
from collections.abc import Iterator
from typing import Any


class DiskGrouper:
    def __init__(self) -> None:
        # With no name, SQLite makes a private temporary file and removes it.
        self._database = sqlite3.connect("")
        self._database.execute("CREATE TABLE parts (group_id INTEGER, part BLOB)")
        self._database.execute("CREATE INDEX by_group ON parts (group_id)")
        self._groups: dict[tuple[str, ...], tuple[int, int]] = {}

    def add(self, key: tuple[str, ...], line: int, part: object) -> None:
        group, _ = self._groups.setdefault(key, (len(self._groups), line))
        try:
            self._database.execute("INSERT INTO parts VALUES (?, ?)", (group, pickle.dumps(part)))
        except sqlite3.OperationalError as error:
            raise OSError(f"cannot write to the temporary folder: {error}") from None

    def __iter__(self) -> Iterator[tuple[tuple[str, ...], int, list[Any]]]:
        """Each group's key, first line and parts, in the order that they came."""
        query = "SELECT part FROM parts WHERE group_id = ? ORDER BY rowid"
        for key, (group, line) in self._groups.items():
            yield (
                key,
                line,
                [pickle.loads(row[0]) for row in self._database.execute(query, [group])],
            )

    def close(self) -> None:
        self._database.close()
