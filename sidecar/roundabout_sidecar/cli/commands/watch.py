"""`roundabout watch`."""

from enum import StrEnum
from typing import Annotated, Any

import typer

from roundabout.v1 import event_pb2, record_pb2, service_pb2
from roundabout_sidecar.cli import format, options
from roundabout_sidecar.cli.client import connect, require_sidecar
from roundabout_sidecar.cli.monitor import Outage, follow
from roundabout_sidecar.records.json_codec import flatten, json_line, plain
from roundabout_sidecar.terminal import complain, say, write_lines

_PAYLOADS = ("args", "result", "partial_result", "value", "error", "text", "prompt", "reply")


class Verbosity(StrEnum):
    SUMMARY = "summary"
    DETAILED = "detailed"
    FULL = "full"


def _globs(flag: str, purpose: str) -> Any:
    return typer.Option(flag, metavar="GLOB", callback=options.checked_texts, help=purpose)


def watch(
    workers: Annotated[
        list[str] | None,
        typer.Argument(
            callback=options.checked_texts, help="Only these RUN/WORKERs and their descendants."
        ),
    ] = None,
    run: options.Run = "",
    owner: options.Owner = "",
    depth: Annotated[
        int, typer.Option(min=-1, max=64, help="Generations below the named workers; -1 is all.")
    ] = -1,
    verbosity: Annotated[
        Verbosity, typer.Option(help="summary leaves out calls and notes; full adds payloads.")
    ] = Verbosity.DETAILED,
    types: Annotated[list[str] | None, _globs("--type", "Only these record types.")] = None,
    not_types: Annotated[list[str] | None, _globs("--exclude-type", "Not these types.")] = None,
    tools: Annotated[list[str] | None, _globs("--tool", "Of calls, only these tools'.")] = None,
    not_tools: Annotated[list[str] | None, _globs("--exclude-tool", "Not these tools.")] = None,
    from_start: Annotated[
        bool, typer.Option("--from-start", help="Begin with the oldest record kept.")
    ] = False,
    cursor: Annotated[
        str,
        typer.Option(
            callback=options.checked_text,
            show_default=False,
            help="Begin after this cursor, which --json prints.",
        ),
    ] = "",
    as_json: options.AsJson = False,
    address: options.Address = "",
) -> None:
    """Follow records as they are stored, a line each."""
    if from_start and cursor:
        raise typer.BadParameter("give --from-start or --cursor, not both")
    subscription = service_pb2.Subscribe(
        scope=service_pb2.Scope(
            owner=owner,
            run_id=run,
            workers=[options.worker_ref(name, owner, run) for name in workers or ()],
        ),
        filter=event_pb2.Filter(
            depth=depth,
            verbosity=event_pb2.Verbosity.Value(f"VERBOSITY_{verbosity.name}"),
            include_types=types,
            exclude_types=not_types,
            include_tools=tools,
            exclude_tools=not_tools,
        ),
        cursor="start" if from_start else cursor,
        check_in_ms=-1,
    )
    with connect(address) as sidecar:
        require_sidecar(sidecar)
        for frame in follow(sidecar, subscription, resume=True):
            if isinstance(frame, Outage):
                complain("lost the sidecar; waiting for it to come back")
                continue
            if frame.HasField("gap"):
                complain(f"records were missed: {frame.gap.message}")
            elif frame.picture.complete:
                complain("watching from now on")
            if as_json:
                write_lines(map(json_line, _documents(frame)))
            else:
                say(*(_line(record, verbosity) for record in frame.records.records))


def _documents(frame: service_pb2.MonitorResponse) -> list[dict[str, Any]]:
    if frame.HasField("gap"):
        return [{"type": "gap"} | plain(frame.gap)]
    documents = [flatten(record) for record in frame.records.records]
    # The cursor marks the frame's end. Resuming from an earlier line would skip records.
    if documents:
        documents[-1]["cursor"] = frame.cursor
    return documents


def _line(record: record_pb2.Record, verbosity: Verbosity) -> str:
    gist = format.gist(record)
    if verbosity is Verbosity.FULL:
        flat = flatten(record)
        if payload := {key: flat[key] for key in _PAYLOADS if key in flat}:
            gist = f"{record.tool} {json_line(payload).decode()}".lstrip()
    when, who = format.clock_time(record), format.worker_name(record)
    return f"{when}  {who}  {record.type}  {gist}".rstrip()
