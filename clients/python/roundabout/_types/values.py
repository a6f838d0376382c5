"""Converts any Python value to text or JSON that can be sent. Odd values do not raise."""

import logging
import traceback
from typing import Any

from roundabout._types.errors import Refused
from roundabout._types.signals import reraise_if_from_handler
from roundabout._types.simplify import (
    MAX_JSON_BYTES,
    MAX_WHOLE_BYTES,
    Cutter,
    Simplifier,
    TooLarge,
    cut,
    describe,
    encode,
    well_formed,
)

log = logging.getLogger("roundabout")

_MAX_TEXT_BYTES = 7 << 20
_MAX_NAME_BYTES = 256
# Far above any real call, and low enough that sums stay within 64 bits.
_MAX_COUNT = 10**11
_MAX_DOLLARS = 10**5


def to_whole_json(value: object) -> str:
    """Strict JSON. What JSON cannot hold becomes a string that describes it.

    Raises Refused, without converting all of it, for a value far larger than the sidecar takes.
    """
    try:
        return well_formed(encode(Simplifier().simplify(value)))
    except TooLarge:
        raise Refused(
            "limit", f"the value is over the limit of {MAX_WHOLE_BYTES >> 10} KiB"
        ) from None


def to_json(value: object) -> str:
    """The same, cut if it would not fit in a message."""
    try:
        encoded = well_formed(encode(Simplifier().simplify(value)))
        if not exceeds(encoded, MAX_JSON_BYTES):
            return encoded
    except TooLarge:
        pass
    encoded = well_formed(encode(Cutter().simplify(value)))
    return encode(cut(encoded)) if exceeds(encoded, MAX_JSON_BYTES) else encoded


def to_text(value: object) -> str:
    text = describe(value)
    if len(text) <= _MAX_TEXT_BYTES and not exceeds(text := well_formed(text), _MAX_TEXT_BYTES):
        return text
    return well_formed(cut(text))


def to_name(value: object) -> str:
    """A short label, such as the name of a tool or model."""
    name = well_formed(describe(value)[: _MAX_NAME_BYTES + 1])
    if exceeds(name, _MAX_NAME_BYTES):
        return name.encode()[:_MAX_NAME_BYTES].decode(errors="ignore")
    return name


def to_count(value: Any, what: str) -> int:
    return round(to_number(value, what, _MAX_COUNT) or 0)


def to_micro_usd(dollars: Any) -> int | None:
    amount = to_number(dollars, "cost_usd", _MAX_DOLLARS)
    return None if amount is None else round(amount * 1e6)


def to_number(value: Any, what: str, highest: float) -> float | None:
    """None means unknown. A value out of range is logged, and treated as unknown."""
    if value is None:
        return None
    try:
        if 0 <= (number := float(value)) <= highest:
            return number
    except Exception as error:
        reraise_if_from_handler(error)
    log.warning("Ignored %s=%s: it must be from 0 to %g", what, to_name(value), highest)
    return None


def error_fields(error: object) -> dict[str, Any]:
    """The fields that Failed and ToolFailed share, from an exception or a message."""
    if not isinstance(error, BaseException):
        return {"error_type": "Error", "message": to_text(error)}
    try:
        trace = "".join(traceback.format_exception(error))
    except Exception as failure:
        reraise_if_from_handler(failure)
        trace = ""
    return {
        "error_type": to_name(type(error).__name__),
        "message": to_text(error),
        "traceback": to_text(trace),
    }


def exceeds(text: str, limit_bytes: int) -> bool:
    return len(text) * 4 > limit_bytes and len(text.encode()) > limit_bytes
