"""What a command names: a worker, a whole run or an owner's workers."""

import os
from typing import Annotated

import grpc
import typer

from roundabout.v1 import record_pb2, service_pb2
from roundabout.v1.service_pb2_grpc import EventServiceStub
from roundabout_sidecar.cli import options
from roundabout_sidecar.cli.client import CALL_SECONDS, connect, send_command
from roundabout_sidecar.errors import SetupError

Worker = Annotated[
    str | None,
    typer.Argument(
        show_default=False,
        help="RUN/WORKER or a worker id. Without one, all of --run or else of --owner.",
    ),
]
Run = Annotated[
    str | None, typer.Option(show_default=False, help="This run, or the one WORKER is in.")
]


def wide_request(worker: str | None, run: str | None, owner: str) -> service_pb2.CommandRequest:
    request = service_pb2.CommandRequest(target=_target(worker, run, owner))
    if worker is None:
        request.extent = service_pb2.EXTENT_RUN if run else service_pb2.EXTENT_OWNER
    return request


def send_wide(address: str, request: service_pb2.CommandRequest) -> service_pb2.CommandResponse:
    with connect(address) as sidecar:
        try:
            return send_command(sidecar, request)
        except grpc.RpcError as error:
            target = request.target
            if error.code() == grpc.StatusCode.NOT_FOUND and _names_a_run(sidecar, target):
                hint = f"for the run of that name, use --run {target.worker_id}"
                raise SetupError(f"{error.details()}; {hint}") from None
            raise


def issue_as_enclosing_worker(request: service_pb2.CommandRequest) -> None:
    """A command that an agent runs has that agent's authority, so it cannot free itself."""
    environ = os.environ
    if worker_id := environ.get("ROUNDABOUT_WORKER_ID") or environ.get("ROUNDABOUT_PARENT_ID"):
        request.issuer.worker_id = options.checked_text(worker_id)
        request.issuer.run_id = options.checked_text(environ.get("ROUNDABOUT_RUN_ID", ""))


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
