"""What the raw gRPC clients share: a connection, made again whenever it breaks."""

import asyncio
import contextlib

import grpc

from roundabout.v1 import service_pb2
from roundabout.v1.service_pb2_grpc import EventServiceStub
from tests.faults.history import Receipt

_OPTIONS = (
    ("grpc.max_receive_message_length", 16 << 20),
    ("grpc.use_local_subchannel_pool", 1),
    ("grpc.enable_http_proxy", 0),
    ("grpc.initial_reconnect_backoff_ms", 100),
    ("grpc.max_reconnect_backoff_ms", 100),
    # A fixed window keeps a slow reader's backlog on the sidecar's side.
    ("grpc.http2.bdp_probe", 0),
)
BROKEN = grpc.RpcError, asyncio.InvalidStateError
_STATUSES = {
    number: name.removeprefix("RECEIPT_STATUS_").lower()
    for name, number in service_pb2.ReceiptStatus.items()
}


@contextlib.asynccontextmanager
async def connection(address):
    async with grpc.aio.insecure_channel(address, _OPTIONS) as channel:
        yield EventServiceStub(channel)


def receipts_of(receipts):
    return [Receipt(_STATUSES[each.status], each.position) for each in receipts]


class Client:
    """Talks to the sidecar, on a new connection whenever the last one breaks."""

    redial_seconds = 0.05

    def __init__(self, name, address, history, random):
        self.name, self.address, self.history, self.random = name, address, history, random

    async def run(self):
        while True:
            with contextlib.suppress(*BROKEN):
                async with connection(self.address) as stub:
                    await self.talk(stub)
            await asyncio.sleep(self.redial_seconds * self.random.uniform(0.5, 1.5))
