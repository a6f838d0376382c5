"""`roundabout audit`."""

from typing import Annotated

import typer

from roundabout.v1 import service_pb2
from roundabout_sidecar.cli import options
from roundabout_sidecar.cli.audit.channels import (
    ACTIVITY,
    DECISIONS,
    read_channels,
    search_channels,
)
from roundabout_sidecar.cli.audit.render import (
    own_path,
    print_apart,
    print_json,
    print_records,
    report_gaps,
)
from roundabout_sidecar.cli.client import connect
from roundabout_sidecar.cli.history import find_scope
from roundabout_sidecar.terminal import complain, say

_MATCHES_SHOWN = 50
_PARTLY_FAILED = 3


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
    channels = [ACTIVITY] if files else [DECISIONS] if decisions else [DECISIONS, ACTIVITY]

    scope = service_pb2.Scope(owner=owner)
    if not all_runs:
        with connect(address) as sidecar:
            scope = find_scope(sidecar, owner, run)
        if not run:
            complain(f"showing {scope.run_id}, the run that was active last")
    if search:
        found = search_channels(
            address, scope, channels, search, _MATCHES_SHOWN if limit is None else limit
        )
    else:
        found = read_channels(address, scope, channels)
    paths = {r.position: path for r in found.records if (path := own_path(r))}
    found.records.sort(key=lambda record: record.position)
    if limit and len(found.records) > limit:
        found.records, found.has_more = found.records[-limit:], True

    if as_json:
        print_json(found, channels, paths, apart=apart)
    elif apart:
        print_apart(found, channels, paths, all_runs)
    elif found.records:
        print_records(found.records, paths, with_runs=all_runs, with_files=files)
    elif not found.errors:
        say("No records match." if search else "No records.")
    report_gaps(found)
    if found.errors:
        raise typer.Exit(1 if len(found.errors) == len(channels) else _PARTLY_FAILED)
