"""Connects to a sidecar, and turns failed calls into readable errors."""

import getpass
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import grpc

from roundabout._transport.channel import default_address, open_channel
from roundabout.v1 import service_pb2
from roundabout.v1.service_pb2_grpc import EventServiceStub
from roundabout.v1.state_pb2 import Run, Worker
from roundabout_sidecar.errors import SetupError
from roundabout_sidecar.terminal import complain, printable

CALL_SECONDS = 30


@contextmanager
def connect(address: str) -> Iterator[EventServiceStub]:
    """A gRPC error inside the block is raised as a SetupError."""
    address = address or default_address()
    try:
        channel = open_channel(address)
    except ValueError as error:
        raise SetupError(str(error)) from None
    with channel:
        try:
            yield EventServiceStub(channel)
        except grpc.RpcError as error:
            raise SetupError(_error_message(error, address)) from None


def require_sidecar(sidecar: EventServiceStub) -> None:
    """For verbs that wait out a restart: fail now if there is no sidecar to begin with."""
    sidecar.ListWorkers(service_pb2.ListWorkersRequest(page_size=1), timeout=CALL_SECONDS)


def list_workers(
    sidecar: EventServiceStub, request: service_pb2.ListWorkersRequest
) -> Iterator[Worker]:
    return (worker for page in _pages(sidecar.ListWorkers, request) for worker in page.workers)


def list_runs(sidecar: EventServiceStub, request: service_pb2.ListRunsRequest) -> Iterator[Run]:
    return (run for page in _pages(sidecar.ListRuns, request) for run in page.runs)


def _pages(method: Callable[..., Any], request: Any) -> Iterator[Any]:
    while True:
        page = method(request, timeout=CALL_SECONDS)
        yield page
        if not page.next_page_token:
            return
        request.page_token = page.next_page_token


def send_command(
    sidecar: EventServiceStub, request: service_pb2.CommandRequest
) -> service_pb2.CommandResponse:
    """The actor is the operating system's user."""
    request.actor = user_name()
    response: service_pb2.CommandResponse = sidecar.Command(request, timeout=CALL_SECONDS)
    if response.warning:
        complain(response.warning)
    return response


def user_name() -> str:
    try:
        return printable(getpass.getuser())
    except (KeyError, OSError):
        # A container often runs as a user id that has no name.
        return f"uid-{os.getuid()}"


def _error_message(error: grpc.RpcError, address: str) -> str:
    code = error.code()
    if any(trailer.key == "roundabout-refusal" for trailer in error.trailing_metadata() or ()):
        return error.details() or code.name
    if code == grpc.StatusCode.UNAUTHENTICATED:
        return f"{address}: {error.details()}"
    # A sidecar that is too slow to finish the handshake is reported as unavailable.
    if code == grpc.StatusCode.DEADLINE_EXCEEDED or "timed out" in (error.details() or ""):
        return f"the sidecar at {address} did not answer in time"
    if code == grpc.StatusCode.UNAVAILABLE and os.environ.get("ROUNDABOUT_TLS_CA"):
        return f"no TLS connection to {address}: {error.details()}"
    if code == grpc.StatusCode.UNAVAILABLE:
        return (
            f"no sidecar at {address}; start one with `roundabout serve`, "
            "or name its gRPC port with --address or ROUNDABOUT_ADDRESS"
        )
    return f"the call to {address} failed with {code.name}: {error.details()}"
