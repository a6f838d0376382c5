"""Finds a run and reads its stored records."""

from collections.abc import Iterator

import grpc

from roundabout.v1 import event_pb2, service_pb2
from roundabout.v1.record_pb2 import Record
from roundabout.v1.service_pb2_grpc import EventServiceStub
from roundabout.v1.state_pb2 import Run
from roundabout_sidecar.cli.client import CALL_SECONDS
from roundabout_sidecar.errors import SetupError

_BAD_NAME = (grpc.StatusCode.NOT_FOUND, grpc.StatusCode.INVALID_ARGUMENT)


def find_run(sidecar: EventServiceStub, owner: str, run_id: str) -> Run:
    """With no id, the run that was active last."""
    if run_id:
        request = service_pb2.GetRunRequest(owner=owner, run_id=run_id)
        return sidecar.GetRun(request, timeout=CALL_SECONDS).run
    latest = service_pb2.ListRunsRequest(owner=owner, page_size=1)
    for run in sidecar.ListRuns(latest, timeout=CALL_SECONDS).runs:
        return run
    raise SetupError(f"{owner} has no runs" if owner else "there are no runs yet")


def find_scope(sidecar: EventServiceStub, owner: str, run_id: str) -> service_pb2.Scope:
    """Like find_run, but tolerates a failed GetRun: the run's records may still be readable."""
    try:
        run = find_run(sidecar, owner, run_id)
    except grpc.RpcError as error:
        if not run_id or error.code() in (*_BAD_NAME, grpc.StatusCode.UNAVAILABLE):
            raise
        return service_pb2.Scope(owner=owner, run_id=run_id)
    return service_pb2.Scope(owner=run.owner, run_id=run.run_id)


def read_records(
    sidecar: EventServiceStub, scope: service_pb2.Scope, chosen: event_pb2.Filter
) -> Iterator[Record]:
    for page in sidecar.Timeline(service_pb2.TimelineRequest(scope=scope, filter=chosen)):
        yield from page.records
