"""`roundabout import`."""

from collections import Counter
from pathlib import Path
from typing import Annotated

import typer
from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeElapsedColumn

from roundabout.v1.record_pb2 import Record
from roundabout.v1.service_pb2_grpc import EventServiceStub
from roundabout_sidecar.cli import options
from roundabout_sidecar.cli.client import connect, require_sidecar
from roundabout_sidecar.cli.output import complain, say, write_lines
from roundabout_sidecar.cli.publisher import Publisher
from roundabout_sidecar.cli.wording import count
from roundabout_sidecar.records.json_codec import json_line
from roundabout_sidecar.sources.transcripts.files import Problem, Recording, read_contents

_SUMMARY_KEYS = ("runs", "calls", "stored", "duplicate", "rejected", "unreadable")


def import_(
    files: Annotated[
        list[str], typer.Argument(help="Transcripts, traces or exports, plain or gzipped.")
    ],
    owner: Annotated[
        str,
        typer.Option(callback=options.checked_text, show_default=False, help="Who owns the runs."),
    ] = "",
    as_json: options.AsJson = False,
    address: options.Address = "",
) -> None:
    """Store recorded runs. Importing the same runs again changes nothing."""
    with connect(address) as sidecar, _progress_bar() as bar:
        require_sidecar(sidecar)
        totals = _Import(sidecar, owner, bar).run([Path(file) for file in files])
    if as_json:
        write_lines([json_line({key: totals[key] for key in _SUMMARY_KEYS})])
    else:
        say(_summary(totals))
    if totals["rejected"] or totals["unreadable"]:
        raise typer.Exit(1)


class _Import:
    def __init__(self, sidecar: EventServiceStub, owner: str, bar: Progress) -> None:
        self._publisher = Publisher(sidecar, lambda origin, cause: complain(f"{origin}: {cause}"))
        self._owner = owner
        self._bar = bar
        self._task = bar.add_task("", runs=0)
        self._totals: Counter[str] = Counter()
        self._exported_runs: set[tuple[str, str]] = set()

    def run(self, paths: list[Path]) -> Counter[str]:
        sizes = [path.stat().st_size if path.is_file() else 0 for path in paths]
        self._bar.update(self._task, total=sum(sizes) or None)
        bytes_before = 0
        for path, size in zip(paths, sizes, strict=True):
            try:
                self._read(path, bytes_before)
            except OSError as error:
                self._unreadable(str(path), error.strerror or str(error))
            bytes_before += size
        self._publisher.flush()
        return self._totals + self._publisher.outcomes

    def _read(self, path: Path, bytes_before: int) -> None:
        with path.open("rb") as file:
            for line, found in read_contents(file):
                origin = f"{path}:{line}"
                if isinstance(found, Problem):
                    self._unreadable(origin, found.cause)
                elif isinstance(found, Record):
                    self._add_record(found, origin)
                else:
                    self._add_run(found, origin)
                done = bytes_before + (file.tell() if file.seekable() else 0)
                self._bar.update(self._task, completed=done, runs=self._totals["runs"])

    def _add_run(self, recording: Recording, origin: str) -> None:
        for event in recording.events:
            event.owner = self._owner
            self._publisher.add(event, origin)
        self._totals.update(runs=1, calls=recording.calls)

    def _add_record(self, record: Record, origin: str) -> None:
        record.owner = self._owner or record.owner
        if record.command.HasField("worker"):
            record.command.worker.owner = record.owner
        self._publisher.add(record, origin)
        run = record.owner, record.run_id
        self._totals["runs"] += run not in self._exported_runs
        self._totals["calls"] += record.type == "worker_tool_started"
        self._exported_runs.add(run)

    def _unreadable(self, origin: str, cause: str) -> None:
        self._totals["unreadable"] += 1
        complain(f"{origin}: {cause}")


def _progress_bar() -> Progress:
    console = Console(stderr=True)
    return Progress(
        TextColumn("Importing"),
        BarColumn(),
        TaskProgressColumn(),
        TextColumn("{task.fields[runs]:,} runs"),
        TimeElapsedColumn(),
        console=console,
        transient=True,
        disable=not console.is_terminal,
    )


def _summary(totals: Counter[str]) -> str:
    parts = [f"{count(totals['stored'], 'event')} stored"]
    if totals["duplicate"]:
        parts.append(f"{totals['duplicate']:,} already there")
    if totals["rejected"]:
        parts.append(f"{totals['rejected']:,} rejected")
    if totals["unreadable"]:
        parts.append(f"{count(totals['unreadable'], 'unreadable input')} skipped")
    read = f"{count(totals['runs'], 'run')} with {count(totals['calls'], 'tool call')}"
    return f"Read {read}: {', '.join(parts)}."
