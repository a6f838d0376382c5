"""`roundabout wait`."""

import dataclasses
from typing import Annotated

import typer

from roundabout import Outcome, Outcomes, Refused, supervise
from roundabout_sidecar.cli import options
from roundabout_sidecar.cli.client import connect, require_sidecar
from roundabout_sidecar.errors import SetupError
from roundabout_sidecar.records.json_codec import Json, json_line
from roundabout_sidecar.terminal import say, write_lines

# Of several outcomes, the first listed here sets the status. 124 is what timeout(1) exits with.
_EXIT_STATUSES = {
    "question": 6,
    "trouble": 7,
    "unfinished": 124,
    "failed": 1,
    "timed_out": 5,
    "cancelled": 4,
    "partial": 3,
    "success": 0,
}


def wait(
    workers: Annotated[
        list[str],
        typer.Argument(callback=options.checked_texts, help="Each RUN/WORKER, or a worker id."),
    ],
    timeout: Annotated[
        str,
        typer.Option(show_default=False, help="Stop waiting after seconds, or a span such as 10m."),
    ] = "",
    wake_on_trouble: Annotated[
        bool,
        typer.Option(
            "--wake-on-trouble", help="Also stop when one gets an alert, is lost or never starts."
        ),
    ] = False,
    skip: Annotated[
        list[str] | None,
        typer.Option(show_default=False, help="A request or problem not to stop for, by its id."),
    ] = None,
    owner: options.Owner = "",
    as_json: options.AsJson = False,
    address: options.Address = "",
) -> None:
    """Wait for workers to end or ask something. The exit status tells the outcome."""
    targets = [options.worker_ref(name, owner) for name in workers]
    seconds = options.seconds(timeout)
    with connect(address) as sidecar:
        require_sidecar(sidecar)
    try:
        outcomes = supervise(
            targets,
            timeout=seconds,
            wake_on_trouble=wake_on_trouble,
            skip=skip or (),
            address=address or None,
        )
    except Refused as refused:
        raise SetupError(str(refused)) from None
    if as_json:
        write_lines(json_line(_plain(outcome)) for outcome in outcomes)
    else:
        _print(outcomes, offer_skip=wake_on_trouble)
    seen = set(map(_exit_reason, outcomes))
    raise typer.Exit(next(status for name, status in _EXIT_STATUSES.items() if name in seen))


def _print(outcomes: Outcomes, *, offer_skip: bool) -> None:
    for outcome in sorted(outcomes, key=lambda each: not each.problems):
        say(*outcome.render().split("\n"))
    ids = [each.problem_id for outcome in outcomes for each in outcome.problems if each.trouble]
    if offer_skip and ids:
        say("To wait in spite of these problems, add" + "".join(f" --skip {each}" for each in ids))


def _exit_reason(outcome: Outcome) -> str:
    if outcome.finished or outcome.request:
        return outcome.status
    # A worker is left early for another's trouble, or for a question, whose status comes first.
    return "unfinished" if outcome.timed_out_by else "trouble"


def _plain(outcome: Outcome) -> Json:
    return {
        "owner": outcome.owner,
        "run_id": outcome.run_id,
        "worker_id": outcome.worker_id,
        "status": outcome.status,
        "finished": outcome.finished,
        "result": outcome.value,
        "error": outcome.message,
        "error_type": outcome.error_type,
        "retryable": outcome.retryable,
        "request_id": outcome.request.request_id if outcome.request else None,
        "problems": [dataclasses.asdict(problem) for problem in outcome.problems],
    }
