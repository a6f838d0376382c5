"""Reads a request's body. On a long history msgspec is several times quicker than `json`."""

import msgspec

from roundabout._providers import routes
from roundabout._providers.base import Format, Request


def read_request(provider_format: Format, path: str, body: bytes) -> Request | None:
    """None unless the body is a JSON object."""
    try:
        parsed = msgspec.json.decode(body)
    except (msgspec.DecodeError, ValueError, RecursionError):
        # msgspec is stricter: it refuses NaN, a lone surrogate and a byte order mark.
        return routes.read_request(provider_format, path, body)
    if not isinstance(parsed, dict):
        return None
    request = provider_format.request(path, parsed)
    request.source, request.encode = body, msgspec.json.encode
    return request
