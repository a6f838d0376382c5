"""Events a second, beside bare JetStream taking each as a message."""

import shutil
from collections.abc import Iterator
from contextlib import ExitStack

from benchmarks.harness import Bench, Row, Unavailable, ratio
from benchmarks.load import BATCH, BATCHES_IN_FLIGHT, STREAMS, Load
from benchmarks.loads import on_both
from benchmarks.peers import JETSTREAM, drive, rate
from benchmarks.throughput import ingest
from tests.fleet.network import NatsServer

_EVENTS_A_SECOND_ASKED = 2_500
_IN_FLIGHT = STREAMS * BATCHES_IN_FLIGHT * BATCH
_DIFFERENCE = (
    "  JetStream (one server, file storage, nats-py's publish_async) appends the same bytes unread:"
    " no redaction, deduplication or index, and it acknowledges before it syncs, every two minutes."
)


def measure(bench: Bench) -> Iterator[Row]:
    python = JETSTREAM.install(bench)
    if not shutil.which("nats-server"):
        raise Unavailable("nats-server is missing; `make tools` fetches it")

    def rows(load: Load) -> Iterator[Row]:
        messages = [event.SerializeToString() for event in load]
        ours, client, socket = [], [], []
        for _ in range(bench.rounds):
            ours.append(load.events / ingest(bench, load).until_stored)
            with bench.scratch() as folder, ExitStack() as stack:
                nats = NatsServer(folder)
                stack.callback(nats.kill)
                url = nats.start().url
                found = drive(
                    [python], "jetstream", messages=messages, url=url, in_flight=_IN_FLIGHT
                )
            client.append(rate(load.events, found["seconds"], found["read"]))
            socket.append(rate(load.events, found["socket_seconds"], found["socket_read"]))
        unit = f"events/s over {load.events:,} events"
        yield ratio(f"Against JetStream, {load.name}", unit, ours, client, at_least=0.4)
        # The client library, not the server, limits the figure above.
        yield ratio("  fed ready-made bytes through a socket", "events/s", ours, socket)

    yield from on_both(bench, _EVENTS_A_SECOND_ASKED, rows)
    yield _DIFFERENCE
