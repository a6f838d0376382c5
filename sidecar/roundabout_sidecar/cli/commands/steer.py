"""`roundabout steer`."""

from typing import Annotated

import typer

from roundabout.v1 import record_pb2, service_pb2
from roundabout_sidecar.cli import format, options
from roundabout_sidecar.cli.client import connect, send_command
from roundabout_sidecar.records.json_codec import json_line, plain
from roundabout_sidecar.terminal import say, write_lines


def steer(
    worker: options.Worker,
    text: Annotated[str, typer.Argument(callback=options.checked_text, help="The message.")],
    owner: options.Owner = "",
    as_json: options.AsJson = False,
    address: options.Address = "",
) -> None:
    """Send a worker a message for its next turn."""
    request = service_pb2.CommandRequest(
        target=options.worker_ref(worker, owner), steer=record_pb2.Steer(text=text)
    )
    with connect(address) as sidecar:
        response = send_command(sidecar, request)
    if as_json:
        write_lines([json_line({"state": "issued"} | plain(response))])
    else:
        say(f"Message stored for the next turn of {format.worker_name(response.workers[0])}")
