"""`roundabout top`."""

from roundabout.v1 import service_pb2
from roundabout_sidecar.cli import options
from roundabout_sidecar.cli.client import connect, require_sidecar
from roundabout_sidecar.cli.top import app
from roundabout_sidecar.cli.top.board import following
from roundabout_sidecar.terminal import exit_on_termination


def top(run: options.Run = "", owner: options.Owner = "", address: options.Address = "") -> None:
    """Show live workers full-screen, with those that need attention first."""
    console = app.require_terminal()
    exit_on_termination()
    with connect(address) as sidecar:
        require_sidecar(sidecar)
        with following(sidecar, service_pb2.Scope(owner=owner, run_id=run)) as board:
            app.run(board, console)
