"""`roundabout pause`."""

import typer

from roundabout_sidecar.cli import format, options, targets
from roundabout_sidecar.records.json_codec import json_line, plain
from roundabout_sidecar.terminal import say, write_lines


def pause(
    worker: targets.Worker = None,
    run: targets.Run = None,
    owner: options.Owner = "",
    reason: options.Reason = "",
    as_json: options.AsJson = False,
    address: options.Address = "",
) -> None:
    """Hold a worker and its descendants, a run or an owner's workers before their next calls."""
    request = targets.wide_request(worker, run, owner)
    request.reason = reason
    request.pause.SetInParent()
    response = targets.send_wide(address, request)
    held = [format.worker_name(ref) for ref in response.workers if ref not in response.unable]
    if as_json:
        state = "unable" if response.unable else "issued" if held else "already_issued"
        write_lines([json_line({"state": state} | plain(response))])
    elif response.workers:
        say(*(f"Paused {name} before its next call" for name in held))
    else:
        say(f"A pause had already been issued to {worker or run or owner}.")
    if response.unable:
        raise typer.Exit(1)
