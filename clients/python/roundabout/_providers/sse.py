"""Splits a stream of server-sent events, however its bytes are cut into chunks."""

import re

_BLANK_LINE = re.compile(rb"\r?\n\r?\n")
_LONGEST_SEPARATOR = 4


class EventSplitter:
    def __init__(self) -> None:
        # The start of an event that is not complete yet.
        self.partial = bytearray()

    def feed(self, chunk: bytes) -> list[bytes]:
        """The events that this chunk completes, each with the blank line that ends it."""
        buffer = self.partial
        searched = max(0, len(buffer) - _LONGEST_SEPARATOR + 1)
        buffer += chunk
        events, start = [], 0
        for end in [blank.end() for blank in _BLANK_LINE.finditer(buffer, searched)]:
            events.append(bytes(buffer[start:end]))
            start = end
        del buffer[:start]
        return events

    def finish(self) -> list[bytes]:
        """The last event, if no blank line ended it."""
        rest, self.partial = bytes(self.partial), bytearray()
        return [rest] if rest else []


def data_of(event: bytes) -> bytes:
    lines = event.removeprefix(b"\xef\xbb\xbf").splitlines()
    return b"\n".join(line[5:] for line in lines if line.startswith(b"data:")).strip()
