import asyncio
import pickle
import threading

import pytest

import roundabout
from roundabout import Cancelled


@roundabout.tool
async def hang():
    await asyncio.Event().wait()


def test_sync_code_stops_at_its_next_call_and_leaves_its_checkpoint(captured):
    ran = []
    with pytest.raises(Cancelled) as caught, roundabout.worker("t", worker_id="w") as w:
        w.checkpoint([1])
        captured.cancel("w", "too slow")
        try:
            roundabout.tool(ran.append)("tool")
        except Exception:
            ran.append("handler")
    ending = captured.events[-1]
    assert (ran, caught.value.reason) == ([], "too slow")
    assert (ending.cancelled, ending.message, ending.partial) == (True, "too slow", [1])


def test_a_worker_may_catch_the_cancel_and_hand_in_partial_work(captured):
    with roundabout.worker("t", worker_id="w") as w:
        captured.cancel("w")
        try:
            w.usage(input_tokens=9)
        except Cancelled:
            w.result("so far")
    _, spent, ending = captured.events
    assert (spent.usage.input_tokens, ending.cancelled, ending.partial) == (9, True, "so far")


def test_on_cancel_frees_blocked_code(captured):
    freed = threading.Event()
    with pytest.raises(Cancelled), roundabout.worker("t", worker_id="w") as w:
        w.on_cancel(lambda: 1 / 0)
        w.on_cancel(freed.set)
        captured.cancel("w")
        assert freed.wait(20)
    assert freed.is_set()
    assert captured.events[-1].cancelled


def test_a_standing_cancel_keeps_the_block_from_running(captured):
    captured.cancel("w")
    with pytest.raises(Cancelled), roundabout.worker("t", worker_id="w"):
        pytest.fail("the block ran")
    assert captured.types == ["worker_started", "worker_failed"]
    assert roundabout.current() is None


async def test_async_code_is_interrupted_and_its_task_goes_on(captured):
    asyncio.get_running_loop().call_soon(captured.cancel, "root", "enough")
    with pytest.raises(Cancelled, match="enough"):
        async with roundabout.worker("t", worker_id="root"), roundabout.worker("child"):
            await hang()
    assert [ending.cancelled for ending in captured.of_type("worker_failed")] == [True, True]
    assert captured.of_type("worker_tool_failed")[0].error_type == "Cancelled"
    assert asyncio.current_task().cancelling() == 0
    await asyncio.sleep(0)


async def test_cleanup_after_a_cancel_is_not_interrupted(captured):
    cleaned = False
    with pytest.raises(Cancelled):
        async with roundabout.worker("t", worker_id="w") as w:
            captured.cancel("w")
            try:
                w.progress()
            finally:
                await asyncio.sleep(0.001)
                cleaned = True
    assert cleaned


async def test_a_cancel_comes_out_of_a_task_group_unwrapped(captured):
    async def child():
        async with roundabout.worker("t", worker_id="child"):
            captured.cancel("child")
            await hang()

    with pytest.raises(Cancelled):
        async with roundabout.worker("t"), asyncio.TaskGroup() as group:
            group.create_task(child())


async def test_asyncio_s_own_cancellation_passes_through(captured):
    with pytest.raises(TimeoutError):
        async with asyncio.timeout(0), roundabout.worker("t"):
            await hang()
    assert (captured.events[-1].error_type, captured.events[-1].cancelled) == (
        "CancelledError",
        True,
    )


def test_cancelled_crosses_processes():
    copy = pickle.loads(pickle.dumps(Cancelled("why", "ada", superseded=True)))
    assert (copy.reason, copy.actor, copy.superseded) == ("why", "ada", True)
