"""`roundabout demo`."""

from typing import Annotated

import typer

from roundabout_sidecar.cli.demo import scenario
from roundabout_sidecar.terminal import exit_on_termination


def demo(
    linger: Annotated[
        int | None,
        typer.Option(
            metavar="SECONDS",
            min=0,
            max=86400,
            show_default=False,
            help="Stay up this long at the end. "
            f"By default {scenario.LINGER_SECONDS} on a terminal, otherwise 0.",
        ),
    ] = None,
) -> None:
    """Start a sidecar and three workers (healthy, hung, looping), and supervise them."""
    exit_on_termination()
    scenario.run(linger)
