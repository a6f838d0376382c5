"""Rows to load into DuckDB, a column at a time, so that Python handles few values."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Protocol

import msgspec

from roundabout.v1 import record_pb2
from roundabout_sidecar.records import index_row
from roundabout_sidecar.records.json_codec import flatten, json_line

FACT_COLUMNS = tuple(name for name, _ in index_row.COLUMNS)
# Together, they say which record a row stands for.
IDENTITY = ("position", "type", "origin_log", "origin_position")


@dataclass(frozen=True)
class Scope:
    owner: str = ""
    run_id: str = ""
    since_us: int = 0

    def holds(self, record: record_pb2.Record) -> bool:
        return (
            self.owner in ("", record.owner)
            and self.run_id in ("", record.run_id)
            and (not self.since_us or record.time_us >= self.since_us)
        )


@dataclass(frozen=True)
class Need:
    """What a query reads. A source may give more rows than this, and never fewer."""

    # None stands for every type.
    types: tuple[str, ...] | None = None
    columns: tuple[str, ...] = FACT_COLUMNS
    # A condition on index.db's `facts`, in SQLite's dialect.
    only: str = "1"
    # Whether each whole record is wanted too, as one more column.
    payloads: bool = False


# A JSON array for each column of a Need.
Batch = Sequence[str]


class Source(Protocol):
    # The log of rows that name none.
    log_id: str

    def batches(self, need: Need, scope: Scope) -> Iterator[Batch]: ...


def batches_of(records: Sequence[record_pb2.Record], need: Need, scope: Scope) -> Iterator[Batch]:
    """One batch, or none if no record is wanted."""
    wanted = [r for r in records if (not need.types or r.type in need.types) and scope.holds(r)]
    if not wanted:
        return
    columns = dict(
        zip(FACT_COLUMNS, zip(*map(index_row.fact_of, wanted), strict=True), strict=True)
    )
    arrays = [columns[name] for name in need.columns]
    if need.payloads:
        arrays.append(tuple(json_line(flatten(record)).decode() for record in wanted))
    yield [msgspec.json.encode(array).decode() for array in arrays]
