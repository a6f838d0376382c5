"""`roundabout export`."""

import gzip
import os
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from enum import StrEnum
from pathlib import Path
from typing import IO, Annotated

import typer

from roundabout.v1 import service_pb2
from roundabout.v1.record_pb2 import Record
from roundabout_sidecar.cli import options
from roundabout_sidecar.cli.client import connect
from roundabout_sidecar.errors import SetupError
from roundabout_sidecar.records import parquet
from roundabout_sidecar.records.json_codec import flatten, json_line
from roundabout_sidecar.terminal import complain


class Format(StrEnum):
    JSONL = "jsonl"
    PARQUET = "parquet"


def export(
    run: options.Run = "",
    owner: options.Owner = "",
    form: Annotated[
        Format | None,
        typer.Option("--format", help="The default is jsonl, or parquet for a .parquet file."),
    ] = None,
    output: Annotated[
        Path | None,
        typer.Option(
            "--output", "-o", dir_okay=False, help="Write to this file, gzipped if it ends in .gz."
        ),
    ] = None,
    address: options.Address = "",
) -> None:
    """Write the stored records as JSON Lines or Parquet, oldest first."""
    if form is Format.PARQUET and not output:
        raise typer.BadParameter("parquet needs --output FILE", param_hint="--format")
    suffix = output.suffix.lower() if output else ""
    if form is Format.PARQUET and suffix == ".gz":
        raise typer.BadParameter("parquet is compressed already; drop .gz", param_hint="--output")
    if not form and suffix == ".parquet":
        form = Format.PARQUET
    records = _records(address, owner, run)
    with _opened(output) as file:
        if form is Format.PARQUET:
            parquet.write(records, file)
        elif suffix == ".gz":
            # With no name given, the header would hold the temporary file's name.
            with gzip.GzipFile("", "wb", compresslevel=6, fileobj=file) as packed:
                packed.writelines(_lines(records))
        else:
            file.writelines(_lines(records))
        file.flush()


def _lines(records: Iterable[Record]) -> Iterator[bytes]:
    return (json_line(flatten(record)) + b"\n" for record in records)


def _records(address: str, owner: str, run: str) -> Iterator[Record]:
    request = service_pb2.TimelineRequest(scope=service_pb2.Scope(owner=owner, run_id=run))
    found = 0
    with connect(address) as sidecar:
        for page in sidecar.Timeline(request):
            yield from page.records
            found += len(page.records)
    if not found and (run or owner):
        complain("no records match")


@contextmanager
def _opened(path: Path | None) -> Iterator[IO[bytes]]:
    """An existing file is replaced only once the export is complete."""
    if path is None:
        yield sys.stdout.buffer
        return
    try:
        if path.exists() and not path.is_file():
            with path.open("wb") as file:
                yield file
            return
        target = path.resolve()
        unfinished = target.with_name(f".{target.name}.{os.getpid()}.part")
        try:
            with unfinished.open("xb") as file:
                if target.exists():
                    unfinished.chmod(target.stat().st_mode)
                yield file
                os.fsync(file.fileno())
            unfinished.replace(target)
        finally:
            unfinished.unlink(missing_ok=True)
    except OSError as error:
        raise SetupError(f"cannot write {path}: {error.strerror or error}") from None
