"""Which worker is current in generators, tasks and copied contexts."""

import asyncio
import contextlib
import contextvars

import pytest

import roundabout


@roundabout.tool
def say(who):
    return who


def callers(captured):
    return [(each.args["who"], each.worker_id) for each in captured.of_type("worker_tool_started")]


def parents(captured):
    return {each.worker_id: each.parent_id for each in captured.of_type("worker_started")}


def worker(name, **options):
    return roundabout.worker("t", worker_id=name, **options)


@contextlib.contextmanager
def lent(name):
    with worker(name) as w:
        yield w


@contextlib.contextmanager
def stacked(name):
    with contextlib.ExitStack() as stack:
        yield stack.enter_context(worker(name))


def helper(name):
    with worker(name):
        say(name)


def agent(name, opening=worker):
    with opening(name):
        for step in range(2):
            say(name)
            helper(f"{name}{step}")
            yield


@pytest.mark.parametrize("opening", [worker, lent, stacked])
@pytest.mark.parametrize("step", [next, lambda *it: contextvars.copy_context().run(next, *it)])
def test_generators_read_in_turn_keep_their_own_workers(captured, opening, step):
    with worker("outer") as outer:
        a, b = agent("a", opening), agent("b", opening)
        for _ in range(3):
            step(a, None)
            with worker("between"):
                step(b, None)
                say("between")
            assert roundabout.current() is outer
    assert roundabout.current() is None
    helper("later")
    assert all(who == worker_id for who, worker_id in callers(captured))
    assert len(callers(captured)) == 12
    assert parents(captured) == {
        "outer": "",
        "later": "",
        "a": "outer",
        "between": "outer",
        "b": "between",
        "a0": "a",
        "a1": "a",
        "b0": "b",
        "b1": "b",
    }


async def test_async_generators_keep_their_workers_in_the_tasks_that_they_start(captured):
    async def say_later(who):
        say(who)

    async def agent(name):
        async with worker(name):
            for _ in range(2):
                say(name)
                await asyncio.gather(say_later(name), asyncio.to_thread(say, name))
                yield

    a, b = agent("a"), agent("b")
    for each in (a, b) * 3:
        await anext(each, None)
        assert roundabout.current() is None
    assert callers(captured) == ([("a", "a")] * 3 + [("b", "b")] * 3) * 2
    assert parents(captured) == {"a": "", "b": ""}


def test_a_generator_closed_elsewhere_leaves_nothing_behind(captured):
    next(a := agent("a"))
    contextvars.Context().run(a.close)
    assert roundabout.current() is None
    assert roundabout.tool(permit=True)(lambda: "ran")() == "ran"


@pytest.fixture
def from_fixture(captured):
    with worker("fixture") as w:
        yield w


def test_a_fixture_or_context_manager_lends_its_worker(from_fixture):
    assert roundabout.current() is from_fixture
    with lent("inner") as inner:
        assert (roundabout.current(), inner.parent_id) == (inner, "fixture")


async def test_a_task_that_outlives_its_worker_falls_to_the_enclosing_one(captured):
    async def late():
        say("late")
        helper("child")
        return roundabout.current()

    async with worker("outer") as outer:
        with worker("ended"):
            task = asyncio.create_task(late())
        assert await task is outer
    assert callers(captured) == [("late", "outer"), ("child", "child")]
    assert parents(captured)["child"] == "outer"


def test_work_that_outlives_its_worker_gains_nothing(captured):
    with worker("outer"):
        with worker("narrow", grants=[]):
            context = contextvars.copy_context()
        with pytest.raises(roundabout.Denied, match="the worker has ended"):
            context.run(say, "ungranted")
    assert context.run(roundabout.current) is None
    with pytest.raises(roundabout.Denied):
        context.run(say, "ungranted")
