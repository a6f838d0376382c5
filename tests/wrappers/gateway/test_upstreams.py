"""Reaching a provider: proxies, certificates and base URLs."""

import asyncio
import base64
import contextlib
import ssl

import pytest

from tests.auth.support import certificate
from tests.support.provider import Provider
from tests.wrappers.gateway.rig import KEY


def provider_with_tls(cert, key):
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(cert, key)
    provider = Provider()
    provider.socket = context.wrap_socket(provider.socket, server_side=True)
    return provider


@contextlib.asynccontextmanager
async def tunnel_to(provider):
    """A proxy that joins every CONNECT to this provider. Gives its address, and each head."""
    heads = []

    async def copy(reader, writer):
        with contextlib.closing(writer), contextlib.suppress(ConnectionError):
            while data := await reader.read(1 << 16):
                writer.write(data)

    async def join(reader, writer):
        heads.append((await reader.readuntil(b"\r\n\r\n")).decode())
        far_reader, far_writer = await asyncio.open_connection(*provider.server_address)
        writer.write(b"HTTP/1.1 200 OK\r\n\r\n")
        await asyncio.gather(copy(reader, far_writer), copy(far_reader, writer))

    async with await asyncio.start_server(join, "127.0.0.1") as server:
        yield f"127.0.0.1:{server.sockets[0].getsockname()[1]}", heads


async def test_https_goes_through_a_proxy_that_never_sees_the_key(rig, monkeypatch, tmp_path):
    cert, key = certificate(tmp_path, "provider", "DNS:provider.invalid")
    monkeypatch.setenv("NODE_EXTRA_CA_CERTS", str(cert))
    monkeypatch.setenv("no_proxy", "")
    monkeypatch.delenv("https_proxy", raising=False)
    with provider_with_tls(cert, key) as provider:
        async with tunnel_to(provider) as (address, heads):
            monkeypatch.setenv("HTTPS_PROXY", f"ada:secret@{address}")
            await rig.start(upstreams={"anthropic": "https://provider.invalid"})
            assert (await rig.ask()).status == 200
            await rig.running.aclose()
    (head,), (request,) = heads, provider.requests
    assert head.startswith("CONNECT provider.invalid:443 ") and KEY not in head
    assert base64.b64encode(b"ada:secret").decode() in head
    assert request.headers["x-api-key"] == KEY and "proxy-authorization" not in request.headers


async def test_a_proxy_from_the_environment_is_used(rig, monkeypatch):
    monkeypatch.setenv("http_proxy", rig.provider.url)
    monkeypatch.setenv("no_proxy", "")
    await rig.start(upstreams={"anthropic": "http://provider.invalid/base"})
    assert (await rig.ask()).status == 200
    assert rig.provider.requests[0].path == "http://provider.invalid/base/v1/messages"


async def test_an_upstreams_certificate_is_checked_against_the_named_authority(
    rig, monkeypatch, tmp_path
):
    cert, key = certificate(tmp_path, "provider")
    provider = provider_with_tls(cert, key)
    upstreams = {"anthropic": provider.url.replace("http:", "https:")}
    with provider:
        await rig.start(upstreams=upstreams)
        reply = await rig.ask()
        assert reply.status == 502 and "certificate" in await reply.text()
        monkeypatch.setenv("NODE_EXTRA_CA_CERTS", str(cert))
        await rig.start(upstreams=upstreams)
        assert (await rig.ask()).status == 200


async def test_a_bad_upstream_is_named_without_its_url(rig):
    for upstreams in ({"mine": f"ftp://{KEY}@host"}, {"mine": "host:80"}, {"w": rig.provider.url}):
        with pytest.raises(ValueError, match=next(iter(upstreams))) as raised:
            await rig.start(upstreams=upstreams)
        assert KEY not in str(raised.value)
