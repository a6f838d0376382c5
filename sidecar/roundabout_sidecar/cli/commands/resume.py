"""`roundabout resume`."""

from roundabout_sidecar.cli import format, options, targets
from roundabout_sidecar.records.json_codec import json_line, plain
from roundabout_sidecar.terminal import say, write_lines


def resume(
    worker: targets.Worker = None,
    run: targets.Run = None,
    owner: options.Owner = "",
    reason: options.Reason = "",
    as_json: options.AsJson = False,
    address: options.Address = "",
) -> None:
    """Let paused workers go on."""
    request = targets.wide_request(worker, run, owner)
    request.reason = reason
    request.resume.SetInParent()
    targets.issue_as_enclosing_worker(request)
    response = targets.send_wide(address, request)
    if as_json:
        write_lines([json_line({"state": "resumed"} | plain(response))])
    else:
        say(*(f"Resumed {format.worker_name(ref)}" for ref in response.workers))
