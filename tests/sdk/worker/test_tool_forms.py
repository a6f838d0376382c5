"""@tool on generators and on methods."""

import asyncio
import contextlib

import pytest

import roundabout


def ending(captured):
    (end,) = captured.of_type("worker_tool_completed") + captured.of_type("worker_tool_failed")
    return getattr(end, "error_type", "ok"), end.result


@roundabout.tool
def echo(fail=False):
    heard = yield 1
    if fail:
        raise OSError("midway")
    try:
        yield heard
    except KeyError:
        yield "caught"
    return "done"


@roundabout.tool
async def echo_async(fail=False):
    heard = yield 1
    await asyncio.sleep(0)
    if fail:
        raise OSError("midway")
    try:
        yield heard
    except KeyError:
        yield "caught"


@pytest.fixture(autouse=True)
def w(captured):
    with roundabout.worker("t", worker_id="w") as w:
        yield w


def test_a_generator_is_open_until_its_end_and_hears_send_and_throw(captured):
    items = echo()
    assert [next(items), items.send("hi"), items.throw(KeyError())] == [1, "hi", "caught"]
    assert captured.types[-1] == "worker_tool_started"
    with pytest.raises(StopIteration, match="done"):
        next(items)
    assert ending(captured) == ("ok", {"yielded": [1, "hi", "caught"], "returned": "done"})


async def test_an_async_generator_is_too(captured):
    items = echo_async()
    heard = [await anext(items), await items.asend("hi"), await items.athrow(KeyError())]
    assert captured.types[-1] == "worker_tool_started"
    assert [each async for each in items] == []
    assert ending(captured) == ("ok", heard) == ("ok", [1, "hi", "caught"])


def test_a_failure_midway_is_a_failure(captured):
    with pytest.raises(OSError, match="midway"):
        list(echo(fail=True))
    assert ending(captured) == ("OSError", [1])


async def test_an_async_failure_midway_is_a_failure(captured):
    with pytest.raises(OSError, match="midway"):
        _ = [each async for each in echo_async(fail=True)]
    assert ending(captured) == ("OSError", [1])


@pytest.mark.parametrize("read", [0, 1])
def test_a_generator_that_is_dropped_ends_its_call(captured, read):
    items = echo()
    taken = [next(items) for _ in range(read)]
    del items
    assert ending(captured) == ("ok", taken)


@pytest.mark.parametrize(
    "make", [echo_async, roundabout.tool(lambda: echo_async.__wrapped__())], ids=["own", "returned"]
)
async def test_an_async_generator_that_is_closed_early_ends_its_call(captured, make):
    async with contextlib.aclosing(make()) as items:
        assert await anext(items) == 1
    assert ending(captured) == ("ok", [1])


async def test_a_denied_generator_never_runs(captured):
    captured.deny("echo")
    captured.deny("echo_async")
    with pytest.raises(roundabout.Denied):
        echo()
    with pytest.raises(roundabout.Denied):
        await anext(echo_async())
    assert not captured.of_type("worker_tool_started")


def test_a_cancel_stops_a_generator_at_its_next_item(captured):
    with pytest.raises(roundabout.Cancelled), roundabout.worker("t", worker_id="child"):
        next(items := echo())
        captured.cancel("child")
        next(items)
    assert ending(captured)[0] == "Cancelled"


def test_a_long_generator_keeps_only_its_first_items(captured):
    assert len(list(roundabout.tool(lambda: ("x" * 100_000 for _ in range(100)))())) == 100
    _, result = ending(captured)
    assert (len(result), result[-1][:14]) == (12, "[89 items cut,")


class Methods:
    @roundabout.tool
    @staticmethod
    def over_static(n):
        return n

    @staticmethod
    @roundabout.tool
    def under_static(n):
        return n

    @roundabout.tool(action="read")
    @classmethod
    def over_class(cls, n):
        return n

    @classmethod
    @roundabout.tool
    def under_class(cls, n):
        return n


@pytest.mark.parametrize("name", ["over_static", "under_static", "over_class", "under_class"])
def test_tool_goes_over_or_under_staticmethod_and_classmethod(captured, name):
    assert (getattr(Methods, name)(1), getattr(Methods(), name)(2)) == (1, 2)
    started = captured.of_type("worker_tool_started")
    assert [(each.tool, each.args) for each in started] == [(name, {"n": 1}), (name, {"n": 2})]
