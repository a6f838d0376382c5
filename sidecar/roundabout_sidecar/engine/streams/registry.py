"""Connects each commit to the streams whose workers it concerns."""

import asyncio
import contextlib
import itertools
from collections.abc import Iterator

from roundabout_sidecar.core.changes import Changes
from roundabout_sidecar.core.control import inbox
from roundabout_sidecar.core.lifecycle import presence
from roundabout_sidecar.core.tree import Identity
from roundabout_sidecar.core.world import World
from roundabout_sidecar.engine.clock import Clock
from roundabout_sidecar.engine.ingest import Ingest
from roundabout_sidecar.engine.jobs import Mutation
from roundabout_sidecar.engine.streams.work import Stream
from roundabout_sidecar.engine.writer import Writer
from roundabout_sidecar.errors import UNAVAILABLE, Refused


class StreamRegistry:
    def __init__(self, writer: Writer, ingest: Ingest, clock: Clock) -> None:
        self.streams: dict[int, Stream] = {}
        self._writer = writer
        self._ingest = ingest
        self._clock = clock
        self._numbers = itertools.count(1)
        self._carriers: dict[Identity, Stream] = {}
        self._nobody_working = asyncio.Event()
        self._nobody_working.set()
        self._stopping = False
        self._failures_seen = writer.failures
        writer.stream_of = self._stream_of
        writer.listeners.append(self._route)

    @contextlib.contextmanager
    def open(self, owner: str = "") -> Iterator[Stream]:
        if self._stopping:
            raise Refused(UNAVAILABLE, "the sidecar is stopping")
        stream = Stream(next(self._numbers), owner, self._writer, self._ingest, self._clock)
        self.streams[stream.stream_id] = stream
        stream.on_silence = lambda: self._close(stream)
        try:
            yield stream
        finally:
            self._close(stream)

    async def nobody_working(self) -> None:
        await self._nobody_working.wait()

    def stop(self) -> None:
        """End every stream. It is the sidecar that leaves, so their workers are not lost."""
        self._stopping = True
        for stream in self.streams.values():
            stream.finish(Refused(UNAVAILABLE, "the sidecar is stopping"))

    def _close(self, stream: Stream) -> None:
        if stream.closed:
            return
        stream.closed = True
        stream.alarm.cancel()

        def detach(world: World) -> None:
            carried = map(world.workers.get, stream.carried)
            for worker in (*carried, *world.changes.moved):
                if worker:
                    presence.detach(world, worker, stream.stream_id)

        # In line behind the stream's last events, one of which may be a worker's ending.
        job = Mutation(detach)
        job.outcome.add_done_callback(lambda _: self._forget(stream))
        if self._stopping:
            job.finish(None)
        else:
            self._writer.submit(job, urgent=False)

    def _forget(self, stream: Stream) -> None:
        del self.streams[stream.stream_id]
        for identity in stream.carried:
            del self._carriers[identity]
        self._note_who_works()

    def _stream_of(self, identity: Identity) -> int:
        stream = self._carriers.get(identity)
        return stream.stream_id if stream and not stream.closed else 0

    def _route(self, changes: Changes, seconds: float) -> None:
        for worker in changes.moved:
            before, after = (
                self._carriers.pop(worker.identity, None),
                self.streams.get(worker.stream_id),
            )
            if before and before is not after:
                before.release(worker.identity)
            if after:
                self._carriers[worker.identity] = after
                after.carry(worker)
        for stream_id, command in changes.commands:
            if stream := self.streams.get(stream_id):
                stream.send_command(command)
        for stream_id, terms in changes.terms:
            if stream := self.streams.get(stream_id):
                stream.send_terms(terms)
        for worker, entry in changes.deliveries:
            if stream := self._carriers.get(worker.identity):
                stream.deliver(worker.identity, entry)
        if self._failures_seen != self._writer.failures:
            self._failures_seen = self._writer.failures
            self._repeat_commands()
        self._note_who_works()

    def _repeat_commands(self) -> None:
        """A commit that failed may have held their acknowledgements, which only a repeat brings."""
        for identity, stream in self._carriers.items():
            if worker := self._writer.world.workers.get(identity):
                for command in inbox.pending(worker):
                    stream.send_command(command)

    def _note_who_works(self) -> None:
        if self._carriers:
            self._nobody_working.clear()
        else:
            self._nobody_working.set()
