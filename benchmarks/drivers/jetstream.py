"""Events as messages in a JetStream stream on file storage, acknowledged and pipelined."""

import asyncio
import time
from collections.abc import Iterator
from urllib.parse import urlsplit

import nats
from nats.js import JetStreamContext, api

from benchmarks.drivers import Findings, serve

_CHUNK = 250


async def drive(messages: list[bytes], url: str, in_flight: int) -> Findings:
    async with await nats.connect(url) as connection:
        jetstream = connection.jetstream(timeout=60, publish_async_max_pending=in_flight)
        for name in ("client", "socket"):
            await jetstream.add_stream(name=name, subjects=[name], storage=api.StorageType.FILE)
        return {
            "seconds": await _through_client(jetstream, messages),
            "socket_seconds": await _through_socket(url, messages, in_flight),
            "read": await _read_back(jetstream, "client"),
            "socket_read": await _read_back(jetstream, "socket"),
        }


async def _through_client(jetstream: JetStreamContext, messages: list[bytes]) -> float:
    began = time.perf_counter()
    for message in messages:
        await jetstream.publish_async("client", message)
    await asyncio.wait_for(jetstream.publish_async_completed(), 60)
    return time.perf_counter() - began


async def _through_socket(url: str, messages: list[bytes], in_flight: int) -> float:
    """With no client library in the way, as the sidecar's own load has none."""
    chunks = list(_chunks(messages))
    server = urlsplit(url)
    reader, writer = await asyncio.open_connection(server.hostname, server.port)
    writer.write(b'CONNECT {"verbose":false}\r\nSUB ack 1\r\nPING\r\n')
    await reader.readuntil(b"PONG\r\n")
    acknowledged = 0

    async def await_acknowledgements(count: int) -> None:
        nonlocal acknowledged
        while acknowledged < count:
            if not (data := await asyncio.wait_for(reader.read(1 << 20), 60)):
                raise ConnectionError("NATS closed the connection")
            # Each is one flat JSON object.
            acknowledged += data.count(b"}")

    began = time.perf_counter()
    for number, chunk in enumerate(chunks, 1):
        await await_acknowledgements(number * _CHUNK - in_flight)
        writer.write(chunk)
    await await_acknowledgements(len(messages))
    seconds = time.perf_counter() - began
    writer.close()
    return seconds


def _chunks(messages: list[bytes]) -> Iterator[bytes]:
    for first in range(0, len(messages), _CHUNK):
        chunk = messages[first : first + _CHUNK]
        yield b"".join(b"PUB socket ack %d\r\n%b\r\n" % (len(each), each) for each in chunk)


async def _read_back(jetstream: JetStreamContext, stream: str) -> int:
    stored = (await jetstream.stream_info(stream)).state.messages
    unacknowledged = api.ConsumerConfig(ack_policy=api.AckPolicy.NONE)
    subscription = await jetstream.subscribe(stream, stream=stream, config=unacknowledged)
    for _ in range(stored):
        await subscription.next_msg(timeout=60)
    return int(stored)


if __name__ == "__main__":
    serve(lambda **work: asyncio.run(drive(**work)))
