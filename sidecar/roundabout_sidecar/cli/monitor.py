"""A Monitor subscription that reconnects after an outage."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager

import grpc

from roundabout._transport.client import is_outage
from roundabout.v1.service_pb2 import ListWorkersRequest, MonitorRequest, MonitorResponse, Subscribe
from roundabout.v1.service_pb2_grpc import EventServiceStub

_RECONNECT_SECONDS = 0.2


class Outage:
    """Yielded once each time the connection is lost."""


def follow(
    sidecar: EventServiceStub,
    subscription: Subscribe,
    *,
    resume: bool,
    stop: threading.Event | None = None,
) -> Iterator[MonitorResponse | Outage]:
    """With `resume` it reconnects at the last cursor; otherwise it gets a new picture.

    It ends at the first outage after `stop` is set. A refusal raises grpc.RpcError.
    """
    stop = stop or threading.Event()
    request = MonitorRequest(subscribe=subscription)
    while True:
        with _ignoring_outage():
            for frame in sidecar.Monitor(iter([request]), wait_for_ready=True):
                yield frame
                if resume and frame.cursor:
                    request.subscribe.cursor = frame.cursor
        yield Outage()
        if not _wait_for_sidecar(sidecar, stop):
            return


def _wait_for_sidecar(sidecar: EventServiceStub, stop: threading.Event) -> bool:
    """False if stopped first."""
    while not stop.wait(_RECONNECT_SECONDS):
        with _ignoring_outage():
            sidecar.ListWorkers(ListWorkersRequest(page_size=1), wait_for_ready=True)
            return True
    return False


@contextmanager
def _ignoring_outage() -> Iterator[None]:
    try:
        yield
    except grpc.RpcError as error:
        if not is_outage(error):
            raise
