"""Reads requests and their replies with msgspec, which is several times quicker than `json`."""

import msgspec

from roundabout._providers import routes, values
from roundabout._providers.base import Format, Request

# msgspec is stricter: it refuses NaN, a lone surrogate and a byte order mark.
_REFUSED = (msgspec.DecodeError, ValueError, RecursionError)


def read_request(provider_format: Format, path: str, body: bytes) -> Request | None:
    """None unless the body is a JSON object."""
    try:
        parsed = msgspec.json.decode(body)
    except _REFUSED:
        return routes.read_request(provider_format, path, body)
    if not isinstance(parsed, dict):
        return None
    request = provider_format.request(path, parsed)
    request.source, request.encode, request.parse = body, msgspec.json.encode, _parse
    return request


def _parse(text: bytes) -> object:
    try:
        return msgspec.json.decode(text)
    except _REFUSED:
        return values.parse(text)
