"""Undoes a body's Content-Encoding, so that it can be read."""

import zlib
from typing import Protocol

import zstandard

ERRORS = (zlib.error, zstandard.ZstdError)

_ZLIB_ENCODINGS = ("gzip", "x-gzip", "deflate")
_GZIP_OR_ZLIB_HEADER = 32 + zlib.MAX_WBITS


class Decompressor(Protocol):
    def decompress(self, data: bytes, /) -> bytes: ...


def is_identity(encoding: str) -> bool:
    return encoding.lower() in ("", "identity")


def decompressor(encoding: str) -> Decompressor | None:
    """For a body that comes in chunks. None if the encoding is unknown, or there is none."""
    if encoding.lower() in _ZLIB_ENCODINGS:
        return zlib.decompressobj(_GZIP_OR_ZLIB_HEADER)
    if encoding.lower() == "zstd":
        return zstandard.ZstdDecompressor().decompressobj(read_across_frames=True)
    return None


def decompress(body: bytes, encoding: str, max_bytes: int) -> bytes:
    """At most `max_bytes` of a whole body. Empty if it cannot be read."""
    try:
        if encoding.lower() in _ZLIB_ENCODINGS:
            return zlib.decompressobj(_GZIP_OR_ZLIB_HEADER).decompress(body, max_bytes)
        if encoding.lower() == "zstd":
            reader = zstandard.ZstdDecompressor().stream_reader(body, read_across_frames=True)
            return reader.read(max_bytes)
    except ERRORS:
        return b""
    return body if is_identity(encoding) else b""
