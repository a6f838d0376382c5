"""Parses a request's body, which is most of the cost of a turn with a long history."""

import msgspec

from roundabout._providers import values


def parse(body: bytes) -> object:
    """As the SDK's own parser does, in a third of the time. None if it is not JSON."""
    try:
        return msgspec.json.decode(body)
    except (msgspec.DecodeError, ValueError, RecursionError):
        # msgspec is stricter: it refuses NaN, a lone surrogate and a byte order mark.
        return values.parse(body)
