"""A raw client of Monitor."""

import asyncio

from roundabout.v1 import event_pb2, service_pb2
from tests.faults.clients.base import Client
from tests.faults.history import GAP, entry_of
from tests.support.events import Sender


class Monitor(Client):
    """Follows the whole log, or one lead worker and its children, and resumes by cursor."""

    def __init__(self, *common, pause_seconds=0, scope=None):
        super().__init__(*common)
        self._roots = []
        if scope:
            self.history.scopes[self.name] = scope
            self._roots = [Sender(scope, scope).ref]
        self.pause_seconds, self.cursor = pause_seconds, ""
        self.view = self.history.views[self.name] = []
        self.applied = set()
        self.reading = asyncio.Event()
        self.reading.set()

    def has_reached(self, position):
        return self.view and (self.view[-1] is GAP or self.view[-1].position >= position)

    async def talk(self, stub):
        full = {"verbosity": event_pb2.VERBOSITY_FULL}
        scope = {"workers": self._roots}
        subscribe = {"scope": scope, "cursor": self.cursor, "filter": full, "check_in_ms": 500}
        async for frame in stub.Monitor(iter([service_pb2.MonitorRequest(subscribe=subscribe)])):
            if frame.HasField("gap"):
                self.view.append(GAP)
            entries = list(map(entry_of, frame.records.records))
            self.view += entries
            self.applied.update(f.label for _, f in entries if f.type == "command_applied")
            self.cursor = frame.cursor or self.cursor
            await asyncio.sleep(self.pause_seconds)
            await self.reading.wait()
