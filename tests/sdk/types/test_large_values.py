"""Values far larger than a message: what they cost, and what is kept of them."""

import array
import dataclasses
import json
import tracemalloc

import numpy as np
import pydantic
import pytest

import roundabout
from roundabout._types.values import to_json, to_text

SIZE = 40 << 20


class Rows(pydantic.BaseModel):
    rows: list[int]
    secret: str = pydantic.Field("hunter2", repr=False)


@dataclasses.dataclass
class Blob:
    data: bytes


def around(end, middle, count):
    return end * (count // 2) + middle + end * (count // 2)


def nested(value, depth):
    for _ in range(depth):
        value = {"in": [value]}
    return value


def doubled(value, times):
    for _ in range(times):
        value = [value, value]
    return value


def numbers(n, count):
    values = np.zeros(count)
    values[count // 2] = n
    return values


# Each makes a value that depends on `n` only in its middle.
READABLE = {
    "bytes": lambda n: around(b"text\xff" + b"." * 59, bytes([n]), SIZE // 64),
    "bytearray": lambda n: bytearray(around(b"a", bytes([n]), SIZE)),
    "memoryview": lambda n: memoryview(around(b"\0", bytes([n]), SIZE)),
    "str": lambda n: around("é", str(n), SIZE),
    "key": lambda n: {around("k", str(n), SIZE): 1},
    "list": lambda n: around([0], [n], 1_000_000),
    "strings": lambda n: around(["x" * 100_000], [str(n)], 1000),
    "dict": lambda n: dict.fromkeys(range(450_000), 0) | {200_000: n},
    "array": lambda n: array.array("b", around(b"a", bytes([n]), 1_000_000)),
    "ndarray": lambda n: numbers(n, SIZE // 8),
    "strided ndarray": lambda n: numbers(n, 2_000_000)[::2],
    "dataclass": lambda n: Blob(around(b"text\xff" + b"." * 59, bytes([n]), SIZE // 64)),
    "model": lambda n: Rows(rows=around([0], [n], 1_000_000)),
}
UNREADABLE = {
    "rows": lambda n: around([{"a": 0}], [{"a": n}], 1_000_000),
    "endless ndarray": lambda n: np.empty((10**9, 0)) if n == 1 else np.empty((10**9 + 1, 0)),
}


@pytest.mark.parametrize("kind", READABLE | UNREADABLE)
def test_a_huge_value_takes_little_memory_and_differs_from_its_like(kind):
    make = (READABLE | UNREADABLE)[kind]
    value = {"data": make(1), "status": 7}
    tracemalloc.start()
    try:
        encoded = to_json(value)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < SIZE // 2
    assert json.loads(encoded)["status"] == 7
    assert "hunter2" not in encoded
    assert to_json({"data": make(2), "status": 7}) != encoded
    if kind in READABLE:
        assert to_json({"data": make(1), "status": 7}) == encoded


@pytest.mark.parametrize(("shape", "depth"), [(nested, 5000), (doubled, 40)])
def test_values_that_differ_only_far_down_stay_different(shape, depth):
    first, second = (to_json(shape(n, depth)) for n in (1, 2))
    assert first != second
    assert len(first) < 1 << 20


def test_the_ends_of_a_wide_container_are_kept():
    kept = json.loads(to_json(list(range(500_000))))
    assert (kept[:2], kept[-1]) == ([0, 1], 499_999)
    assert kept[256].startswith("[499488 items cut, ")


def test_long_texts_that_differ_in_the_middle_stay_different():
    assert to_text(around("a", "1", 8 << 20)) != to_text(around("a", "2", 8 << 20))


@pytest.mark.parametrize("kind", ["bytes", "str", "list", "ndarray", "model"])
def test_a_huge_checkpoint_or_result_is_refused_and_never_cut(captured, caplog, kind):
    value = READABLE[kind](1)
    with roundabout.worker("t") as w:
        w.checkpoint("small")
        w.checkpoint(value)
        w.result(value)
    assert "The checkpoint of" in caplog.text
    assert (captured.events[-1].error_type, captured.events[-1].partial) == (
        "ResultTooLarge",
        "small",
    )


def test_huge_metadata_is_logged_and_left_out(captured, caplog):
    with roundabout.run("r", metadata={"data": bytes(SIZE)}):
        assert "Run r was not updated: the value is over the limit" in caplog.text
