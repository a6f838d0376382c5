"""`roundabout audit`."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Annotated

import typer

from roundabout.v1 import event_pb2, service_pb2
from roundabout.v1.record_pb2 import Record
from roundabout_sidecar.cli import options, wording
from roundabout_sidecar.cli.client import CALL_SECONDS, connect
from roundabout_sidecar.cli.history import find_scope, read_records
from roundabout_sidecar.cli.output import complain, say, write_lines
from roundabout_sidecar.cli.tables import print_table
from roundabout_sidecar.errors import SetupError
from roundabout_sidecar.records.json_codec import Json, flatten, json_line

_DECISIONS, _ACTIVITY = "decisions", "activity"
# Every other type is a lifecycle change or a decision, so that no record falls between the two.
_ACTIVITY_TYPES = (
    "worker_tool_started",
    "worker_tool_completed",
    "worker_tool_failed",
    "worker_omitted",
)
_MATCHES_SHOWN = 50
_SEARCH_PAGE = 500
_PARTLY_FAILED = 3


@dataclass
class _Findings:
    records: list[Record] = field(default_factory=list)
    # By channel.
    errors: dict[str, str] = field(default_factory=dict)
    unindexed: int = 0
    has_more: bool = False


def audit(
    run: Annotated[
        str,
        typer.Option(
            callback=options.checked_text,
            show_default=False,
            help="By default, the run that was active last.",
        ),
    ] = "",
    files: Annotated[
        bool, typer.Option("--files", help="Only tool and file activity, with paths and bytes.")
    ] = False,
    decisions: Annotated[
        bool, typer.Option("--decisions", help="Only lifecycle changes and decisions.")
    ] = False,
    apart: Annotated[bool, typer.Option("--apart", help="Each channel in a section.")] = False,
    search: Annotated[
        str | None,
        typer.Option(metavar="TEXT", help="Only records that have all these words."),
    ] = None,
    all_runs: Annotated[bool, typer.Option("--all-runs", help="Search every run.")] = False,
    limit: Annotated[
        int | None,
        typer.Option(min=0, help="Only the newest so many; 0 for all. For a search, 50."),
    ] = None,
    owner: options.Owner = "",
    as_json: options.AsJson = False,
    address: options.Address = "",
) -> None:
    """Show what was decided and what was done in a run, or search for it."""
    if files + decisions + apart > 1:
        raise typer.BadParameter("give one of --files, --decisions and --apart")
    if search is not None and not options.checked_text(search).strip():
        raise typer.BadParameter("--search needs a word")
    if all_runs and (run or not search):
        raise typer.BadParameter("--all-runs goes with --search, and without --run")
    channels = [_ACTIVITY] if files else [_DECISIONS] if decisions else [_DECISIONS, _ACTIVITY]

    scope = service_pb2.Scope(owner=owner)
    if not all_runs:
        with connect(address) as sidecar:
            scope = find_scope(sidecar, owner, run)
        if not run:
            complain(f"showing {scope.run_id}, the run that was active last")
    if search:
        found = _search(
            address, scope, channels, search, _MATCHES_SHOWN if limit is None else limit
        )
    else:
        found = _read(address, scope, channels)
    paths = {r.position: path for r in found.records if (path := _own_path(r))}
    found.records.sort(key=lambda record: record.position)
    if limit and len(found.records) > limit:
        found.records, found.has_more = found.records[-limit:], True

    if as_json:
        if apart:
            found.records.sort(key=lambda record: channels.index(_channel_of(record)))
        write_lines(json_line(_flat(record, paths)) for record in found.records)
        write_lines(json_line(_status(channel, found)) for channel in channels)
    elif apart:
        _print_apart(found, channels, paths, all_runs)
    elif found.records:
        _print(found.records, paths, with_runs=all_runs, with_files=files)
    elif not found.errors:
        say("No records match." if search else "No records.")
    _report_gaps(found)
    if found.errors:
        raise typer.Exit(1 if len(found.errors) == len(channels) else _PARTLY_FAILED)


def _channel_of(record: Record) -> str:
    return _ACTIVITY if record.type in _ACTIVITY_TYPES else _DECISIONS


def _read(address: str, scope: service_pb2.Scope, channels: list[str]) -> _Findings:
    """A channel that fails keeps what it had read, and leaves the other alone."""
    found = _Findings()
    for channel in channels:
        chosen = event_pb2.Filter(verbosity=event_pb2.VERBOSITY_DETAILED)
        types = chosen.include_types if channel == _ACTIVITY else chosen.exclude_types
        types.extend(_ACTIVITY_TYPES)
        try:
            with connect(address) as sidecar:
                found.records.extend(read_records(sidecar, scope, chosen))
        except SetupError as error:
            found.errors[channel] = str(error)
    return found


def _search(
    address: str, scope: service_pb2.Scope, channels: list[str], text: str, limit: int
) -> _Findings:
    """One index serves both channels, so they fail together."""
    found = _Findings()
    request = service_pb2.SearchRequest(text=text, owner=scope.owner, run_id=scope.run_id)
    keeps_all = len(channels) > 1
    request.page_size = min(limit, _SEARCH_PAGE) if limit and keeps_all else _SEARCH_PAGE
    try:
        with connect(address) as sidecar:
            while True:
                page = sidecar.Search(request, timeout=CALL_SECONDS)
                found.records += (r for r in page.records if _channel_of(r) in channels)
                found.unindexed = max(found.unindexed, page.unindexed)
                found.has_more = bool(page.next_page_token)
                if not found.has_more or 0 < limit <= len(found.records):
                    break
                request.page_token = page.next_page_token
    except SetupError as error:
        found.errors = dict.fromkeys(channels, str(error))
    return found


def _report_gaps(found: _Findings) -> None:
    if found.has_more:
        complain(f"these are the newest {len(found.records):,}; --limit 0 shows all")
    if found.unindexed:
        waiting = wording.count(found.unindexed, "recent record")
        complain(f"the index has yet to reach {waiting}; search again shortly")
    for channel, error in found.errors.items():
        complain(f"the {channel} channel failed: {error}")


def _own_path(record: Record) -> str:
    return record.event.progress.tool_started.path


def _path(record: Record, paths: dict[int, str]) -> str:
    """Only a call's start names the file, and only its end says how much was written."""
    if record.type not in _ACTIVITY_TYPES:
        return ""
    return _own_path(record) or paths.get(record.cause, "")


def _flat(record: Record, paths: dict[int, str]) -> Json:
    path = _path(record, paths)
    return flatten(record) | {"channel": _channel_of(record)} | ({"path": path} if path else {})


def _status(channel: str, found: _Findings) -> Json:
    return {
        "type": "channel_status",
        "channel": channel,
        "ok": channel not in found.errors,
        "error": found.errors.get(channel),
        "records": sum(_channel_of(record) == channel for record in found.records),
        "has_more": found.has_more,
        "unindexed": found.unindexed,
    }


def _print_apart(
    found: _Findings, channels: list[str], paths: dict[int, str], with_runs: bool
) -> None:
    for channel in channels:
        records = [record for record in found.records if _channel_of(record) == channel]
        status = "failed after " if channel in found.errors else ""
        if channel != channels[0]:
            say("")
        say(f"{channel.capitalize()}: {status}{wording.count(len(records), 'record')}")
        if records:
            _print(records, paths, with_runs=with_runs, with_files=channel == _ACTIVITY)


def _print(
    records: Iterable[Record], paths: dict[int, str], *, with_runs: bool, with_files: bool
) -> None:
    def row(record: Record) -> dict[str, str]:
        cells = {
            "POSITION": f"@{record.position}",
            "TIME": wording.calendar_time(record),
            "OWNER": record.owner,
            "WORKER": wording.worker_name(record) if with_runs else record.worker_id or "-",
            "TYPE": record.type.removeprefix("worker_"),
        }
        if with_files:
            written = record.event.progress.tool_completed.bytes_written
            cells["PATH"] = _path(record, paths) or "-"
            cells["WRITTEN"] = f"{written:,}" if written else "-"
        return cells | {"WHAT": wording.gist(record)}

    print_table([row(record) for record in records])
