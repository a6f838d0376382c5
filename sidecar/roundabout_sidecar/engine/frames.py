"""Splits a long list of messages between gRPC frames."""

from collections.abc import Iterable, Iterator
from typing import TypeVar

from google.protobuf.message import Message

from roundabout_sidecar.store.records import PAGE_BYTES

M = TypeVar("M", bound=Message)


def framed(messages: Iterable[M]) -> Iterator[list[M]]:
    """Groups small enough for one gRPC message each."""
    frame: list[M] = []
    size = 0
    for message in messages:
        frame.append(message)
        size += message.ByteSize()
        if size >= PAGE_BYTES:
            yield frame
            frame, size = [], 0
    if frame:
        yield frame
