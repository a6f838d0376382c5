"""`roundabout cancel`."""

from typing import Annotated

import typer

from roundabout_sidecar.cli import format, options, targets
from roundabout_sidecar.records.json_codec import json_line, plain
from roundabout_sidecar.terminal import say, write_lines


def cancel(
    worker: targets.Worker = None,
    run: targets.Run = None,
    owner: options.Owner = "",
    force: Annotated[bool, typer.Option("--force", help="Also interrupt its open calls.")] = False,
    revoke: Annotated[bool, typer.Option("--revoke", help="Withdraw a cancel instead.")] = False,
    reason: options.Reason = "",
    as_json: options.AsJson = False,
    address: options.Address = "",
) -> None:
    """Tell a worker and its descendants, a whole run or an owner's workers to stop."""
    if force and revoke:
        raise typer.BadParameter("give --force or --revoke, not both")
    request = targets.wide_request(worker, run, owner)
    request.reason = reason
    if revoke:
        request.revoke.SetInParent()
    else:
        request.cancel.force = force
    response = targets.send_wide(address, request)
    reached = [format.worker_name(ref) for ref in response.workers]
    if as_json:
        state = "revoked" if revoke else "issued" if reached else "already_issued"
        write_lines([json_line({"state": state} | plain(response))])
    elif revoke:
        say(*(f"Cancel revoked for {name}" for name in reached))
    elif reached:
        where = f"peek {worker}" if worker else "ps"
        say(
            *(f"{'Forced cancel' if force else 'Cancel'} issued to {name}" for name in reached),
            f"It is applied once the worker stops; `roundabout {where}` shows when.",
        )
    else:
        say(f"A cancel had already been issued to {worker or run or owner}.")
