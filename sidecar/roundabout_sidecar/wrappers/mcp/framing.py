"""MCP's framing: a JSON-RPC message a line."""

import json
import re
from collections.abc import Iterator
from typing import Any, BinaryIO, NamedTuple, TypeAlias

Message: TypeAlias = dict[str, Any]

_LONGEST_LINE_MIB = 64
_EDGE_BYTES = 1024
_MEMBER = rb'\s*"\w+"\s*:\s*(?:"[^"\\]*"|[-+.\w]+)\s*'
_FIRST_MEMBERS = re.compile(rb"(?:\xef\xbb\xbf)?\s*\{((?:%s,)*)" % _MEMBER).match
_LAST_MEMBERS = re.compile(rb"((?:,%s)+)\}\s*\Z" % _MEMBER).search


class Line(NamedTuple):
    # Only the two ends of a line that is too long.
    data: bytes
    too_long: bool = False

    def read(self) -> tuple[Message, str]:
        """The message and an empty error; or, if unreadable, its outer members and why."""
        if self.too_long:
            return self._edges(), f"it is longer than {_LONGEST_LINE_MIB} MiB"
        try:
            return _parse(self.data), ""
        except RecursionError:
            return self._edges(), "it is nested too deeply"

    def _edges(self) -> Message:
        """The plain members before the first nested one and after the last, such as the id."""
        first = _FIRST_MEMBERS(self.data[:_EDGE_BYTES])
        if not first:
            return {}
        last = _LAST_MEMBERS(self.data[-_EDGE_BYTES:])
        return _parse(b'{%s"jsonrpc":"2.0"%s}' % (first[1], last[1] if last else b""))


def read_lines(source: BinaryIO) -> Iterator[Line]:
    most = _LONGEST_LINE_MIB << 20
    while data := source.readline(most + 1):
        if len(data) <= most:
            yield Line(data)
            continue
        head, data = data[:_EDGE_BYTES], data[-_EDGE_BYTES:]
        while not data.endswith(b"\n") and (more := source.readline(1 << 20)):
            data = (data + more)[-_EDGE_BYTES:]
        yield Line(head + data, too_long=True)


def line_of(**members: object) -> bytes:
    return json.dumps({"jsonrpc": "2.0", **members}).encode() + b"\n"


def as_object(value: object) -> Message:
    return value if isinstance(value, dict) else {}


def _parse(data: bytes) -> Message:
    """As lenient as servers are, so that a stray byte cannot hide a call from the checks."""
    try:
        text = data.decode("utf-8-sig", "replace")
        return as_object(json.loads(text, strict=False, parse_int=_integer))
    except ValueError:
        return {}


def _integer(digits: str) -> int | str:
    try:
        return int(digits)
    except ValueError:
        return digits  # More digits than Python will read.
