"""`roundabout ps`."""

from collections.abc import Iterator
from typing import Annotated

import typer

from roundabout.v1 import service_pb2
from roundabout.v1.state_pb2 import Worker
from roundabout_sidecar.cli import options, wording
from roundabout_sidecar.cli.client import connect, list_workers
from roundabout_sidecar.cli.output import say, write_lines
from roundabout_sidecar.cli.tables import print_table
from roundabout_sidecar.records.format import dollars, shorten
from roundabout_sidecar.records.json_codec import json_line, plain

_TASK_CHARACTERS = 80
_REQUEST_CHARACTERS = 300


def ps(
    include_finished: Annotated[
        bool, typer.Option("--all", "-a", help="Include workers that have finished.")
    ] = False,
    run: options.Run = "",
    owner: options.Owner = "",
    as_json: options.AsJson = False,
    address: options.Address = "",
) -> None:
    """List live workers as a tree, with what each is doing."""
    request = service_pb2.ListWorkersRequest(
        owner=owner, run_id=run, include_finished=include_finished
    )
    with connect(address) as sidecar:
        workers = list(list_workers(sidecar, request))
    if as_json:
        write_lines(json_line(plain(worker)) for worker in workers)
    elif workers:
        print_table([row(branches, worker) for branches, worker in wording.tree(workers)])
        if requests := list(_requests(workers)):
            say("", "Waiting for `roundabout answer REQUEST`:", *requests)
    else:
        say("No workers." if include_finished else "No live workers. --all shows finished ones.")


def _requests(workers: list[Worker]) -> Iterator[str]:
    for worker in workers:
        for request in worker.open_requests:
            text = shorten(wording.open_request(request), _REQUEST_CHARACTERS)
            yield f"  {wording.worker_name(worker.ref)}  {text}"


def row(branches: str, worker: Worker) -> dict[str, str]:
    """A worker's cells, here and in `top`. `branches` comes from `wording.tree`."""
    calls = worker.open_calls
    more = f" +{len(calls) - 1}" if len(calls) > 1 else ""
    alerts = [alert.kind for alert in worker.alerts]
    if not worker.ended_at_us:
        alerts += map(wording.command_status, worker.commands)
    return {
        "WORKER": branches + worker.ref.worker_id if branches else wording.worker_name(worker.ref),
        "OWNER": worker.ref.owner,
        "STATE": wording.state(worker),
        "ALERTS": ", ".join(dict.fromkeys(alerts)) or "-",
        "OPEN CALL": wording.open_call(calls[0]) + more if calls else "-",
        "ELAPSED": wording.duration(worker.elapsed_us),
        "COST": _spend(worker),
        "TASK": shorten(worker.task, _TASK_CHARACTERS),
    }


def _spend(worker: Worker) -> str:
    cost = wording.cost(worker.subtree_totals)
    if not worker.limits.HasField("cost_micro_usd"):
        return cost
    return f"{dollars(0) if cost == '-' else cost} of {dollars(worker.limits.cost_micro_usd)}"
