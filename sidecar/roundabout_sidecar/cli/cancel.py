"""`roundabout cancel`."""

import getpass
import os
from typing import Annotated

import typer

from roundabout.v1 import record_pb2, service_pb2
from roundabout_sidecar.cli import options, wording
from roundabout_sidecar.cli.client import CALL_SECONDS, connect
from roundabout_sidecar.cli.output import printable, say, write_lines
from roundabout_sidecar.core.flat import json_line, plain


def cancel(
    worker: options.Worker,
    reason: Annotated[
        str,
        typer.Option(callback=options.checked_text, show_default=False, help="For the record."),
    ] = "",
    owner: options.Owner = "",
    as_json: options.AsJson = False,
    address: options.Address = "",
) -> None:
    """Tell a worker and its descendants to stop."""
    request = service_pb2.CommandRequest(
        target=options.worker_ref(worker, owner),
        actor=_user(),
        reason=reason,
        cancel=record_pb2.Cancel(),
    )
    with connect(address) as sidecar:
        response = sidecar.Command(request, timeout=CALL_SECONDS)
    if as_json:
        state = "issued" if response.workers else "already_issued"
        write_lines([json_line({"state": state} | plain(response))])
    elif response.workers:
        say(
            *(f"Cancel issued to {wording.worker_name(ref)}" for ref in response.workers),
            f"It is applied once the worker stops; `roundabout peek {worker}` shows when.",
        )
    else:
        say(f"A cancel had already been issued to {worker}.")


def _user() -> str:
    try:
        return printable(getpass.getuser())
    except (KeyError, OSError):
        # A container often runs as a user id that has no name.
        return f"uid-{os.getuid()}"
