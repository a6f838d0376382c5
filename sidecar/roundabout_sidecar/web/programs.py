"""What the routes that only programs call have in common."""

from aiohttp import web

from roundabout_sidecar.core.errors import FORBIDDEN, INVALID, Refused

# As for a gRPC message.
_LARGEST_BODY = 16 << 20


async def body_of(request: web.Request) -> bytes:
    """Decompressed. Raises Refused, or HTTPRequestEntityTooLarge."""
    if "Origin" in request.headers:
        raise Refused(FORBIDDEN, "this address takes no requests from browsers")
    try:
        return await request.clone(client_max_size=_LARGEST_BODY).read()
    except web.RequestPayloadError:
        raise Refused(INVALID, "the body does not match its content encoding") from None
