"""Holds events, in order and within a cap, from when they happen until they are receipted."""

import itertools
from collections import deque
from collections.abc import Iterator

from roundabout._transport.attempt import Entry
from roundabout._transport.shedding import shed
from roundabout._types.feedback import Receipt

BATCH_EVENTS = 256
BATCH_BYTES = 1 << 20
WINDOW_BATCHES = 8
WINDOW_BYTES = 8 << 20


class Outbox:
    def __init__(self, capacity_bytes: int) -> None:
        self.queued: deque[Entry] = deque()
        self.in_flight: deque[list[Entry]] = deque()
        self.size = 0
        # Events dropped without being summed in an Omitted.
        self.lost = 0
        self._in_flight_bytes = 0
        self._capacity = capacity_bytes
        self._shed_above = capacity_bytes

    def __iter__(self) -> Iterator[Entry]:
        return itertools.chain(*self.in_flight, self.queued)

    @property
    def overfull(self) -> bool:
        return self.size > self._shed_above

    @property
    def can_send(self) -> bool:
        has_room = len(self.in_flight) < WINDOW_BATCHES and self._in_flight_bytes < WINDOW_BYTES
        return has_room and bool(self.queued)

    def add(self, entry: Entry) -> None:
        self.queued.append(entry)
        self.size += entry.size
        entry.attempt.unreceipted += 1

    def take_batch(self) -> list[Entry]:
        """An event that is larger than a batch is sent alone."""
        batch: list[Entry] = []
        size = 0
        while self.queued and len(batch) < BATCH_EVENTS:
            if batch and size + self.queued[0].size > BATCH_BYTES:
                break
            entry = self.queued.popleft()
            entry.sent = True
            size += entry.size
            batch.append(entry)
        self.in_flight.append(batch)
        self._in_flight_bytes += size
        return batch

    def pop_receipted(self, count: int) -> list[Entry]:
        """Removes the first events of the oldest batch in flight, and returns them."""
        batch = self.in_flight[0]
        receipted = batch[:count]
        del batch[:count]
        if not batch:
            self.in_flight.popleft()
        for entry in receipted:
            self.size -= entry.size
            self._in_flight_bytes -= entry.size
            entry.attempt.unreceipted -= 1
        if self.size <= self._capacity:
            self._shed_above = self._capacity
        return receipted

    def withdraw(self, receipt: Receipt) -> bool:
        """Removes an event, if it was never sent."""
        entry = next((each for each in reversed(self.queued) if each.receipt is receipt), None)
        if entry is None or entry.sent:
            return False
        self.queued.remove(entry)
        self.size -= entry.size
        entry.attempt.unreceipted -= 1
        return True

    def rewind(self) -> None:
        """Puts everything in flight back at the head of the queue."""
        while self.in_flight:
            self.queued.extendleft(reversed(self.in_flight.pop()))
        self._in_flight_bytes = 0

    def shed(self) -> None:
        """Sheds down to 75% of the cap, since each pass reads the whole queue."""
        kept, lost = shed(self.queued, self.size - self._capacity * 3 // 4)
        still_due = {entry.receipt for entry in kept}
        for entry in self.queued:
            if entry.receipt and entry.receipt not in still_due:
                entry.attempt.listener.on_receipt(entry, None)
            self.size -= entry.size
            entry.attempt.unreceipted -= 1
        self.queued = deque()
        for entry in kept:
            self.add(entry)
        self.lost += lost
        # Events that cannot be shed may exceed the cap. Avoid scanning them on every emit.
        self._shed_above = max(self._capacity, self.size + self._capacity // 8)
