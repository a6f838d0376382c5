"""Stands for the parts of a value that are cut, so that different values stay different."""

import array
import itertools
import os
import sys
import zlib
from collections import deque
from collections.abc import Iterator
from typing import Any

from roundabout._types.fields import shown_fields

# Effort is counted in bytes checksummed. The other costs are relative to that.
_MAX_EFFORT = 1 << 29
_SCALAR_EFFORT = 48
_OBJECT_EFFORT = 16_384
_CHUNK = 1 << 16
_SCALARS = frozenset({str, bytes, int, float, bool, type(None)})


class Digester:
    """The digests of one value's parts, which share a bound on effort."""

    def __init__(self) -> None:
        self._effort_left = _MAX_EFFORT
        self._unread = os.urandom(4).hex()

    def digest(self, value: object) -> str:
        """Equal for equal values within a process, and empty if there is no data in the value.

        What is too costly or impossible to read gets a random digest. A loop then goes unnoticed,
        which does less harm than a false one.
        """
        checksum, has_data, pending = 0, False, [value]
        while pending and self._effort_left >= 0:
            part = pending.pop()
            self._effort_left -= _OBJECT_EFFORT
            checksum = zlib.crc32(type(part).__name__.encode(), checksum)
            for chunk in self._chunks(part, pending):
                if chunk is None or self._effort_left < 0:
                    return self._unread
                self._effort_left -= len(chunk)
                checksum, has_data = zlib.crc32(chunk, checksum), True
        if pending:
            return self._unread
        return f"{checksum:08x}" if has_data else ""

    def _chunks(self, part: Any, pending: list[object]) -> Iterator[bytes | None]:
        """Yields None for what cannot be read. Adds nested containers to `pending`."""
        numpy = sys.modules.get("numpy")
        if isinstance(part, str):
            for start in range(0, len(part), _CHUNK):
                yield part[start : start + _CHUNK].encode(errors="surrogatepass")
        elif isinstance(part, bytes | bytearray | memoryview | array.array):
            for start in range(0, len(part), _CHUNK):
                yield bytes(part[start : start + _CHUNK])
        elif type(part) in _SCALARS:
            yield _hashed(part)
        elif isinstance(part, dict):
            yield from self._items(part.keys(), pending)
            yield from self._items(part.values(), pending)
        elif isinstance(part, list | tuple | set | frozenset | deque):
            yield from self._items(part, pending)
        elif numpy and isinstance(part, numpy.ndarray) and not part.dtype.hasobject:
            flat = part.reshape(-1) if part.flags.c_contiguous else part.flat
            for start in range(0, part.size, _CHUNK):
                yield flat[start : start + _CHUNK].tobytes()
        elif (fields := shown_fields(part)) is not None:
            pending.append(fields)
        else:
            yield None

    def _items(self, items: Any, pending: list[object]) -> Iterator[bytes | None]:
        if len(items) * _SCALAR_EFFORT > self._effort_left:
            yield None
        remaining = iter(items)
        while batch := tuple(itertools.islice(remaining, _CHUNK)):
            self._effort_left -= len(batch) * _SCALAR_EFFORT
            if _SCALARS.issuperset(map(type, batch)):
                yield _hashed(batch)
            elif (len(pending) + len(batch)) * _OBJECT_EFFORT > self._effort_left:
                yield None
            else:
                pending += batch


def _hashed(value: object) -> bytes:
    return hash(value).to_bytes(8, signed=True)
