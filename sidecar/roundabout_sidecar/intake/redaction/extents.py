"""Where a value in free text ends."""

import re
from typing import NamedTuple

from roundabout_sidecar.intake.redaction.names import MASK

OPENING = re.compile(rb"""[bruf]?(\\{0,15}+)("{3}|'{3}|["'`])""")
_QUOTE_OR_NEWLINE = re.compile(rb"""(?<!\\)(\\*+)(["'`])|\n""")
_STRUCTURE = re.compile(rb"""[\[\]{}]|(?<!\\)\\*+["']""")
_INDENTED_LINE = re.compile(rb"(?:\n|\\++n)([ \t]*+)((?:[^\n\\]++|\\++(?!n))*+)")


class Found(NamedTuple):
    start: int
    end: int
    replacement: bytes = MASK.encode()


def closing(text: bytes, opening: re.Match[bytes], limit: int) -> int:
    """Where a quoted value ends: at its closing quote, or failing that with its line."""
    escapes, quote = len(opening[1]), opening[2]
    if len(quote) == 3:
        end = text.find(quote, opening.end(), limit)
        return end if end >= 0 else min(limit, len(text))
    for mark in _QUOTE_OR_NEWLINE.finditer(text, opening.end(), limit):
        if mark[2] is None:
            return mark.start()
        # Each level of nesting doubles the backslashes and adds one.
        if mark[2] == quote and len(mark[1]) % (2 * escapes + 2) == escapes:
            return mark.end() - escapes - 1
    return min(limit, len(text))


def container_end(text: bytes, at: int) -> int:
    depth = 0
    while mark := _STRUCTURE.search(text, at):
        at = mark.end()
        if opening := OPENING.match(text, mark.start()):
            at = closing(text, opening, len(text)) + len(opening[0])
        elif mark[0] in b"[{":
            depth += 1
        elif (depth := depth - 1) == 0:
            return at
    return len(text)


def yaml_block(text: bytes, at: int, indent: int) -> Found | None:
    """A YAML block scalar: the following lines that are indented further than its name."""
    start = end = 0
    while (line := _INDENTED_LINE.match(text, at)) and (len(line[1]) > indent or not line[2]):
        at = line.end()
        if line[2]:
            start, end = start or line.start(2), at
    return Found(start, end) if start else None
