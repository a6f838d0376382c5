"""Values from numpy, Pydantic and attrs, and signals that arrive while one is copied."""

import dataclasses
import functools
import json
import signal

import attrs
import gevent
import numpy as np
import pydantic
import pytest

import roundabout
from roundabout._types.values import to_json


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        ([np.int64(5), np.uint8(2), np.False_, np.float32(0.5)], "[5,2,false,0.5]"),
        ([np.longdouble(1.5), np.float64("nan"), np.str_("a"), np.array(3)], '[1.5,"NaN","a",3]'),
        ({np.int64(1): np.eye(2, dtype=int)}, '{"1":[[1,0],[0,1]]}'),
        (np.datetime64("2020-01-02T03", "ns"), '"2020-01-02T03:00:00.000000000"'),
        (np.array([(1, 2.0)], dtype="i4,f8"), "[[1,2.0]]"),
        (np.ma.array([1, 2], mask=[False, True]), "[1,null]"),
        (np.array([{"a": np.True_}, None]), '[{"a":true},null]'),
        ([np.bytes_(b"a"), np.array([]), b""], '["a",[],""]'),
    ],
)
def test_numpy_values_become_plain_ones(value, expected):
    assert to_json(value) == expected


@dataclasses.dataclass
class Plain:
    user: str = "ada"
    key: str = dataclasses.field(default="hunter2", repr=False)


@pydantic.dataclasses.dataclass
class Checked:
    user: str = "ada"
    key: str = pydantic.Field("hunter2", repr=False)
    other: str = pydantic.Field("hunter2", exclude=True)


@attrs.define
class Defined:
    user: str = "ada"
    key: str = attrs.field(default="hunter2", repr=False)


class Login(pydantic.BaseModel):
    user: str = "ada"
    key: str = pydantic.Field("hunter2", repr=False)
    other: str = pydantic.Field("hunter2", exclude=True)

    @pydantic.computed_field(repr=False)
    def derived(self) -> str:
        return self.key


class Holder(pydantic.BaseModel):
    one: object
    many: list[object]
    named: dict[str, object]


@pytest.mark.parametrize("kind", [Plain, Checked, Defined, Login])
def test_hidden_fields_are_left_out_at_any_depth(kind):
    shown = {"user": "ada"}
    assert json.loads(to_json(kind())) == shown
    assert json.loads(to_json(pydantic.RootModel[list[object]]([kind()]))) == [shown]
    holder = Holder(one=kind(), many=[1, kind()], named={"a": kind()})
    assert json.loads(to_json(holder)) == {"one": shown, "many": [1, shown], "named": {"a": shown}}


def test_a_class_s_own_masking_is_kept():
    class Masked(pydantic.BaseModel):
        pin: str = "hunter2"
        token: pydantic.SecretStr = pydantic.SecretStr("hunter2")

        @pydantic.field_serializer("pin")
        def mask(self, pin):
            return "***"

    @attrs.define
    class Card:
        pin: str = attrs.field(default="hunter2", repr=lambda pin: "***")

    @attrs.define(repr=False)
    class Opaque:
        pin: str = "hunter2"

        def __repr__(self):
            return "opaque"

    masked, card, opaque = json.loads(to_json([Masked(), Card(), Opaque()]))
    assert (masked["pin"], card, opaque) == ("***", {"pin": "***"}, "opaque")
    assert "hunter2" not in masked["token"]


class Interrupted:
    """A signal arrives whenever this is converted."""

    def __repr__(self):
        signal.raise_signal(signal.SIGUSR1)
        return "not interrupted"

    def __float__(self):
        return len(repr(self))


def plain_handler(error):
    def handle(number, frame):
        raise error

    return handle


def partial_handler(error):
    def handle(error, *arguments):
        signal.signal(signal.SIGUSR1, signal.SIG_IGN)
        raise error

    return functools.partial(handle, error)


def tidy_handler(error):
    def handle(number, frame):
        del number, frame
        raise error

    return handle


@pytest.mark.parametrize("handler", [plain_handler, partial_handler, tidy_handler])
@pytest.mark.parametrize("error", [TimeoutError, ValueError, KeyboardInterrupt, gevent.Timeout])
def test_what_a_signal_handler_raises_reaches_the_program(captured, handler, error):
    value = Interrupted()
    before = signal.getsignal(signal.SIGUSR1)
    with roundabout.worker("t") as w:
        for convert in [
            lambda: roundabout.tool(lambda argument: None)(value),
            roundabout.tool(lambda: [{"a": value}]),
            roundabout.tool(requires=roundabout.requires.check(value.__repr__, ""))(lambda: None),
            lambda: w.checkpoint((value,)),
            lambda: w.progress(value),
            lambda: w.usage(cost_usd=value),
            lambda: w.result(value),
        ]:
            signal.signal(signal.SIGUSR1, handler(error()))
            try:
                with pytest.raises(error):
                    convert()
            finally:
                signal.signal(signal.SIGUSR1, before)


@pytest.mark.parametrize("error", [TimeoutError, RecursionError, OSError])
def test_the_same_exception_from_a_broken_repr_is_harmless(error):
    class Broken:
        def __repr__(self):
            raise error

    assert to_json([Broken()]) == '["<unprintable Broken>"]'
