"""Reads a request's body for a source's HTTP handler. Requests from browsers are refused."""

import asyncio
import gzip
import io
import zlib

from aiohttp import web

from roundabout_sidecar.errors import FORBIDDEN, INVALID, Refused

# As for a gRPC message.
_MAX_BODY_BYTES = 16 << 20


async def body_of(request: web.Request) -> bytes:
    """Decompressed. Raises Refused, or HTTPRequestEntityTooLarge."""
    if "Origin" in request.headers:
        raise Refused(FORBIDDEN, "this address takes no requests from browsers")
    # Some releases of aiohttp refuse a body of exactly their limit.
    sized = request.clone(client_max_size=_MAX_BODY_BYTES + 1)
    try:
        body = await sized.read()
    except web.HTTPRequestEntityTooLarge:
        raise _too_large() from None
    except web.RequestPayloadError:
        raise Refused(INVALID, "the body is malformed or cut short") from None
    if (encoding := request.headers.get("Content-Encoding", "").lower()) not in ("", "identity"):
        body = await asyncio.to_thread(_decompressed, body, encoding)
    if len(body) > _MAX_BODY_BYTES:
        raise _too_large()
    return body


def _too_large() -> web.HTTPRequestEntityTooLarge:
    text = f"a request may be {_MAX_BODY_BYTES >> 20} MiB after decompression"
    return web.HTTPRequestEntityTooLarge(_MAX_BODY_BYTES, _MAX_BODY_BYTES + 1, text=text)


def _decompressed(body: bytes, encoding: str) -> bytes:
    """Stops just past the limit. aiohttp would go on to the end, on the event loop."""
    try:
        if encoding == "gzip":
            return gzip.GzipFile(fileobj=io.BytesIO(body)).read(_MAX_BODY_BYTES + 1)
        if encoding == "deflate":
            stream = zlib.decompressobj()
            data = stream.decompress(body, _MAX_BODY_BYTES + 1)
            if not stream.eof and len(data) <= _MAX_BODY_BYTES:
                raise EOFError
            return data
    except (OSError, EOFError, zlib.error):
        raise Refused(INVALID, "the body does not match its content encoding") from None
    raise Refused(INVALID, "the content encoding must be gzip or deflate")
