import asyncio
import contextlib
import threading
import time

import pytest

import roundabout
from roundabout import Cancelled, Interrupted
from tests.support.process import eventually


@pytest.fixture(autouse=True)
def impatient(monkeypatch):
    monkeypatch.setattr("roundabout._worker.interrupts.rescue.GRACE_SECONDS", 0.05)


@roundabout.tool
async def hang():
    await asyncio.Event().wait()


@roundabout.tool
def nap():
    time.sleep(600)


def failures(captured):
    return [(e.tool, e.error_type, e.message) for e in captured.of_type("worker_tool_failed")]


async def test_an_async_call_ends_alone_and_its_task_goes_on(captured):
    release = asyncio.Event()
    other = roundabout.tool(release.wait)
    async with roundabout.worker("t", worker_id="w") as w:
        captured.interrupt("w", "too slow")
        sibling = asyncio.create_task(other())
        with pytest.raises(Interrupted) as caught:
            await hang()
        assert (asyncio.current_task().cancelling(), sibling.done()) == (0, False)
        release.set()
        w.result(await sibling)
    assert (caught.value.reason, caught.value.actor) == ("too slow", "test")
    assert failures(captured) == [("hang", "Interrupted", "too slow")]
    assert "Event().wait()" in captured.of_type("worker_tool_failed")[0].traceback
    assert captured.events[0].obeys == ["interrupt", "pause"]
    assert captured.events[-1].value is True


async def test_a_task_s_own_cancel_is_not_lost_in_an_interrupt(captured):
    @roundabout.tool
    async def cancelled_too():
        try:
            await asyncio.Event().wait()
        finally:
            asyncio.current_task().cancel()
            await asyncio.sleep(0)

    async with roundabout.worker("t", worker_id="w"):
        captured.interrupt("w")
        task = asyncio.create_task(cancelled_too())
        await asyncio.wait([task])
    assert (task.cancelled(), task.cancelling()) == (True, 1)


async def test_a_model_call_ends_with_the_reason_and_keeps_its_usage(captured):
    async with roundabout.worker("t", worker_id="w") as w:
        captured.interrupt("w", "no reply")
        with pytest.raises(Interrupted):
            async with w.model_call("m") as call:
                call.usage(input_tokens=9)
                await asyncio.Event().wait()
    (ended,) = captured.of_type("worker_model_ended")
    assert (ended.error, ended.usage.input_tokens) == ("Interrupted: no reply", 9)


def test_a_tool_s_retries_do_not_swallow_it_and_its_cleanup_runs(captured):
    cleaned = []

    @roundabout.tool
    def stubborn():
        try:
            while True:
                with contextlib.suppress(Exception):
                    time.sleep(600)
        finally:
            time.sleep(0.03)
            cleaned.append(True)

    with roundabout.worker("t", worker_id="w"), pytest.raises(Interrupted):
        captured.interrupt("w")
        stubborn()
    assert cleaned


def test_it_passes_through_the_calls_and_workers_inside_the_one_that_it_names(captured):
    @roundabout.tool
    def delegate():
        with roundabout.worker("helper"), contextlib.suppress(Exception):
            nap()

    with roundabout.worker("t", worker_id="w"), pytest.raises(Interrupted):
        threading.Thread(
            target=lambda: (
                eventually(lambda: len(captured.of_type("worker_tool_started")) == 2),
                captured.interrupt("w", "why"),
            )
        ).start()
        delegate()
    assert failures(captured) == [(name, "Interrupted", "why") for name in ("nap", "delegate")]
    assert captured.of_type("worker_failed")[0].error_type == "Interrupted"


def test_a_call_that_waits_in_the_sdk_is_freed(captured):
    w = roundabout.worker("t", worker_id="w")
    with w, pytest.raises(Interrupted), w.tool_call("listen"):
        threading.Timer(0.02, captured.interrupt, ["w"]).start()
        w.messages(timeout=None)


def test_a_generator_tool_ends_in_the_middle_of_an_item(captured):
    @roundabout.tool
    def lines():
        yield "first"
        captured.interrupt("w")
        threading.Event().wait()

    with roundabout.worker("t", worker_id="w"), pytest.raises(Interrupted):
        list(lines())
    assert captured.of_type("worker_tool_failed")[0].result == ["first"]


async def test_an_async_generator_ends_in_whichever_task_reads_it(captured):
    async def block(w):
        async with w.tool_call("block"):
            yield "first"
            await asyncio.Event().wait()

    @roundabout.tool
    async def decorated(w):
        yield "first"
        await asyncio.Event().wait()

    async with roundabout.worker("t", worker_id="w") as w:
        for items in (block(w), decorated(w)):
            await anext(items)
            reader = asyncio.ensure_future(anext(items))
            await asyncio.sleep(0)
            captured.interrupt("w")
            await asyncio.wait([reader])
            assert isinstance(reader.exception(), Interrupted)


def test_the_consumer_of_a_suspended_block_is_left_alone(captured, monkeypatch):
    monkeypatch.setattr("roundabout._worker.interrupts.rescue.GIVE_UP_SECONDS", 0.05)

    def stream(w):
        with w.model_call("m"):
            yield
            time.sleep(600)

    with roundabout.worker("t", worker_id="w") as w:
        next(items := stream(w))
        captured.interrupt("w")
        (unable,) = eventually(lambda: captured.of_type("command_unable"))
        with pytest.raises(Interrupted):
            next(items)
    assert "waiting for the code that uses it" in unable.unable


@pytest.mark.parametrize("after_plain", [False, True])
def test_a_forced_cancel_frees_a_call_that_a_plain_one_leaves(captured, after_plain):
    @roundabout.tool
    def blocked():
        if after_plain:
            captured.cancel("w", "enough")
            time.sleep(0.03)
        captured.cancel("w", "enough", force=True)
        time.sleep(600)

    with pytest.raises(Cancelled, match="enough"), roundabout.worker("t", worker_id="w"):
        blocked()
    assert failures(captured) == [("blocked", "Cancelled", "enough")]
    assert (captured.events[-1].cancelled, captured.events[-1].still_running) == (True, [])


async def test_a_forced_cancel_leaves_the_cancel_count_at_zero(captured):
    with pytest.raises(Cancelled):
        async with roundabout.worker("t", worker_id="w"):
            asyncio.get_running_loop().call_soon(lambda: captured.cancel("w", force=True))
            await hang()
    assert asyncio.current_task().cancelling() == 0
    await asyncio.sleep(0.02)


async def test_a_worker_that_ends_lists_the_call_that_runs_on_and_reports_its_end(captured):
    release = threading.Event()

    @roundabout.tool
    def blocked():
        captured.cancel("w")
        release.wait()

    with pytest.raises(Cancelled):
        async with roundabout.worker("t", worker_id="w"):
            await asyncio.to_thread(blocked)
    _, started, ending = captured.events
    assert ending.still_running == [started.call_id]
    release.set()
    (ended,) = eventually(lambda: captured.of_type("worker_tool_completed"))
    assert ended.call_id == started.call_id
