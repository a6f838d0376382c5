"""Refusals as gRPC statuses."""

import contextlib
from collections.abc import AsyncIterator
from typing import Any

import grpc

from roundabout.v1 import state_pb2
from roundabout_sidecar import errors
from roundabout_sidecar.auth.keyring import Unauthenticated
from roundabout_sidecar.errors import Refused

Context = grpc.aio.ServicerContext[Any, Any]

_STATUSES = {
    errors.INVALID: grpc.StatusCode.INVALID_ARGUMENT,
    errors.LIMIT: grpc.StatusCode.RESOURCE_EXHAUSTED,
    errors.NOT_FOUND: grpc.StatusCode.NOT_FOUND,
    errors.AMBIGUOUS: grpc.StatusCode.INVALID_ARGUMENT,
    errors.FINISHED: grpc.StatusCode.FAILED_PRECONDITION,
    errors.CYCLE: grpc.StatusCode.FAILED_PRECONDITION,
    errors.SETTLED: grpc.StatusCode.ALREADY_EXISTS,
    errors.STALE_REVISION: grpc.StatusCode.ABORTED,
    errors.FORBIDDEN: grpc.StatusCode.PERMISSION_DENIED,
    errors.UNAVAILABLE: grpc.StatusCode.UNAVAILABLE,
}


@contextlib.asynccontextmanager
async def refusals_as_statuses(context: Context) -> AsyncIterator[None]:
    try:
        yield
    except Unauthenticated as refused:
        await context.abort(grpc.StatusCode.UNAUTHENTICATED, f"{refused}; check ROUNDABOUT_TOKEN")
    except Refused as refused:
        name = state_pb2.RefusalCode.Name(refused.code).removeprefix("REFUSAL_CODE_").lower()
        await context.abort(_STATUSES[refused.code], str(refused), (("roundabout-refusal", name),))
