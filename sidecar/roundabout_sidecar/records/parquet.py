"""Exported records as Parquet: a typed column for each flat key."""

import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from datetime import datetime
from itertools import chain
from pathlib import Path
from tempfile import TemporaryDirectory
from types import ModuleType
from typing import IO, Any

import msgspec

from roundabout.v1.record_pb2 import Record
from roundabout_sidecar.errors import Problem, SetupError, needs_extra
from roundabout_sidecar.records.json_codec import flat_keys, flatten, json_line, unflatten

MAGIC = b"PAR1"

_COLUMN_TYPES = {
    "text": "VARCHAR",
    "json": "VARCHAR",
    "time": "TIMESTAMP",
    "flag": "BOOLEAN",
    "fraction": "DOUBLE",
    "integer": "BIGINT",
    "unsigned": "UBIGINT",
}
_ROWS_A_FETCH = 256
# Rows can be large, and a whole group is held in memory.
_ROWS_A_GROUP = 16_384


def write(records: Iterable[Record], output: IO[bytes]) -> None:
    """Raises SetupError."""
    duckdb, keys = _duckdb(), flat_keys()
    with _workspace(duckdb) as (database, folder):
        lines, table = folder / "records.jsonl", folder / "records.parquet"
        with lines.open("wb") as file:
            for record in records:
                row = {
                    key: json_line(value).decode() if keys[key] == "json" else value
                    for key, value in flatten(record).items()
                }
                file.write(json_line(row) + b"\n")
        columns = {key: _COLUMN_TYPES[kind] for key, kind in keys.items()}
        try:
            rows = database.read_json(str(lines), columns=columns, format="newline_delimited")
            rows.write_parquet(str(table), compression="zstd", row_group_size=_ROWS_A_GROUP)
        except duckdb.Error as error:
            raise SetupError(f"cannot write Parquet: {_first_line(error)}") from None
        with table.open("rb") as file:
            shutil.copyfileobj(file, output)


def read(file: IO[bytes]) -> Iterator[tuple[int, Record | Problem]]:
    """Each row's number, from 1, and its record."""
    try:
        duckdb = _duckdb()
    except SetupError as error:
        yield 1, Problem(str(error))
        return
    number = 0
    with _workspace(duckdb) as (database, folder):
        table = folder / "records.parquet"
        with table.open("wb") as copy:
            shutil.copyfileobj(file, copy)
        try:
            rows = database.execute("SELECT * FROM read_parquet(?)", [str(table)])
            names = [column[0] for column in rows.description]
            if not {"position", "type", "run_id"} <= set(names):
                yield 1, Problem("a Parquet file, but not a Roundabout export")
                return
            batches = iter(lambda: rows.fetchmany(_ROWS_A_FETCH), [])
            for number, row in enumerate(chain.from_iterable(batches), 1):
                yield number, _record(zip(names, row, strict=True))
        except duckdb.Error as error:
            cause = _first_line(error).replace(str(table), "this file")
            yield number + 1, Problem(f"cannot read Parquet from here on: {cause}")


def _record(cells: Iterable[tuple[str, Any]]) -> Record | Problem:
    keys, flat = flat_keys(), dict[str, Any]()
    for key, value in cells:
        if isinstance(value, datetime):
            flat[key] = value.isoformat()
        elif value is not None:
            is_json = keys.get(key) == "json" and isinstance(value, str)
            flat[key] = msgspec.Raw(value) if is_json else value
    try:
        return unflatten(json_line(flat))
    except (ValueError, TypeError) as error:
        return Problem(f"not an exported record: {error}")


@contextmanager
def _workspace(duckdb: ModuleType) -> Iterator[tuple[Any, Path]]:
    """Give DuckDB only temporary paths: it would treat a user's path as a glob or a URL."""
    with TemporaryDirectory(prefix="roundabout-") as folder:
        config = {"temp_directory": folder, "autoinstall_known_extensions": False}
        with duckdb.connect(config=config) as database:
            database.execute("SET enable_progress_bar = false")
            yield database, Path(folder)


def _duckdb() -> ModuleType:
    try:
        import duckdb
    except ImportError:
        raise SetupError(needs_extra("Parquet", "sql")) from None
    return duckdb


def _first_line(error: Exception) -> str:
    return str(error).partition("\n")[0]
