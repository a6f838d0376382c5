"""Steers and cancels workers, and notes which commands were accepted."""

import asyncio
import contextlib
import itertools

import grpc

from roundabout.v1 import service_pb2
from tests.faults.history import Order
from tests.faults.rig import PATIENCE_SECONDS


class Supervisor:
    def __init__(self, stub, history):
        self._stub, self._history = stub, history
        self._numbers = itertools.count()

    async def steer_all(self, refs):
        steers = set()
        for start in range(0, len(refs), 100):
            steers.update(await asyncio.gather(*map(self.steer, refs[start : start + 100])))
        return steers - {None}

    async def steer(self, ref, text=""):
        name = f"steer-{next(self._numbers)}"
        return await self._order(name, ref, "steer", {"text": text or name})

    async def cancel(self, ref, *, on_full_disk=False):
        return await self._order(f"cancel-{next(self._numbers)}", ref, "cancel", {}, on_full_disk)

    async def _order(self, name, ref, kind, body, on_full_disk=False):
        """Repeats the command until it is answered. Returns its id if it was accepted."""
        request = service_pb2.CommandRequest(
            command_id=name, reason=name, target=ref, **{kind: body}
        )
        accepted = False
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(PATIENCE_SECONDS):
                while (accepted := await self._try(request)) is None:
                    await asyncio.sleep(0.05)
        self._history.orders.append(Order(name, ref.worker_id, kind, bool(accepted), on_full_disk))
        return name if accepted else None

    async def _try(self, request):
        try:
            await self._stub.Command(request)
        except grpc.RpcError as error:
            refusals = "FAILED_PRECONDITION", "NOT_FOUND", "RESOURCE_EXHAUSTED"
            return False if error.code().name in refusals else None
        return True
