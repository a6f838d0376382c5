"""Reads a data folder, whether or not a sidecar is using it, and writes nothing there."""

import asyncio
import contextlib
import sqlite3
from collections import deque
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import asdict
from pathlib import Path
from typing import Any

import aiosqlite

from roundabout.v1 import record_pb2
from roundabout_sidecar.errors import SetupError
from roundabout_sidecar.sql.batches import Batch, Need, Scope, batches_of
from roundabout_sidecar.store import schema
from roundabout_sidecar.store.folder import DataFolder
from roundabout_sidecar.store.search import index

# Each read is short, since an open one keeps the sidecar's WAL from being reset.
_FACTS_PER_READ = 40_000
_RECORDS_A_READ = 2_000
_BYTES_A_READ = 16 << 20
_READERS = 3


class Folder:
    log_id: str

    def __init__(self, path: Path) -> None:
        folder = DataFolder(path)
        self._log, self._index = folder.database, folder.index
        if not self._log.is_file():
            raise SetupError(f"there is no log in {path}: name a data folder with --data-dir")
        with _naming(self._log):
            version = asyncio.run(_checked_version(self._log))
        if not version:
            raise SetupError(f"{self._log} is empty")
        [(self.log_id,)] = _rows(self._log, "SELECT value FROM meta WHERE name = 'log_id'")
        # Records stored from now on are left out, so that a query ends however fast they come.
        self._last = self._newest()

    def batches(self, need: Need, scope: Scope) -> Iterator[Batch]:
        indexed = 0 if need.payloads else self._indexed_through()
        if indexed:
            yield from self._indexed(need, scope, indexed)
        for records in self._records(need, scope, after=indexed):
            yield from batches_of(records, need, scope)

    def _indexed_through(self) -> int:
        """0 if index.db is unusable. It is derived, so the log can be read instead."""
        try:
            with _reading(self._index) as db:
                through = (index.progress_of(db, self.log_id) or index.Progress()).through
        except SetupError:
            return 0
        # An index that is ahead of its log was left behind when a backup was restored.
        return min(through, self._last) if through <= self._newest() else 0

    def _newest(self) -> int:
        [(position,)] = _rows(
            self._log, "SELECT max(seq) FROM sqlite_sequence WHERE name = 'records'"
        )
        return position or 0

    def _indexed(self, need: Need, scope: Scope, through: int) -> Iterator[Batch]:
        conditions = [
            _of_types(need),
            f"({need.only})",
            *(["owner = :owner"] if scope.owner else []),
            *(["run_id = :run_id"] if scope.run_id else []),
            *(["time_us >= :since_us"] if scope.since_us else []),
        ]
        sql = (
            f"SELECT {', '.join(f'json_group_array({name})' for name in need.columns)}"
            " FROM facts NOT INDEXED WHERE position BETWEEN :first AND :last"
            f" AND {' AND '.join(conditions)}"
        )
        [(lowest,)] = _rows(self._index, "SELECT min(position) FROM facts")
        ahead: deque[Future[list[Any]]] = deque()
        with ThreadPoolExecutor(_READERS) as readers:
            for first in range(lowest or through + 1, through + 1, _FACTS_PER_READ):
                span = {"first": first, "last": min(first + _FACTS_PER_READ - 1, through)}
                ahead.append(readers.submit(_rows, self._index, sql, **span, **asdict(scope)))
                if len(ahead) > _READERS:
                    yield from ahead.popleft().result()
            for read in ahead:
                yield from read.result()

    def _records(self, need: Need, scope: Scope, after: int) -> Iterator[list[record_pb2.Record]]:
        in_run = "run IN (SELECT key FROM runs WHERE id = :run_id)" if scope.run_id else "1"
        sql = (
            "SELECT position, body FROM records WHERE position > :after AND position <= :last"
            f" AND {in_run} AND {_of_types(need)} ORDER BY position LIMIT {_RECORDS_A_READ}"
        )
        while True:
            bodies, size = [], 0
            with _reading(self._log) as db:
                parameters = {"after": after, "last": self._last, "run_id": scope.run_id}
                for position, body in db.execute(sql, parameters):
                    bodies.append(body)
                    after, size = position, size + len(body)
                    if size > _BYTES_A_READ:
                        break
            if not bodies:
                return
            yield [self._decoded(body) for body in bodies]

    def _decoded(self, body: bytes) -> record_pb2.Record:
        record = record_pb2.Record.FromString(body)
        if not record.origin_log:
            record.origin_log, record.origin_position = self.log_id, record.position
            record.origin_cause = record.cause
        return record


def _of_types(need: Need) -> str:
    return f"type IN ({', '.join(map(repr, need.types))})" if need.types else "1"


def _uri(database: Path) -> str:
    # With no WAL nobody is writing, and an ordinary reader would leave one behind.
    in_use = Path(f"{database}-wal").exists()
    return f"{database.resolve().as_uri()}?mode=ro{'' if in_use else '&immutable=1'}"


async def _checked_version(database: Path) -> int:
    async with aiosqlite.connect(_uri(database), uri=True) as db:
        return await schema.checked_version(db, str(database))


@contextlib.contextmanager
def _naming(database: Path) -> Iterator[None]:
    try:
        yield
    except sqlite3.Error as error:
        raise SetupError(f"cannot read {database}: {error}") from None


@contextlib.contextmanager
def _reading(database: Path) -> Iterator[sqlite3.Connection]:
    with _naming(database), contextlib.closing(sqlite3.connect(_uri(database), uri=True)) as db:
        yield db


def _rows(database: Path, sql: str, **parameters: object) -> list[Any]:
    with _reading(database) as db:
        return db.execute(sql, parameters).fetchall()
