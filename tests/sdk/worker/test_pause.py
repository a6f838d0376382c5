import asyncio
from concurrent.futures import ThreadPoolExecutor

import pytest

import roundabout
from roundabout.v1 import record_pb2
from tests.support.process import eventually


@roundabout.tool
def add(a, b):
    return a + b


def waits(captured):
    return [(each.waits, each.reason) for each in captured.of_type("worker_waiting")]


def test_a_descendant_holds_before_its_call_until_it_is_resumed(captured):
    def agent():
        with roundabout.worker("t", worker_id="w"), roundabout.worker("child"):
            return add(1, 2)

    captured.pause("w", "over budget")
    with ThreadPoolExecutor() as pool:
        job = pool.submit(agent)
        eventually(lambda: waits(captured))
        assert not captured.of_type("worker_tool_started")
        captured.resume("w")
        assert job.result(20) == 3
    assert waits(captured) == [(1, "paused: over budget"), (0, "")]


async def test_async_code_holds_before_its_permit_and_leaves_the_loop_free(captured):
    async def turn():
        async with w.model_call("m", permit=True):
            pass

    async with roundabout.worker("t", worker_id="w") as w:
        captured.pause("w")
        task = asyncio.create_task(turn())
        await asyncio.sleep(0)
        assert captured.types == ["worker_started", "worker_waiting"]
        captured.resume("w")
        await task
    assert captured.types[2:5] == ["worker_waiting", "worker_request", "worker_model_started"]


def test_a_cancel_ends_the_hold(captured):
    captured.pause("w")
    with ThreadPoolExecutor() as pool:
        pool.submit(lambda: (eventually(lambda: waits(captured)), captured.cancel("w")))
        with pytest.raises(roundabout.Cancelled), roundabout.worker("t", worker_id="w"):
            add(1, 2)
    assert not captured.of_type("worker_tool_started")


@pytest.mark.parametrize(
    ("verdict", "rule", "permits"),
    [(record_pb2.VERDICT_DENIED, "paused", 2), (record_pb2.VERDICT_GRANTED, "", 1)],
)
async def test_a_pause_that_crosses_a_permit_still_holds_the_call(
    captured, monkeypatch, verdict, rule, permits
):
    def reply_once(attempt, request):
        monkeypatch.undo()
        captured.pause("w")
        return record_pb2.Command(answer={"verdict": verdict, "rule": rule})

    monkeypatch.setattr(captured._sink, "_reply_to", reply_once)
    async with roundabout.worker("t", worker_id="w"):
        task = asyncio.create_task(roundabout.tool(permit=True)(asyncio.sleep)(0, "ran"))
        await asyncio.sleep(0)
        assert captured.types[-1] == "worker_waiting"
        captured.resume("w")
        assert await task == "ran"
    assert len(captured.of_type("worker_request")) == permits
