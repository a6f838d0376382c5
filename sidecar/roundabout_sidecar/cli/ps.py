"""`roundabout ps`."""

from collections import defaultdict
from collections.abc import Iterator
from typing import Annotated

import typer

from roundabout.v1 import service_pb2
from roundabout.v1.state_pb2 import Worker
from roundabout_sidecar.cli import options, wording
from roundabout_sidecar.cli.client import connect, list_workers
from roundabout_sidecar.cli.output import say, write_lines
from roundabout_sidecar.cli.tables import print_table
from roundabout_sidecar.core.flat import json_line, plain
from roundabout_sidecar.core.previews import shorten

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
        print_table([_row(label, worker) for label, worker in _tree(workers)])
        if requests := list(_requests(workers)):
            say("", "Waiting for `roundabout answer REQUEST`:", *requests)
    else:
        say("No workers." if include_finished else "No live workers. --all shows finished ones.")


def _requests(workers: list[Worker]) -> Iterator[str]:
    for worker in workers:
        for request in worker.open_requests:
            text = shorten(wording.open_request(request), _REQUEST_CHARACTERS)
            yield f"  {wording.worker_name(worker.ref)}  {text}"


def _tree(workers: list[Worker]) -> Iterator[tuple[str, Worker]]:
    """Parents before their children. A worker whose parent is not listed is a root."""
    listed = {(w.ref.owner, w.ref.run_id, w.ref.worker_id) for w in workers}
    children = defaultdict(list)
    for worker in workers:
        children[worker.ref.owner, worker.ref.run_id, worker.parent_id].append(worker)

    def below(parent: Worker, indent: str) -> Iterator[tuple[str, Worker]]:
        family = children.get((parent.ref.owner, parent.ref.run_id, parent.ref.worker_id), [])
        for child in family:
            branch, trunk = ("└─ ", "   ") if child is family[-1] else ("├─ ", "│  ")
            yield indent + branch + child.ref.worker_id, child
            yield from below(child, indent + trunk)

    for parent_key, family in children.items():
        if parent_key not in listed:
            for root in family:
                yield wording.worker_name(root.ref), root
                yield from below(root, "")


def _row(label: str, worker: Worker) -> dict[str, str]:
    calls = worker.open_calls
    more = f" +{len(calls) - 1}" if len(calls) > 1 else ""
    alerts = [alert.kind for alert in worker.alerts]
    if not worker.ended_at_us:
        alerts += map(wording.command_status, worker.commands)
    return {
        "WORKER": label,
        "OWNER": worker.ref.owner,
        "STATE": wording.state(worker),
        "ALERTS": ", ".join(dict.fromkeys(alerts)) or "-",
        "OPEN CALL": wording.open_call(calls[0]) + more if calls else "-",
        "ELAPSED": wording.duration(worker.elapsed_us),
        "COST": wording.cost(worker.subtree_totals),
        "TASK": shorten(worker.task, _TASK_CHARACTERS),
    }
