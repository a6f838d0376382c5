"""`roundabout interrupt`."""

from typing import Annotated

import typer

from roundabout.v1 import record_pb2, service_pb2
from roundabout_sidecar.cli import format, options
from roundabout_sidecar.cli.client import connect, send_command
from roundabout_sidecar.records.json_codec import json_line, plain
from roundabout_sidecar.terminal import say, write_lines


def interrupt(
    worker: options.Worker,
    call: Annotated[
        str | None,
        typer.Option(show_default=False, help="A call's id, from `peek`. By default the oldest."),
    ] = None,
    owner: options.Owner = "",
    reason: Annotated[
        str,
        typer.Option(callback=options.checked_text, show_default=False, help="Told to the agent."),
    ] = "",
    as_json: options.AsJson = False,
    address: options.Address = "",
) -> None:
    """End one open call with an error, and let the worker go on."""
    if call == "":
        raise typer.BadParameter("--call is empty")
    request = service_pb2.CommandRequest(
        target=options.worker_ref(worker, owner),
        reason=reason,
        interrupt=record_pb2.Interrupt(call_id=options.checked_text(call or "")),
    )
    with connect(address) as sidecar:
        response = send_command(sidecar, request)
    if as_json:
        state = "unable" if response.unable else "issued"
        write_lines([json_line({"state": state} | plain(response))])
    elif not response.unable:
        say(
            f"Interrupt issued to {format.worker_name(response.workers[0])}",
            f"It is applied once the call ends; `roundabout peek {worker}` shows when.",
        )
    if response.unable:
        raise typer.Exit(1)
