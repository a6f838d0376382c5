"""Sorts the scattered parts of runs into a pile for each, on disk, so that memory holds one."""

import pickle
import sqlite3
from collections.abc import Iterator
from typing import Any


class Piles:
    def __init__(self) -> None:
        # With no name, SQLite makes a private temporary file and removes it.
        self._database = sqlite3.connect("")
        self._database.execute("CREATE TABLE parts (pile INTEGER, part BLOB)")
        self._database.execute("CREATE INDEX by_pile ON parts (pile)")
        self._piles: dict[tuple[str, ...], tuple[int, int]] = {}

    def add(self, key: tuple[str, ...], line: int, part: object) -> None:
        pile, _ = self._piles.setdefault(key, (len(self._piles), line))
        try:
            self._database.execute("INSERT INTO parts VALUES (?, ?)", (pile, pickle.dumps(part)))
        except sqlite3.OperationalError as error:
            raise OSError(f"cannot write to the temporary folder: {error}") from None

    def __iter__(self) -> Iterator[tuple[tuple[str, ...], int, list[Any]]]:
        """Each pile's key, first line and parts, in the order that they came."""
        query = "SELECT part FROM parts WHERE pile = ? ORDER BY rowid"
        for key, (pile, line) in self._piles.items():
            yield key, line, [pickle.loads(row[0]) for row in self._database.execute(query, [pile])]

    def close(self) -> None:
        self._database.close()
