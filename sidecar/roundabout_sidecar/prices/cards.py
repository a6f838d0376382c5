"""Rate cards: the few numbers of the table that price one model's calls on one day.

A call waits while the child process starts, so nothing that it imports may import protobuf.
"""

from typing import NamedTuple

import msgspec

DAY = 86_400_000_000


class TableError(Exception):
    """What is wrong with a price table, worded to follow its file's name."""


class TableFile(NamedTuple):
    """A price table as it was when read. It is compressed, since the sidecar keeps it."""

    compressed: bytes
    replace: bool


class Query(NamedTuple):
    provider: str
    model: str
    service_tier: str
    # Since the epoch, in UTC.
    day: int


class Rate(msgspec.Struct, frozen=True, array_like=True):
    # It applies from this time of day, in microseconds, to calls with more input than this.
    since: int
    above_tokens: int
    # The fields of policy's Price, in order.
    price: tuple[float, float, float | None, float | None, float | None]
    micro_usd_per_call: float


class RateCard(msgspec.Struct, frozen=True, array_like=True):
    # In order of time, then of size. The last that applies is the one in force.
    rates: tuple[Rate, ...]
    estimated: bool
