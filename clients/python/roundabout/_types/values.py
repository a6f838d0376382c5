"""Converts any Python value to text or JSON that can be sent. Nothing here raises."""

import dataclasses
import datetime
import decimal
import enum
import json
import logging
import math
import os
import traceback
import uuid
from collections import deque
from collections.abc import Mapping, Set
from typing import Any

log = logging.getLogger("roundabout")

# The sidecar refuses a larger result or checkpoint.
MAX_WHOLE_BYTES = 768 << 10

# The sidecar redacts and then cuts, so that no cut exposes half a secret. We cut only what would
# not fit in a message, and keep far more than it will, so that our cut is never the one stored.
_MAX_JSON_BYTES = 15 << 20
_MAX_TEXT_BYTES = 7 << 20
_KEPT_CHARS = 256 << 10

_MAX_NAME_BYTES = 256
_MAX_DEPTH = 64
_MAX_ITEMS = 1_000_000
# Python neither prints nor parses integers of more than 4,300 digits.
_MAX_INT_BITS = 14_000
# Far above any real call, and low enough that sums stay within 64 bits.
_MAX_COUNT = 10**11
_MAX_DOLLARS = 10**5

_encode = json.JSONEncoder(ensure_ascii=False, check_circular=False, separators=(",", ":")).encode


def to_whole_json(value: object) -> str:
    """Strict JSON. What JSON cannot hold becomes a string that describes it."""
    return _well_formed(_encode(_Simplifier().simplify(value)))


def to_json(value: object) -> str:
    """The same, cut if it would not fit in a message."""
    encoded = to_whole_json(value)
    if exceeds(encoded, _MAX_JSON_BYTES):
        # Keep the structure if we can: the sidecar finds secrets by their keys.
        encoded = _well_formed(_encode(_Simplifier(cut_strings=True).simplify(value)))
        if exceeds(encoded, _MAX_JSON_BYTES):
            return _encode(_cut(encoded))
    return encoded


def to_text(value: object) -> str:
    text = _well_formed(_describe(value))
    return _cut(text) if exceeds(text, _MAX_TEXT_BYTES) else text


def to_name(value: object) -> str:
    """A short label, such as the name of a tool or model."""
    name = _well_formed(_describe(value))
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
    except Exception:
        pass
    log.warning("Ignored %s=%s: it must be from 0 to %g", what, to_name(value), highest)
    return None


def error_fields(error: object) -> dict[str, Any]:
    """The fields that Failed and ToolFailed share, from an exception or a message."""
    if not isinstance(error, BaseException):
        return {"error_type": "Error", "message": to_text(error)}
    try:
        trace = "".join(traceback.format_exception(error))
    except Exception:
        trace = ""
    return {
        "error_type": to_name(type(error).__name__),
        "message": to_text(error),
        "traceback": to_text(trace),
    }


def exceeds(text: str, limit_bytes: int) -> bool:
    return len(text) * 4 > limit_bytes and len(text.encode()) > limit_bytes


def _well_formed(text: str) -> str:
    if not text.isascii():
        try:
            text.encode()
        except UnicodeEncodeError:
            return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
    return text


def _cut(text: str) -> str:
    excess = len(text) - 2 * _KEPT_CHARS
    if excess <= 0:
        return text
    return f"{text[:_KEPT_CHARS]}[{excess} characters cut]{text[-_KEPT_CHARS:]}"


def _describe(value: object) -> str:
    if type(value) is str:
        return value
    try:
        return str.__str__(value if isinstance(value, str) else str(value))
    except Exception:
        return _unprintable(value)


def _unprintable(value: object) -> str:
    return f"<unprintable {type(value).__name__}>"


class _Simplifier:
    """Copies one value into JSON's types, with a bound on depth and effort."""

    __slots__ = ("_cut_strings", "_items_left", "_path")

    def __init__(self, cut_strings: bool = False) -> None:
        self._cut_strings = cut_strings
        self._items_left = _MAX_ITEMS
        self._path: list[int] = []

    def simplify(self, value: Any) -> object:
        kind = type(value)
        if kind is str:
            return _cut(value) if self._cut_strings else value
        if value is None or kind is bool:
            return value
        if kind is int:
            return value if value.bit_length() <= _MAX_INT_BITS else hex(value)
        if kind is float:
            return value if math.isfinite(value) else _encode(value)
        if id(value) in self._path:
            return "<cycle>"
        try:
            if kind is dict or kind is list:
                return self._container(value, value)
            return self._object(value)
        except Exception:
            return _unprintable(value)

    def _object(self, value: Any) -> object:
        if isinstance(value, enum.Enum):
            return self.simplify(value.value)
        if isinstance(value, Mapping | list | tuple | Set | deque):
            return self._container(value, value)
        if dataclasses.is_dataclass(value) and not isinstance(value, type):
            # repr=False is how a dataclass marks what should stay out of logs.
            shown = [field.name for field in dataclasses.fields(value) if field.repr]
            return self._container(value, {name: getattr(value, name) for name in shown})
        if hasattr(type(value), "model_dump"):
            dumped = value.model_dump()
            if isinstance(dumped, dict | list):
                return self._container(value, dumped)
        return self.simplify(_scalar(value))

    def _container(self, source: object, items: Any) -> object:
        if len(self._path) >= _MAX_DEPTH:
            return "<too deep>"
        # The item limit is above what a result may hold, so no result is cut silently.
        if self._items_left < 0:
            return f"<{len(items)} items>"
        self._items_left -= len(items)
        self._path.append(id(source))
        simplify = self.simplify
        try:
            if type(items) is not dict and not isinstance(items, Mapping):
                return [simplify(item) for item in items]
            copy = {}
            for key, item in list(items.items()):
                name = key if type(key) is str and key.isascii() else self._key(key)
                while name in copy:
                    name += "_"
                copy[name] = simplify(item)
            return copy
        finally:
            self._path.pop()

    def _key(self, key: object) -> str:
        simple = self.simplify(key)
        return _well_formed(simple if isinstance(simple, str) else _encode(simple))


def _scalar(value: Any) -> str | int | float:
    if isinstance(value, str | decimal.Decimal | uuid.UUID | os.PathLike):
        return _describe(value)
    if isinstance(value, int):
        return int.__int__(value)
    if isinstance(value, float):
        return float.__float__(value)
    if isinstance(value, bytes | bytearray | memoryview):
        # As text rather than base64, so that the sidecar can see secrets in it.
        return bytes(value).decode(errors="backslashreplace")
    if isinstance(value, datetime.date | datetime.time):
        return _describe(value.isoformat())
    return _describe(repr(value))
