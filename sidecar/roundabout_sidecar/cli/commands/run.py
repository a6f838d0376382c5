"""`roundabout run`."""

from functools import partial
from typing import Annotated

import typer

from roundabout_sidecar.cli.wrapper_options import Grace, WrapperOptions, takes_wrapper_options
from roundabout_sidecar.wrappers.process import forced_cancels
from roundabout_sidecar.wrappers.process.runner import run_command
from roundabout_sidecar.wrappers.worker_process import run_as_worker

_LEAST_USD, _MOST_USD = 1e-6, 1e9


def _dollars(text: str) -> float:
    try:
        if _LEAST_USD <= (amount := float(text)) <= _MOST_USD:
            return amount
    except ValueError:
        pass
    raise typer.BadParameter(f"give US dollars above 0, such as 2 or 0.50, not {text!r}")


@takes_wrapper_options
def run(
    given: WrapperOptions,
    grace: Grace = 5,
    gateway: Annotated[
        bool, typer.Option("--gateway", help="See and control the command's model calls.")
    ] = False,
    budget: Annotated[
        float | None,
        typer.Option(
            parser=_dollars, metavar="USD", help="Stop it at this cost. Implies --gateway."
        ),
    ] = None,
    store_prompts: Annotated[
        bool, typer.Option("--store-prompts", help="Store the gateway's prompts and replies too.")
    ] = False,
) -> None:
    """Run any command as a worker: roundabout run --budget 2 -- python agent.py."""
    gateway = gateway or budget is not None
    # Only a gateway can hold the command's calls.
    obeys = ("interrupt", "process", "pause") if gateway else ("interrupt", "process")
    worker = given.new_worker(obeys, budget_usd=budget, subscribe=forced_cancels.SUBSCRIPTION)
    if gateway:
        # Only here, since it loads aiohttp.
        from roundabout_sidecar.wrappers.process.behind_gateway import BehindGateway

        start = BehindGateway(worker, budget, store_prompts=store_prompts).run
    elif store_prompts:
        raise typer.BadParameter("--store-prompts needs --gateway or --budget")
    else:
        start = partial(run_command, worker)
    run_as_worker(worker, lambda: start(given.command, given.seconds, grace), quiet=True)
