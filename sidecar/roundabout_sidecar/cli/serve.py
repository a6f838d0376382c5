"""`roundabout serve`: the daemon's flags."""

from pathlib import Path
from typing import Annotated

import typer

DEFAULT_DATA_DIR = Path(".roundabout")


def serve(
    data_dir: Annotated[
        Path, typer.Option(envvar="ROUNDABOUT_DATA_DIR", help="Where the log is kept.")
    ] = DEFAULT_DATA_DIR,
    grpc: Annotated[
        str, typer.Option(envvar="ROUNDABOUT_GRPC", help="For workers: HOST:PORT or unix:PATH.")
    ] = "127.0.0.1:7411",
    web: Annotated[
        str, typer.Option(envvar="ROUNDABOUT_WEB", help="For browsers: HOST:PORT.")
    ] = "127.0.0.1:7412",
    ops: Annotated[
        str, typer.Option(envvar="ROUNDABOUT_OPS", help="For metrics and probes: HOST:PORT.")
    ] = "127.0.0.1:7413",
    config: Annotated[
        Path | None, typer.Option(envvar="ROUNDABOUT_CONFIG", help="The policy file (TOML).")
    ] = None,
    drain_seconds: Annotated[
        float,
        typer.Option(
            envvar="ROUNDABOUT_DRAIN_SECONDS",
            min=0,
            help="How long connected workers get to finish once told to stop.",
        ),
    ] = 5,
) -> None:
    """Run the sidecar."""
    # Imported here so that --help does not load the whole daemon.
    from roundabout_sidecar.cli import daemon
    from roundabout_sidecar.cli.addresses import Address

    daemon.run(
        daemon.Settings(
            data_dir,
            Address.parse("--grpc", grpc, unix=True, loopback_only=True),
            Address.parse("--web", web, loopback_only=True),
            Address.parse("--ops", ops),
            config,
            drain_seconds,
        )
    )
