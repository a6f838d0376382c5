"""Samples a command's output into notes. It keeps whole lines, so that redaction still works."""

import re
import threading

from roundabout_sidecar.intake.redaction.shapes import PRIVATE_KEY_FOOTER, PRIVATE_KEY_HEADER

NOTE_BYTES = 2048
_LINE_BYTES = 16384
# Longer than the line that opens or closes a private key.
_OVERLAP_BYTES = 128
_KEY_EDGE = re.compile(f"({PRIVATE_KEY_HEADER})|{PRIVATE_KEY_FOOTER}".encode())
_ESCAPE = re.compile(rb"\x1b(?:\[[0-?]*[ -/]*[@-~]|\][^\x07\x1b\n]*(?:\x07|\x1b\\)|\(B)")


class Sample:
    """The latest whole lines of one stream. One thread feeds it, and another takes from it."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._unfinished = b""
        self._overlong = False
        self._in_key = False
        self._lines = b""
        self._fed_bytes = 0
        self._skipped = False

    def feed(self, chunk: bytes) -> None:
        with self._lock:
            self._fed_bytes += len(chunk)
            data = self._unfinished + chunk.replace(b"\r", b"\n")
            lines, newline, self._unfinished = data.rpartition(b"\n")
            if newline:
                if self._overlong:
                    rest, _, lines = lines.partition(b"\n")
                    self._without_keys(rest)
                    self._overlong = False
                self._keep(self._without_keys(lines) + newline)
            if len(self._unfinished) > _LINE_BYTES:
                self._without_keys(self._unfinished)
                self._unfinished = self._unfinished[-_OVERLAP_BYTES:]
                self._overlong = self._skipped = True

    def finish(self) -> None:
        """At the end of the stream, keep a last line that has no newline."""
        if self._unfinished:
            self.feed(b"\n")

    def take(self) -> str:
        """A note on the output since the last call. Empty if there was none."""
        with self._lock:
            lines, fed_bytes, skipped = self._lines, self._fed_bytes, self._skipped
            self._lines, self._fed_bytes, self._skipped = b"", 0, False
        shown = [line for line in lines.decode(errors="replace").split("\n") if line.strip()]
        if fed_bytes and (skipped or not shown):
            shown.append(f"[{fed_bytes:,} bytes of output]")
        return "\n".join(shown)

    def _keep(self, lines: bytes) -> None:
        self._lines += lines
        if len(self._lines) > NOTE_BYTES:
            self._lines = self._lines[-NOTE_BYTES:].partition(b"\n")[2]
            self._skipped = True

    def _without_keys(self, text: bytes) -> bytes:
        """Remove private keys here: a note could hold a key's body without its header."""
        text = _ESCAPE.sub(b"", text) if b"\x1b" in text else text
        kept, at = [], 0
        for edge in _KEY_EDGE.finditer(text) if b"PRIVATE KEY" in text else ():
            if not self._in_key:
                kept += [text[at : edge.start()], b"[private key]"]
            self._in_key, at = bool(edge[1]), edge.end()
        return b"".join(kept if self._in_key else [*kept, text[at:]])
