"""A call's arguments as rules see them: picked by name, then read as text or as paths."""

import re
from collections.abc import Iterator, Sequence
from typing import Any

import msgspec

from roundabout_sidecar.intake import jsontext

# What the SDKs send in place of a value that they cannot send, with Python's default repr.
_PLACEHOLDER = re.compile(
    r"<(cycle|too (deep( \w+)?|large|many items)|\d+ more items|unprintable.*)>"
    r"|<.* at 0x[0-9a-f]+>|\[.* cut, \w*\]"
)
_LONGEST_PLACEHOLDER = 512
# They keep more than this of a text that they cut, so a shorter one only quotes the mark.
_SHORTEST_CUT_TEXT = 60_000
_CUT_MARK = re.compile(r"\[\d{1,20} (characters|bytes) cut[,\]]")
_CUT_KEYS = ("…", "<too many items>")


class Unreadable(Exception):
    """A part of the arguments that a rule must see did not arrive, or is ambiguous."""


def parse(args_json: str) -> Any:
    """Takes text that `jsontext.check` has passed."""
    data = args_json.encode() or b"{}"
    if jsontext.exceeds_value_limit(data):
        raise Unreadable
    return jsontext.parse(data)


def pick(value: Any, keys: Sequence[str]) -> Iterator[Any]:
    """The values under these nested keys, through any lists. None for each that is missing.

    What stands where an object was expected, such as a bare string, comes as a Misplaced.
    """
    if not keys:
        yield value
    elif isinstance(value, dict):
        # A member that was cut is a different one from any that is there.
        is_cut = keys[0] not in value and any(key in value for key in _CUT_KEYS)
        if is_cut or isinstance(value, jsontext.DuplicateKeys):
            raise Unreadable
        yield from pick(value.get(keys[0]), keys[1:])
    elif isinstance(value, list) and any(isinstance(item, dict | list) for item in value):
        for item in value:
            yield from pick(item, keys)
    else:
        yield None if value is None else Misplaced(value)


class Misplaced(msgspec.Struct):
    value: Any


def texts(value: Any, *, with_keys: bool = True) -> Iterator[str]:
    """Each text in a value, and each list's as one command line. Raises Unreadable."""
    if isinstance(value, Misplaced):
        value = value.value
    if isinstance(value, dict):
        if isinstance(value, jsontext.DuplicateKeys) or any(key in value for key in _CUT_KEYS):
            raise Unreadable
        for key, member in value.items():
            if with_keys:
                yield whole(key)
            yield from texts(member)
    elif isinstance(value, list):
        for item in value:
            yield from texts(item)
        if len(value) > 1:
            yield command_line(value)
    elif value is not None:
        yield whole(_scalar_text(value))


def command_line(values: Sequence[Any]) -> str:
    """The words of these values and lists, joined by spaces."""
    plain = (each.value if isinstance(each, Misplaced) else each for each in values)
    words = (word for each in plain for word in (each if isinstance(each, list) else [each]))
    return " ".join(_scalar_text(w) for w in words if isinstance(w, str | bool | msgspec.Raw))


def whole(text: str) -> str:
    """Raises Unreadable if an SDK cut the text, or wrote it in place of a value."""
    if len(text) <= _LONGEST_PLACEHOLDER and _PLACEHOLDER.fullmatch(text):
        raise Unreadable
    if len(text) >= _SHORTEST_CUT_TEXT and _CUT_MARK.search(text):
        raise Unreadable
    return text


def _scalar_text(value: object) -> str:
    return value if isinstance(value, str) else jsontext.encode(value).decode()
