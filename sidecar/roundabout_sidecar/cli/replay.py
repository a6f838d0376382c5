"""`roundabout replay`."""

import dataclasses
import os
from pathlib import Path
from typing import Annotated

import typer

from roundabout_sidecar.cli import options
from roundabout_sidecar.cli.output import complain, say, write_lines
from roundabout_sidecar.cli.policy_file import read_policy
from roundabout_sidecar.cli.wording import count
from roundabout_sidecar.core.flat import json_line
from roundabout_sidecar.engine.replay import Replayed, Replayer
from roundabout_sidecar.intake.formats import Problem, read_recordings


def replay(
    files: Annotated[list[Path], typer.Argument(help="Recorded runs, plain or gzipped.")],
    config: Annotated[
        Path | None, typer.Option(envvar="ROUNDABOUT_CONFIG", help="The policy to try (TOML).")
    ] = None,
    as_json: options.AsJson = False,
) -> None:
    """Show what a policy would have done to recorded runs. Needs no sidecar."""
    replayer = Replayer(read_policy(config), os.environ)
    runs = alerted = 0
    problems = []
    for path in files:
        try:
            file = path.open("rb")
        except OSError as error:
            problems.append(f"{path}: {error.strerror}")
            continue
        with file:
            line = 0
            for line, found in read_recordings(file):
                if isinstance(found, Problem):
                    problems.append(f"{path}:{line}: {found.cause}")
                    continue
                outcome = replayer.replay(found.events)
                problems += [f"{path}:{line}: {cause}" for cause in outcome.rejections]
                runs, alerted = runs + 1, alerted + bool(outcome.alerts)
                (_print_json if as_json else _print_text)(found.source_id, outcome)
            if not line:
                problems.append(f"{path}: the file is empty")
    if not as_json:
        say(f"{count(runs, 'run')} replayed, {alerted:,} with alerts.")
    for problem in problems:
        complain(problem)
    if problems:
        raise typer.Exit(1)


def _print_json(run_id: str, outcome: Replayed) -> None:
    alerts = [dataclasses.asdict(alert) for alert in outcome.alerts]
    write_lines([json_line({"run_id": run_id, "calls": outcome.calls, "alerts": alerts})])


def _print_text(run_id: str, outcome: Replayed) -> None:
    say(f"{run_id}: {count(outcome.calls, 'call')}, {count(len(outcome.alerts), 'alert')}")
    for alert in outcome.alerts:
        say(f"  call {alert.call_number}: {alert.kind} ({alert.action}): {alert.message}")
