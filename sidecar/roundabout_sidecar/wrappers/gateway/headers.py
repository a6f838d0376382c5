"""Which headers pass through the gateway, and which hold credentials."""

import re

from aiohttp import web
from multidict import CIMultiDict, CIMultiDictProxy

# These describe one connection, or one framing of the body.
_NOT_FORWARDED = frozenset(
    {
        "connection",
        "content-length",
        "expect",
        "host",
        "keep-alive",
        "proxy-authenticate",
        "proxy-authorization",
        "proxy-connection",
        "te",
        "trailer",
        "transfer-encoding",
        "upgrade",
    }
)
_OUR_PREFIX = "x-roundabout-"
_CREDENTIAL_NAME = re.compile(r"auth|key|token|secret|cookie|signature", re.IGNORECASE)
# Shorter words, such as "Bearer", would match ordinary text.
_SHORTEST_CREDENTIAL = 7


def forwarded(headers: CIMultiDictProxy[str]) -> CIMultiDict[str]:
    listed = ",".join(headers.getall("Connection", ())).lower().split(",")
    dropped = _NOT_FORWARDED.union(map(str.strip, listed))
    return CIMultiDict(
        (name, value)
        for name, value in headers.items()
        if (lower := name.lower()) not in dropped and not lower.startswith(_OUR_PREFIX)
    )


def without_credentials(text: str, request: web.BaseRequest) -> str:
    """A provider's error may quote the key that it was sent."""
    given = (*request.headers.items(), *request.query.items())
    values = " ".join(value for name, value in given if _CREDENTIAL_NAME.search(name))
    for word in sorted(values.split(), key=len, reverse=True):
        if len(word) >= _SHORTEST_CREDENTIAL:
            text = text.replace(word, "[REDACTED]")
    return text
