"""Sends the same model calls through the gateway and through LiteLLM, in alternating rounds.

It runs in the project's environment, and has all of its servers in its own network.
"""

import asyncio
import contextlib
import itertools
import json
import math
import statistics
import time
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import aiohttp

from benchmarks.drivers import Findings, proxies, serve
from benchmarks.drivers.proxies import CHAT_MODEL, KEY, MESSAGES_MODEL, Server
from benchmarks.drivers.upstream import INPUT_TOKENS, WORD, Script, tool_call
from benchmarks.processes import family, processor_seconds, resident_megabytes
from roundabout.v1 import service_pb2
from tests.support.process import SidecarProcess, eventually

STREAMS = 200
HISTORY_BYTES = 400_000
# Longer than the SDK gathers events for, so that spaced requests never share a report.
_REQUEST_PAUSE = 0.01
_CHUNK_PAUSE = 0.005
_HISTORY_CALLS = 100
_HEADERS = {"Authorization": f"Bearer {KEY}", "Content-Type": "application/json"}
_OUTPUT_LINE = '    return render(request, "page.html", {"items": items})\n'


def drive(seconds: float, rounds: int, folder: str, litellm: str | None) -> Findings:
    """Findings are named SIDE/MEASURE/ROUND, or by themselves if only the gateway has them."""
    root = Path(folder)
    with contextlib.ExitStack() as stack:
        sidecar = SidecarProcess(root / "sidecar").start()
        stack.callback(sidecar.kill)
        direct = stack.enter_context(proxies.upstream(root))
        starts = {
            "ours": proxies.gateway(root, direct, sidecar.address),
            "budgeted": proxies.gateway(root, direct, sidecar.address, "--budget", "1000"),
        }
        if litellm:
            starts["theirs"] = proxies.litellm(root, direct, litellm)
        sides = {name: stack.enter_context(start) for name, start in starts.items()}
        return asyncio.run(_measure(seconds, rounds, direct, sides, sidecar))


async def _measure(
    seconds: float, rounds: int, direct: Server, sides: dict[str, Server], sidecar: SidecarProcess
) -> Findings:
    findings: Findings = {}
    connector = aiohttp.TCPConnector(limit=0)
    async with aiohttp.ClientSession(connector=connector, headers=_HEADERS) as http:
        upstream = _Client(http, direct, "direct")
        clients = {name: _Client(http, server, name) for name, server in sides.items()}
        for client in (upstream, *clients.values()):
            await client.requests(client.small(math.ceil(seconds * 3)))
            for route in ("chat", "messages"):
                await client.stream(route, Script(chunks=20))
        for number in range(rounds):
            for name in list(clients)[:: -1 if number % 2 else 1]:
                found = await _round(seconds, clients[name], upstream, sidecar.process.pid)
                findings |= {f"{name}/{key}/{number}": value for key, value in found.items()}
        ours = clients["ours"]
        findings["slow_client"] = await _slow_client(seconds, ours)
        findings |= await _many_streams(seconds, ours)
    # A gateway that reported less than it was sent would have been measured doing less.
    tokens = ours.tokens + clients["budgeted"].tokens
    eventually(lambda: _stored_tokens(sidecar) == tokens)
    return findings


class _Client:
    def __init__(self, http: aiohttp.ClientSession, server: Server, worker: str) -> None:
        self.http, self.server, self.worker = http, server, worker
        self.tokens = 0
        self._turns = itertools.count(_HISTORY_CALLS)

    def processor_ms(self) -> float:
        return _processor_ms(self.server.pid)

    def small(self, count: int) -> list[bytes]:
        return [_body(CHAT_MODEL, Script())] * count

    def long(self, count: int) -> Iterator[bytes]:
        """Each brings the result of the last reply's tool call, and its reply asks for another."""
        room = HISTORY_BYTES // _HISTORY_CALLS - len(json.dumps(tool_call("call")))
        output = _OUTPUT_LINE * (room // len(json.dumps(_OUTPUT_LINE)[1:-1]))
        for turn in itertools.islice(self._turns, count):
            history = []
            for number in range(turn - _HISTORY_CALLS, turn):
                result = {"tool_call_id": f"call{number}", "content": f"# {number}\n{output}"}
                history += [tool_call(f"call{number}"), {"role": "tool", **result}]
            yield _body(CHAT_MODEL, Script(call_id=f"call{turn}"), history)

    async def requests(self, bodies: Iterable[bytes], pause: float = 0) -> float:
        """The median time to a whole reply, in milliseconds."""
        times = []
        for body in bodies:
            began = time.perf_counter()
            async with self.post("chat", body) as response:
                reply = await response.read()
            times.append(1000 * (time.perf_counter() - began))
            if response.status != 200:
                raise RuntimeError(f"{self.worker} answered {response.status}: {reply!r}")
            self.tokens += INPUT_TOKENS + 1
            await asyncio.sleep(pause)
        return statistics.median(times)

    async def stream(self, route: str, script: Script, worker: str = "") -> None:
        model = CHAT_MODEL if route == "chat" else MESSAGES_MODEL
        async with self.post(route, _body(model, script, stream=True), worker) as response:
            reply = await response.read()
        if reply.count(WORD.encode()) != script.chunks:
            raise RuntimeError(f"{self.worker} did not pass a whole stream: {reply[-500:]!r}")
        self.tokens += INPUT_TOKENS + script.chunks

    def post(
        self, route: str, body: bytes, worker: str = ""
    ) -> contextlib.AbstractAsyncContextManager[aiohttp.ClientResponse]:
        url = getattr(self.server, route).format(worker=worker or self.worker)
        return self.http.post(url, data=body)


def _body(
    model: str, script: Script, history: Iterable[object] = (), *, stream: bool = False
) -> bytes:
    messages = [{"role": "user", "content": json.dumps(script)}, *history]
    body: dict[str, Any] = {"model": model, "max_tokens": 4096, "messages": messages}
    return json.dumps(body | {"stream": stream}).encode()


def _processor_ms(pid: int) -> float:
    total = 0.0
    for member in family(pid):
        # One that has just ended is counted with its parent.
        with contextlib.suppress(OSError):
            total += processor_seconds(member)
    return 1000 * total


async def _round(seconds: float, client: _Client, upstream: _Client, sidecar: int) -> Findings:
    found = {}
    work = {
        "request": (client.small(math.ceil(seconds * 30)), 0),
        "spaced": (client.small(math.ceil(seconds * 20)), _REQUEST_PAUSE),
        "turn": (list(client.long(math.ceil(seconds * 10))), _REQUEST_PAUSE),
    }
    for name, (bodies, pause) in work.items():
        direct = await upstream.requests(bodies[: math.ceil(len(bodies) / 3)], pause)
        before = client.processor_ms(), _processor_ms(sidecar)
        found[f"{name}_latency"] = await client.requests(bodies, pause) - direct
        found[f"{name}_processor"] = (client.processor_ms() - before[0]) / len(bodies)
        found[f"{name}_sidecar"] = (_processor_ms(sidecar) - before[1]) / len(bodies)
    script, streams = Script(math.ceil(seconds * 50), pause_seconds=_CHUNK_PAUSE), 4
    for route in ("chat", "messages") if client.worker != "budgeted" else ():
        began = client.processor_ms()
        await asyncio.gather(*(client.stream(route, script) for _ in range(streams)))
        a_stream = (client.processor_ms() - began) / streams
        found[f"{route}_chunk"] = (a_stream - found["request_processor"]) / script.chunks
    return found | {"memory": resident_megabytes(family(client.server.pid))}


async def _slow_client(seconds: float, client: _Client) -> float:
    """How much the gateway grows while a client takes 20 KB a second of a 500 MB stream."""
    members = family(client.server.pid)
    sizes = [resident_megabytes(members)]
    body = _body(CHAT_MODEL, Script(chunks=100_000, words_a_chunk=1000), stream=True)
    async with client.post("chat", body, "slow") as response:
        for _ in range(math.ceil(seconds * 10)):
            await response.content.readexactly(2000)
            await asyncio.sleep(0.1)
            sizes.append(resident_megabytes(members))
    return max(sizes) - sizes[0]


async def _many_streams(seconds: float, client: _Client) -> Findings:
    """Each is a worker of its own, and gets 20 chunks a second."""
    script = Script(math.ceil(seconds * 20), pause_seconds=0.05, together=STREAMS)
    before, began = client.processor_ms(), time.perf_counter()
    streams = (client.stream("chat", script, f"stream{number}") for number in range(STREAMS))
    errors = await asyncio.gather(*streams, return_exceptions=True)
    elapsed = time.perf_counter() - began
    return {
        "streams_whole": errors.count(None),
        "streams_seconds": elapsed,
        "streams_scripted_seconds": (script.chunks + 1) * script.pause_seconds,
        "streams_share": (client.processor_ms() - before) / 1000 / elapsed,
        "streams_memory": resident_megabytes(family(client.server.pid)),
    }


def _stored_tokens(sidecar: SidecarProcess) -> int:
    """Of all but the stream that was cut short, whose tokens are an estimate."""
    tokens, request = 0, service_pb2.ListWorkersRequest(include_finished=True)
    while True:
        page = sidecar.stub.ListWorkers(request)
        exact = (worker.totals for worker in page.workers if not worker.totals.estimated_turns)
        tokens += sum(totals.input_tokens + totals.output_tokens for totals in exact)
        if not page.next_page_token:
            return tokens
        request.page_token = page.next_page_token


if __name__ == "__main__":
    serve(drive)
