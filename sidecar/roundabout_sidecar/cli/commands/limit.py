"""`roundabout limit`."""

from typing import Annotated

import typer

from roundabout.v1 import event_pb2, record_pb2, service_pb2
from roundabout_sidecar.cli import format, options, targets
from roundabout_sidecar.cli.client import connect, send_command
from roundabout_sidecar.core.policy import micros
from roundabout_sidecar.records.json_codec import json_line, plain
from roundabout_sidecar.records.previews import limits_text
from roundabout_sidecar.terminal import say, write_lines


def _count(explanation: str) -> object:
    return typer.Option(min=0, max=10**15, metavar="N", show_default=False, help=explanation)


def limit(
    worker: options.Worker,
    budget: Annotated[
        float | None, typer.Option(metavar="USD", show_default=False, help="Dollars in all.")
    ] = None,
    max_tokens: Annotated[int | None, _count("Tokens in all.")] = None,
    max_turns: Annotated[int | None, _count("Model calls in all.")] = None,
    max_calls: Annotated[int | None, _count("Tool calls in all.")] = None,
    timeout: Annotated[
        str, typer.Option(show_default=False, help="From its start: seconds, or a span such as 2h.")
    ] = "",
    owner: options.Owner = "",
    reason: options.Reason = "",
    as_json: options.AsJson = False,
    address: options.Address = "",
) -> None:
    """Change a worker's limits, and end the pause or cancel that they caused."""
    if budget is not None and not 0 <= budget <= 1e9:
        raise typer.BadParameter("--budget is dollars, from 0 to 1,000,000,000")
    seconds = options.seconds(timeout)
    limits = event_pb2.Limits(
        cost_micro_usd=None if budget is None else micros(budget),
        tokens=max_tokens,
        turns=max_turns,
        calls=max_calls,
        timeout_ms=None if seconds is None else round(seconds * 1000),
    )
    if not limits.ListFields():
        raise typer.BadParameter(
            "give --budget, --max-tokens, --max-turns, --max-calls or --timeout"
        )
    request = service_pb2.CommandRequest(
        target=options.worker_ref(worker, owner),
        reason=reason,
        limit=record_pb2.SetLimits(limits=limits),
    )
    targets.issue_as_enclosing_worker(request)
    with connect(address) as sidecar:
        response = send_command(sidecar, request)
    if as_json:
        write_lines([json_line({"state": "set"} | plain(response))])
    else:
        say(f"{format.worker_name(response.workers[0])} is now limited to {limits_text(limits)}")
