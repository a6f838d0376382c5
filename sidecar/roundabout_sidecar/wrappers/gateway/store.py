"""What a gateway must still know after a restart, in a file that only its user can read."""

import contextlib
import os
import sqlite3
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from roundabout._providers.steering import Steer
from roundabout._types.notices import warn_once

_KEPT_SECONDS = 30 * 86400
_PRUNE_SECONDS = 3600
_BUSY_SECONDS = 1
_SCHEMA = """
PRAGMA synchronous = NORMAL;
CREATE TABLE IF NOT EXISTS steers (conversation TEXT, anchor TEXT, text TEXT, used_at REAL);
CREATE INDEX IF NOT EXISTS steers_by_conversation ON steers (conversation);
CREATE TABLE IF NOT EXISTS facts (
    kind TEXT, key TEXT, value TEXT, used_at REAL, PRIMARY KEY (kind, key)
) WITHOUT ROWID;
"""
_INSERTS = {table: f"REPLACE INTO {table} VALUES (?, ?, ?, ?)" for table in ("steers", "facts")}


class Store:
    """Several gateways may share the file. If it cannot be used, memory takes its place."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._prune_at = 0.0
        try:
            path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            # Not opened if it exists: closing it would drop this process's locks on it.
            if not path.exists():
                os.close(os.open(path, os.O_CREAT | os.O_WRONLY, 0o600))
            self._db = _connect(path)
        except (OSError, sqlite3.Error) as error:
            self._use_memory(error)

    def close(self) -> None:
        self._db.close()

    def steers(self, conversation: str) -> list[Steer]:
        query = "SELECT anchor, text FROM steers WHERE conversation = ? ORDER BY rowid"
        if rows := self._run(query, conversation):
            touch = "UPDATE steers SET used_at = ? WHERE conversation = ?"
            self._run(touch, time.time(), conversation)
        return [Steer(*row) for row in rows]

    def add_steer(self, conversation: str, steer: Steer) -> None:
        # The sidecar is about to be told that it is applied, and will not send it again.
        self._run("PRAGMA synchronous = FULL")
        self._run(_INSERTS["steers"], conversation, *steer, time.time())
        self._run("PRAGMA synchronous = NORMAL")

    def get(self, kind: str, key: str) -> str:
        rows = self._run("SELECT value FROM facts WHERE kind = ? AND key = ?", kind, key)
        return str(rows[0][0]) if rows else ""

    def put(self, kind: str, key: str, value: str) -> None:
        self._run(_INSERTS["facts"], kind, key, value, time.time())

    def prune_if_due(self) -> None:
        if (now := time.time()) >= self._prune_at:
            self._prune_at = now + _PRUNE_SECONDS
            self._run("DELETE FROM steers WHERE used_at < ?", now - _KEPT_SECONDS)
            self._run("DELETE FROM facts WHERE used_at < ?", now - _KEPT_SECONDS)

    def _run(self, query: str, *values: object) -> Sequence[Any]:
        try:
            return self._db.execute(query, values).fetchall()
        except sqlite3.Error as error:
            with contextlib.closing(self._db) as failed:
                self._use_memory(error)
                # A full disk can still be read.
                with contextlib.suppress(sqlite3.Error):
                    for table, insert in _INSERTS.items():
                        self._db.executemany(insert, failed.execute(f"SELECT * FROM {table}"))
            return self._db.execute(query, values).fetchall()

    def _use_memory(self, error: Exception) -> None:
        warn_once(f"steers and cancels will not outlast this gateway: {self._path}: {error}")
        self._db = _connect(":memory:")


def _connect(path: Path | str) -> sqlite3.Connection:
    db = sqlite3.connect(path, timeout=_BUSY_SECONDS, isolation_level=None)
    try:
        # This fails at once if another gateway is doing the same, and then that one's holds.
        with contextlib.suppress(sqlite3.OperationalError):
            db.execute("PRAGMA journal_mode = WAL")
        db.executescript(_SCHEMA)
    except sqlite3.Error:
        db.close()
        raise
    return db
