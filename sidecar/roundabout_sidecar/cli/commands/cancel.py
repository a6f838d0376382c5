"""`roundabout cancel`."""

from typing import Annotated

import grpc
import typer

from roundabout.v1 import record_pb2, service_pb2
from roundabout.v1.service_pb2_grpc import EventServiceStub
from roundabout_sidecar.cli import format, options
from roundabout_sidecar.cli.client import CALL_SECONDS, connect, send_command
from roundabout_sidecar.errors import SetupError
from roundabout_sidecar.records.json_codec import json_line, plain
from roundabout_sidecar.terminal import say, write_lines


def cancel(
    worker: Annotated[
        str | None,
        typer.Argument(
            show_default=False,
            help="RUN/WORKER or a worker id. Without one, all of --run or else of --owner.",
        ),
    ] = None,
    run: Annotated[
        str | None, typer.Option(show_default=False, help="This run, or the one WORKER is in.")
    ] = None,
    owner: options.Owner = "",
    revoke: Annotated[bool, typer.Option("--revoke", help="Withdraw a cancel instead.")] = False,
    reason: options.Reason = "",
    as_json: options.AsJson = False,
    address: options.Address = "",
) -> None:
    """Tell a worker and its descendants, a whole run or an owner's workers to stop."""
    target = _target(worker, run, owner)
    request = service_pb2.CommandRequest(target=target, reason=reason)
    if worker is None:
        request.extent = service_pb2.EXTENT_RUN if run else service_pb2.EXTENT_OWNER
    (request.revoke if revoke else request.cancel).SetInParent()
    with connect(address) as sidecar:
        try:
            response = send_command(sidecar, request)
        except grpc.RpcError as error:
            if error.code() == grpc.StatusCode.NOT_FOUND and _names_a_run(sidecar, target):
                hint = f"for the run of that name, use --run {target.worker_id}"
                raise SetupError(f"{error.details()}; {hint}") from None
            raise
    reached = [format.worker_name(ref) for ref in response.workers]
    if as_json:
        state = "revoked" if revoke else "issued" if reached else "already_issued"
        write_lines([json_line({"state": state} | plain(response))])
    elif revoke:
        say(*(f"Cancel revoked for {name}" for name in reached))
    elif reached:
        where = f"peek {worker}" if worker else "ps"
        say(
            *(f"Cancel issued to {name}" for name in reached),
            f"It is applied once the worker stops; `roundabout {where}` shows when.",
        )
    else:
        say(f"A cancel had already been issued to {worker or run or owner}.")


def _names_a_run(sidecar: EventServiceStub, target: record_pb2.WorkerRef) -> bool:
    if target.run_id or not target.worker_id:
        return False
    request = service_pb2.GetRunRequest(owner=target.owner, run_id=target.worker_id)
    try:
        sidecar.GetRun(request, timeout=CALL_SECONDS)
    except grpc.RpcError:
        return False
    return True


def _target(worker: str | None, run: str | None, owner: str) -> record_pb2.WorkerRef:
    # An unset shell variable must not widen the cancel, so an empty name is not an absent one.
    if run == "":
        raise typer.BadParameter("--run is empty")
    run = options.checked_text(run or "")
    if worker is None:
        if not (run or owner):
            raise typer.BadParameter("name a worker, or give --run or --owner")
        return record_pb2.WorkerRef(owner=owner, run_id=run)
    ref = options.worker_ref(options.checked_text(worker), owner, run)
    if run not in ("", ref.run_id):
        raise typer.BadParameter(f"{worker!r} is not in run {run!r}")
    return ref
