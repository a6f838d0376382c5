"""`roundabout backup`: a consistent copy of the data folder."""

from pathlib import Path
from typing import Annotated

import typer

from roundabout_sidecar.cli import options
from roundabout_sidecar.cli.options import DEFAULT_DATA_DIR
from roundabout_sidecar.records.json_codec import json_line
from roundabout_sidecar.store.backup import back_up
from roundabout_sidecar.store.folder import DataFolder
from roundabout_sidecar.terminal import printable, say, write_lines


def backup(
    destination: Annotated[
        Path, typer.Argument(metavar="DEST", help="The folder to create. It must not exist.")
    ],
    data_dir: Annotated[
        Path, typer.Option(envvar="ROUNDABOUT_DATA_DIR", help="The data folder to copy.")
    ] = DEFAULT_DATA_DIR,
    as_json: options.AsJson = False,
) -> None:
    """Copy the data folder, whether or not a sidecar is running on it."""
    made = back_up(DataFolder(data_dir), destination)
    if as_json:
        write_lines([json_line({"path": printable(str(destination)), **made._asdict()})])
    else:
        say(
            f"Copied {made.records:,} records ({made.size_bytes / 2**20:,.1f} MiB) to {destination}"
        )
