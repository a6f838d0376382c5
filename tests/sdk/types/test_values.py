import dataclasses
import datetime
import decimal
import enum
import json
import math
import pathlib

import pytest
from hypothesis import given
from hypothesis import strategies as st

from roundabout._types.values import to_json, to_name, to_text


def strict(value):
    return json.loads(to_json(value).encode().decode(), parse_constant=pytest.fail)


@dataclasses.dataclass
class Login:
    user: str
    hidden: str = dataclasses.field(repr=False)


class Model:
    def model_dump(self):
        return {"at": datetime.date(2020, 1, 2)}


class Broken:
    def __repr__(self):
        raise RuntimeError


class Colour(enum.Enum):
    RED = "red"


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        ({"k\ud800": "a\udc00\0"}, {"k\ufffd": "a\ufffd\0"}),
        ([math.nan, math.inf, -math.inf], ["NaN", "Infinity", "-Infinity"]),
        (b"ok\xff", "ok\\xff"),
        (datetime.datetime(2020, 1, 2, 3), "2020-01-02T03:00:00"),
        ({1: "a", "1": "b", (2, None): "c"}, {"1": "a", "1_": "b", "[2,null]": "c"}),
        (2**80, 2**80),
        ([1 << 20_000], ["0x1" + "0" * 5000]),
        (Login("ada", "x"), {"user": "ada"}),
        (Model(), {"at": "2020-01-02"}),
        ([Broken()], ["<unprintable Broken>"]),
        ((Colour.RED, {1}, decimal.Decimal("1.10"), pathlib.Path("a")), ["red", [1], "1.10", "a"]),
    ],
    ids=lambda value: type(value).__name__,
)
def test_awkward_values_become_strict_json(value, expected):
    assert strict(value) == expected


def test_a_cycle_is_marked_and_a_repeat_is_kept():
    shared = [1]
    value = {"a": shared, "b": shared}
    value["self"] = value
    assert strict(value) == {"a": [1], "b": [1], "self": "<cycle>"}


def test_depth_is_bounded():
    value = []
    for _ in range(5000):
        value = [value]
    assert to_json(value) == "[" * 64 + '"<too deep>"' + "]" * 64


def test_a_generator_is_not_consumed():
    numbers = (n for n in range(2))
    assert "generator" in strict(numbers)
    assert list(numbers) == [0, 1]


def test_only_what_cannot_fit_in_a_message_is_cut():
    assert len(strict("😀" * 2_500_000)) == 2_500_000
    cut = strict({"log": "a" + "😀" * 5_000_000 + "z", "status": 0})
    assert (cut["log"][0], cut["log"][-1], cut["status"]) == ("a", "z", 0)
    assert "characters cut" in cut["log"]
    assert len(to_json(["x" * 1000] * 20_000)) < 1 << 20
    assert len(to_text("x" * (8 << 20))) < 1 << 20
    assert to_name("é" * 200) == "é" * 128


@given(
    st.recursive(
        st.none() | st.booleans() | st.integers() | st.text() | st.floats(-1e300, 1e300),
        lambda inner: st.lists(inner) | st.dictionaries(st.text(), inner),
        max_leaves=10,
    )
)
def test_json_values_arrive_unchanged(value):
    assert strict(value) == value
