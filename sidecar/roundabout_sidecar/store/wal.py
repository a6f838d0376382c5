"""Finds damage in a write-ahead log. SQLite would silently drop every commit after it.

The layout is in section 4 of https://www.sqlite.org/fileformat2.html.
"""

import struct
from typing import BinaryIO

HEADER_BYTES = 32
_FRAME_HEADER_BYTES = 24
_WORD_PAIRS = {0x377F0682: struct.Struct("<II"), 0x377F0683: struct.Struct(">II")}
_CHECKSUM = struct.Struct(">II")


def fault_in(wal: BinaryIO) -> str:
    """Empty if it is whole, or only its last commit is torn, as a power cut may leave it."""
    header = wal.read(HEADER_BYTES)
    magic, page_bytes, salt, checksum = struct.unpack(">I4xI4x8s8s", header)
    pairs = _WORD_PAIRS.get(magic)
    if not pairs or _checksum(pairs, bytes(8), header[:24]) != checksum:
        return "its header is unreadable"
    frame_bytes = _FRAME_HEADER_BYTES + page_bytes
    broken = after_commit = False
    while len(frame := wal.read(frame_bytes)) == frame_bytes:
        # Frames with another salt are left over from before the WAL was last reset.
        current = frame[8:16] == salt
        whole = current and frame[16:24] == _checksum(pairs, checksum, frame[:8] + frame[24:])
        # Nothing is written after a commit until that has been synced, so this is no torn write.
        if broken and after_commit and whole:
            return "a commit in the middle of it is unreadable"
        broken |= not whole
        checksum, after_commit = frame[16:24], current and any(frame[4:8])
    return ""


def _checksum(pairs: struct.Struct, before: bytes, data: bytes) -> bytes:
    first, second = _CHECKSUM.unpack(before)
    for one, other in pairs.iter_unpack(data):
        first = (first + one + second) & 0xFFFFFFFF
        second = (second + other + first) & 0xFFFFFFFF
    return _CHECKSUM.pack(first, second)
