"""Audit results as tables or JSON."""

from collections.abc import Iterable

from roundabout.v1.record_pb2 import Record
from roundabout_sidecar.cli import format
from roundabout_sidecar.cli.audit.channels import ACTIVITY, ACTIVITY_TYPES, AuditResult, channel_of
from roundabout_sidecar.cli.tables import print_table
from roundabout_sidecar.records.format import count
from roundabout_sidecar.records.json_codec import Json, flatten, json_line
from roundabout_sidecar.terminal import complain, say, write_lines


def report_gaps(found: AuditResult) -> None:
    if found.has_more:
        complain(f"these are the newest {len(found.records):,}; --limit 0 shows all")
    if found.unindexed:
        waiting = count(found.unindexed, "recent record")
        complain(f"the index has yet to reach {waiting}; search again shortly")
    for channel, error in found.errors.items():
        complain(f"the {channel} channel failed: {error}")


def own_path(record: Record) -> str:
    return record.event.progress.tool_started.path


def _path(record: Record, paths: dict[int, str]) -> str:
    """Only a call's start names the file, and only its end says how much was written."""
    if record.type not in ACTIVITY_TYPES:
        return ""
    return own_path(record) or paths.get(record.cause, "")


def _flat(record: Record, paths: dict[int, str]) -> Json:
    path = _path(record, paths)
    return flatten(record) | {"channel": channel_of(record)} | ({"path": path} if path else {})


def _status(channel: str, found: AuditResult) -> Json:
    return {
        "type": "channel_status",
        "channel": channel,
        "ok": channel not in found.errors,
        "error": found.errors.get(channel),
        "records": sum(channel_of(record) == channel for record in found.records),
        "has_more": found.has_more,
        "unindexed": found.unindexed,
    }


def print_json(
    found: AuditResult, channels: list[str], paths: dict[int, str], *, apart: bool
) -> None:
    records = found.records
    if apart:
        records = sorted(records, key=lambda record: channels.index(channel_of(record)))
    write_lines(json_line(_flat(record, paths)) for record in records)
    write_lines(json_line(_status(channel, found)) for channel in channels)


def print_apart(
    found: AuditResult, channels: list[str], paths: dict[int, str], with_runs: bool
) -> None:
    for channel in channels:
        records = [record for record in found.records if channel_of(record) == channel]
        status = "failed after " if channel in found.errors else ""
        if channel != channels[0]:
            say("")
        say(f"{channel.capitalize()}: {status}{count(len(records), 'record')}")
        if records:
            print_records(records, paths, with_runs=with_runs, with_files=channel == ACTIVITY)


def print_records(
    records: Iterable[Record], paths: dict[int, str], *, with_runs: bool, with_files: bool
) -> None:
    def row(record: Record) -> dict[str, str]:
        cells = {
            "POSITION": f"@{record.position}",
            "TIME": format.calendar_time(record),
            "OWNER": record.owner,
            "WORKER": format.worker_name(record) if with_runs else record.worker_id or "-",
            "TYPE": record.type.removeprefix("worker_"),
        }
        if with_files:
            written = record.event.progress.tool_completed.bytes_written
            cells["PATH"] = _path(record, paths) or "-"
            cells["WRITTEN"] = f"{written:,}" if written else "-"
        return cells | {"WHAT": format.gist(record)}

    print_table([row(record) for record in records])
