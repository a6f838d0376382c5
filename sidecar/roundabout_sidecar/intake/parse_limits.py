"""Refuses a request that is small on the wire but huge in memory, before it is parsed."""

from collections.abc import Iterator
from itertools import islice
from typing import Any

from roundabout_sidecar.errors import LIMIT, Refused
from roundabout_sidecar.intake import jsontext

_MAX_MESSAGES = 400_000
# An empty message takes two bytes.
SAFE_PROTOBUF_BYTES = 2 * _MAX_MESSAGES
_VARINT, _DELIMITED = 0, 2
_FIXED_BYTES = {1: 8, 5: 4}


def check_json(body: bytes) -> None:
    if jsontext.exceeds_value_limit(body):
        raise Refused(LIMIT, "a request may hold 400,000 values of JSON")


def check_protobuf(body: bytes, descriptor: Any) -> None:
    """Raises Refused, or ValueError for what is not protobuf."""
    could_be_over = len(body) > SAFE_PROTOBUF_BYTES
    if could_be_over and any(islice(_messages(body, descriptor), _MAX_MESSAGES, None)):
        raise Refused(LIMIT, f"a request may hold {_MAX_MESSAGES:,} protobuf messages")


def _messages(data: bytes, descriptor: Any) -> Iterator[Any]:
    """The type of each message inside this one, at any depth."""
    unread = [(descriptor, 0, len(data))]
    while unread:
        descriptor, at, end = unread.pop()
        while at < end:
            tag, at = _varint(data, at)
            if tag & 7 == _DELIMITED:
                size, at = _varint(data, at)
                field = descriptor.fields_by_number.get(tag >> 3)
                if field and field.message_type:
                    unread.append((field.message_type, at, at + size))
                    yield field.message_type
                at += size
            elif tag & 7 == _VARINT:
                _, at = _varint(data, at)
            else:
                at += _FIXED_BYTES.get(tag & 7, 0)
        if at > end:
            raise ValueError("a field is cut short")


def _varint(data: bytes, at: int) -> tuple[int, int]:
    if at < len(data) and data[at] < 0x80:
        return data[at], at + 1
    value = 0
    for index, byte in enumerate(data[at : at + 10]):
        value |= (byte & 0x7F) << 7 * index
        if byte < 0x80:
            return value, at + index + 1
    raise ValueError("a number is cut short")
