"""A raw client of Publish."""

import asyncio
import itertools

from roundabout.v1 import service_pb2
from tests.faults.clients.base import Client, receipts_of
from tests.faults.history import Fact, Reply
from tests.support.events import Sender


class Publisher(Client):
    """A source with no stream and no sequence numbers, which sends some batches twice."""

    resting = False

    def __init__(self, *common):
        super().__init__(*common)
        self._worker = Sender(self.name, self.name, attempt="")
        self._keys = map("key-{}".format, itertools.count())
        self._batch = []

    @property
    def settled(self):
        return not self._batch

    async def talk(self, stub):
        while True:
            await asyncio.sleep(0.05)
            if not (self._batch or self.resting):
                keys = itertools.islice(self._keys, self.random.randint(1, 8))
                self._batch = [Fact(self.name, "worker_model_ended", key) for key in keys]
                self.history.sent.update(self._batch)
            if self._batch:
                await self._publish(stub)

    async def _publish(self, stub):
        events = [
            self._worker.event(progress={"model_ended": {}}, idempotency_key=fact.label)
            for fact in self._batch
        ]
        response = await stub.Publish(service_pb2.PublishRequest(events=events))
        receipts = receipts_of(response.receipts)
        self.history.replies.append(Reply(self._batch, receipts))
        if receipts[-1].status != "retry_later" and self.random.random() < 0.8:
            self._batch = []
