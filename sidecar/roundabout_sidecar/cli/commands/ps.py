"""`roundabout ps`."""

from collections.abc import Iterator
from typing import Annotated

import typer

from roundabout.v1 import service_pb2
from roundabout.v1.state_pb2 import Worker
from roundabout_sidecar.cli import format, options
from roundabout_sidecar.cli.client import connect, list_workers
from roundabout_sidecar.cli.tables import print_table, worker_row
from roundabout_sidecar.records.format import shorten
from roundabout_sidecar.records.json_codec import json_line, plain
from roundabout_sidecar.terminal import say, write_lines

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
        print_table([worker_row(branches, worker) for branches, worker in format.tree(workers)])
        if requests := list(_requests(workers)):
            say("", "Waiting for `roundabout answer REQUEST`:", *requests)
        if pauses := _pauses(workers):
            say("", "Paused:", *pauses)
    else:
        say("No workers." if include_finished else "No live workers. --all shows finished ones.")


def _pauses(workers: list[Worker]) -> list[str]:
    """A line for each pause, however many workers it holds."""
    return list(
        dict.fromkeys(
            f"  {worker.ref.run_id}/{worker.paused.worker_id}  {format.pause(worker)}"
            for worker in workers
            if worker.HasField("paused")
        )
    )


def _requests(workers: list[Worker]) -> Iterator[str]:
    for worker in workers:
        for request in worker.open_requests:
            text = shorten(format.open_request(request), _REQUEST_CHARACTERS)
            yield f"  {format.worker_name(worker.ref)}  {text}"
