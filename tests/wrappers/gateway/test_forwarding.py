import asyncio
import gzip
import json
import logging
import threading
import zlib

import aiohttp
import pytest
import zstandard
from yarl import URL

from roundabout_sidecar.wrappers.gateway.server import NotAdmitted
from tests.support.process import free_address
from tests.support.provider import Turn, replies, turns
from tests.support.provider.prompts import read_prompt
from tests.wrappers.gateway.rig import FORMATS, KEY, request_in, until

COMPRESSORS = {"gzip": gzip.compress, "deflate": zlib.compress, "zstd": zstandard.compress}


def stream_of(name, turn):
    path, body = request_in(name)
    prompt = read_prompt(path, body | {"stream_options": {"include_usage": True}})
    events = replies.render(prompt, turn)[1]
    # The client did not ask for the usage chunk.
    return b"".join(replies.frame(name, events[:-1] if name == "chat" else events))


async def test_each_format_passes_unchanged_and_is_counted_exactly(rig):
    for name in FORMATS:
        rig.provider.reset(turns(Turn("all done")))
        reply = await rig.ask(name, {"x-session-id": name})
        assert await reply.read() == stream_of(name, Turn("all done"))
        assert (
            "all done" in await (await rig.ask(name, {"x-session-id": name}, stream=False)).text()
        )
        totals, served = (await rig.worker(f"{name}/main")).totals, rig.provider.total
        assert (totals.input_tokens, totals.output_tokens) == (served.input, served.output)
        assert (totals.cache_read_tokens, totals.turns) == (served.cache_read, 2)
        assert totals.cost_micro_usd and not totals.estimated_turns


async def test_headers_query_and_body_reach_the_provider_as_they_were_sent(rig):
    rig.provider.reset(turns(Turn("hi", headers={"request-id": "7", "set-cookie": "a=b"})))
    body = b'{ "model":"m",  "novel": 1.50, "messages": [] }'
    sent = {"anthropic-beta": "a, b", "x-novel": "1", "x-roundabout-token": "ours"}
    for path in ("/messages", "/v1/messages"):
        url = URL(f"{rig.gateway.url}/anthropic{path}?beta=true&q=%2F+", encoded=True)
        reply = await rig.http.post(url, data=body, headers=sent)
        assert (reply.headers["request-id"], reply.headers["set-cookie"]) == ("7", "a=b")
        got = rig.provider.requests[-1]
        assert (got.path, got.body) == ("/v1/messages?beta=true&q=%2F+", body)
        wanted = {"x-api-key": KEY, "anthropic-beta": "a, b", "accept-encoding": "identity"}
        assert got.headers.items() >= (wanted | {"x-novel": "1"}).items()
        assert not {"x-roundabout-token", "cookie"} & got.headers.keys()
    await rig.http.post(f"{rig.gateway.url}/openai/v1/responses", data=body)
    assert rig.provider.requests[-1].path == "/v1/responses"


async def test_bytes_pass_as_they_arrive_and_a_silent_stream_gets_pings(rig):
    await rig.start(ping_seconds=0.02)
    go_on = threading.Event()
    rig.provider.reset(turns(Turn("hi", before_event=lambda n: n < 1 or go_on.wait(20))))
    reply = await rig.open("chat")
    early = await reply.content.readuntil(b": ping\n\n")
    go_on.set()
    assert early.startswith(b"data: ")
    whole = early + await reply.read()
    assert whole.replace(b": ping\n\n", b"") == stream_of("chat", Turn("hi"))


async def test_a_client_that_does_not_read_holds_the_provider_back(rig):
    sent, events = [], 300
    rig.provider.reset(turns(Turn("x" * 100_000 * events, piece=100_000, before_event=sent.append)))
    reply = await rig.open("gemini")

    async def stands_still():
        before = len(sent)
        await asyncio.sleep(0.2)
        return len(sent) == before

    await until(stands_still)
    # What has been sent fits in the sockets' buffers.
    assert len(sent) < events - 2
    held = len(sent)
    await reply.content.readexactly(100_000 * (held + 1))
    reply.close()


async def test_more_streams_than_a_default_pool_are_open_at_once(rig):
    all_open = threading.Barrier(200, timeout=30)
    rig.provider.reset(turns(Turn("hi", before_event=lambda n: n == 1 and all_open.wait())))
    await asyncio.gather(*(rig.ask() for _ in range(200)))
    totals = (await rig.worker()).totals
    assert (totals.turns, totals.estimated_turns) == (200, 0)


async def test_compressed_requests_are_read_and_forwarded_as_they_came(rig):
    rig.provider.reset()
    path, body = request_in("anthropic")
    for encoding, compress in COMPRESSORS.items():
        data = compress(json.dumps(body).encode())
        headers = {"content-encoding": encoding, "x-session-id": "s"}
        await rig.http.post(rig.gateway.url + path, data=data, headers=headers)
        got = rig.provider.requests[-1]
        assert (got.body, got.headers["content-encoding"]) == (data, encoding)
    assert (await rig.log()).count('model: "claude-sonnet-4-5"') >= len(COMPRESSORS)

    # This one is changed, to ask for its usage.
    path, body = request_in("chat")
    data = zstandard.compress(json.dumps(body).encode())
    await rig.http.post(rig.gateway.url + path, data=data, headers={"content-encoding": "zstd"})
    assert "content-encoding" not in rig.provider.prompts[-1].headers


async def test_a_provider_that_compresses_anyway_is_still_measured(rig):
    plain = stream_of("anthropic", Turn("hi"))
    for encoding, compress in COMPRESSORS.items():
        headers = {"content-encoding": encoding, "content-type": "text/event-stream"}
        rig.provider.reset(turns(Turn(raw=compress(plain), headers=headers)))
        assert await (await rig.ask()).read() == plain
    rig.provider.reset(turns(Turn(raw=b"opaque", headers={"content-encoding": "novel"})))
    reply = await rig.ask()
    assert (await reply.read(), reply.headers["content-encoding"]) == (b"opaque", "novel")
    totals = (await rig.worker()).totals
    assert (totals.output_tokens, totals.unmeasured_turns) == (21, 1)


async def test_what_cannot_be_read_is_forwarded_and_counted_as_unmeasured(rig, monkeypatch):
    monkeypatch.setattr("tests.support.provider.server._COUNTS", {"": {"novel": True}})
    sent = [
        ("/openai/embeddings", b'{"input": "x"}', {}),
        ("/openai/chat/completions", b"{not json", {}),
        ("/anthropic/v1/messages", b"[1]", {}),
        ("/anthropic/v1/messages", b"not gzip", {"content-encoding": "gzip"}),
        ("/anthropic/v1/messages", b'{"messages": 3, "tools": 1, "metadata": []}', {}),
    ]
    for path, data, headers in sent:
        url = f"{rig.gateway.url}/w/odd{path}"
        reply = await rig.http.post(url, data=data, headers=headers)
        assert (await reply.json(), rig.provider.requests[-1].body) == ({"novel": True}, data)
    assert (await rig.http.get(f"{rig.gateway.url}/w/odd/openai/models")).status == 200
    totals = (await rig.worker("odd/odd")).totals
    assert totals.turns == totals.unmeasured_turns == len(sent)


async def test_errors_and_redirects_reach_the_client_unchanged(rig):
    elsewhere = f"{rig.provider.url}/elsewhere"
    for status, headers in ((429, {"retry-after": "3"}), (307, {"location": elsewhere})):
        rig.provider.reset(turns(Turn(raw=b"as it was", status=status, headers=headers)))
        path, body = request_in("anthropic")
        url = f"{rig.gateway.url}/w/w1{path}"
        reply = await rig.http.post(url, json=body, allow_redirects=False)
        assert (reply.status, await reply.read()) == (status, b"as it was")
        assert all(reply.headers[name] == value for name, value in headers.items())
        assert len(rig.provider.requests) == 1
    totals = (await rig.worker("w1/w1")).totals
    assert not (totals.cost_micro_usd or totals.unmeasured_turns or totals.estimated_turns)


async def test_a_reply_that_the_provider_cuts_is_cut_for_the_client_and_charged(rig):
    rig.provider.reset(turns(Turn("word " * 50, cut_after=8, gap=0.002)))
    with pytest.raises(aiohttp.ClientPayloadError):
        await rig.ask()
    totals = (await rig.worker()).totals
    assert totals.estimated_turns == 1 and totals.output_tokens > 1


async def test_the_gateways_own_errors_have_each_providers_form(rig):
    nobody = f"http://{free_address()}"
    upstreams = dict.fromkeys(("openai", "anthropic", "gemini"), nobody)
    await rig.start(upstreams=upstreams, max_body_bytes=1000)
    for name in FORMATS:
        for status, extra, words in ((502, "", "Connection refused"), (413, "x" * 1000, "1,000")):
            reply = await rig.ask(name, extra=extra)
            body = await reply.json()
            assert reply.status == status and words in body["error"]["message"]
            assert body["error"].keys() == replies.error_body(name, status, "")["error"].keys()

    async def in_chunks():
        yield b"x" * 2000

    url = f"{rig.gateway.url}/openai/responses"
    assert (await rig.http.post(url, data=in_chunks())).status == 413
    small = gzip.compress(b" " * 2000)
    reply = await rig.http.post(url, data=small, headers={"content-encoding": "gzip"})
    assert reply.status == 413


async def test_a_body_that_is_encoded_again_keeps_every_value(rig):
    for odd in ("caf\u00e9 \U0001f600", "\ud83d", 2**70, 0.1, 1e300, float("inf")):
        await rig.ask("chat", odd=odd)
        got = rig.provider.prompts[-1].body
        assert (got["odd"], got["stream_options"]) == (odd, {"include_usage": True})


async def test_a_large_body_passes(rig):
    path, body = request_in("anthropic", text="x" * 3_000_000)
    # As curl sends it.
    assert (await rig.http.post(rig.gateway.url + path, json=body, expect100=True)).status == 200
    assert len(rig.provider.prompts[0].heard) == 3_000_000


async def test_only_a_configured_upstream_is_reached(rig):
    await rig.start(secret="open-sesame")
    origin = rig.gateway.url.removesuffix("/open-sesame")
    for path, status in {
        "/openai/responses": 401,
        "/wrong/openai/responses": 401,
        "/open-sesame/other/responses": 404,
        "/open-sesame/w/openai": 404,
        "/open-sesame/openai/../admin": 400,
        "/open-sesame/openai/%2e%2E/admin": 400,
    }.items():
        reply = await rig.http.post(URL(origin + path, encoded=True), json={})
        assert reply.status == status, path
    with pytest.raises(aiohttp.WSServerHandshakeError, match="426"):
        await rig.http.ws_connect(f"{rig.gateway.url}/openai/responses")
    assert not rig.provider.requests

    await rig.ask(headers={"host": free_address(), "x-forwarded-host": free_address()})
    assert f"http://{rig.provider.requests[0].headers['host']}" == rig.provider.url


async def test_the_admit_hook_refuses_or_names_the_owner(rig):
    def admit(request, secret):
        if "x-roundabout-token" not in request.headers:
            raise NotAdmitted("no token")
        return "ada"

    await rig.start(admit=admit)
    assert await rig.refusal() == (401, "Roundabout's gateway: no token")
    await rig.ask(headers={"x-roundabout-token": "t", "x-session-id": "s"})
    assert (await rig.worker()).ref.owner == "ada"


async def test_keys_and_prompts_are_not_kept(rig, caplog):
    caplog.set_level(logging.DEBUG)
    in_query = "query-9876543210"
    quoted = f"bad credentials {KEY} and {in_query}"
    rig.provider.reset(
        turns("a private answer", Turn(status=401, error=quoted), Turn(error=quoted, cut_after=1))
    )
    path, body = request_in("anthropic", text="a private question")
    for _ in range(3):
        reply = await rig.http.post(f"{rig.gateway.url}{path}?key={in_query}", json=body)
        text = await reply.text()
    assert quoted in text
    reader, writer = await asyncio.open_connection("127.0.0.1", rig.gateway.port)
    writer.write(f"POST {path} HTTP/1.1\r\nx-api-key {KEY}\r\n\r\n".encode())
    await reader.read()
    writer.close()
    await rig.start(upstreams={"anthropic": f"http://{free_address()}"})
    await rig.http.post(f"{rig.gateway.url}{path}?key={in_query}", json=body)

    files = b"".join(each.read_bytes() for each in rig.state_file.parent.iterdir())
    kept = await rig.log() + caplog.text + files.decode(errors="replace")
    assert "bad credentials" in kept and "status 401" in kept
    assert not [each for each in (KEY, in_query, "a private") if each in kept]


async def test_prompts_are_stored_if_switched_on(rig):
    await rig.start(store_prompts=True)
    rig.provider.reset(turns("an answer"))
    await rig.ask()
    assert (await rig.worker()).task == "fix the build"
    assert "an answer" in await rig.log()
