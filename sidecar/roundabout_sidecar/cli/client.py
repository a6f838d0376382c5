"""Reaching a sidecar, and saying plainly why when that fails."""

from collections.abc import Iterator
from contextlib import contextmanager

import grpc

from roundabout._channel import default_address, open_channel
from roundabout.v1.service_pb2_grpc import EventServiceStub
from roundabout_sidecar.core.errors import SetupError

CALL_SECONDS = 30


@contextmanager
def connect(address: str) -> Iterator[EventServiceStub]:
    """A call that fails inside the block leaves it as a SetupError."""
    address = address or default_address()
    with open_channel(address) as channel:
        try:
            yield EventServiceStub(channel)
        except grpc.RpcError as error:
            raise SetupError(_explain(error, address)) from None


def _explain(error: grpc.RpcError, address: str) -> str:
    code = error.code()
    if any(key == "roundabout-refusal" for key, _ in error.trailing_metadata() or ()):
        return error.details() or code.name
    if code == grpc.StatusCode.UNAVAILABLE:
        return (
            f"no sidecar at {address}; start one with `roundabout serve`, "
            "or name another with --address or ROUNDABOUT_ADDRESS"
        )
    if code == grpc.StatusCode.DEADLINE_EXCEEDED:
        return f"the sidecar at {address} did not answer in time"
    return f"the call to {address} failed with {code.name}: {error.details()}"
