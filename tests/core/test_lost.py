import pytest

from roundabout.v1 import record_pb2
from tests.support.daemon import refusal
from tests.support.events import Sender


@pytest.fixture
async def daemon(start_daemon):
    return await start_daemon("[sidecar]\n[stuck]\nsilent_seconds = 1e6\ntool_seconds = 1e6")


async def test_a_dropped_stream_is_lost_until_it_resumes(daemon):
    w, stream = Sender(), await daemon.work()
    await stream.store(w.started())
    await stream.drop()
    assert await daemon.state(w) == "lost"
    await daemon.work(w.resumed())
    assert await daemon.state(w) == "running"
    assert await daemon.alerts("alert*") == [("w1", "lost", "stream")] * 2


async def test_heartbeats_keep_a_quiet_worker_and_their_end_loses_it(daemon):
    w, stream = Sender(), await daemon.work()
    await stream.store(w.started())
    for _ in range(4):
        await daemon.advance(10)
        await stream.send({})
    assert len(await daemon.records()) == 1
    monitor = await daemon.monitor()
    await daemon.advance(20)
    assert (await monitor.until("alert")).alert.kind == "lost"
    assert (await refusal(stream.next("commands")))[1] == "no heartbeat came in time"


async def test_a_frozen_worker_is_lost_even_while_a_write_to_it_is_blocked(daemon):
    parent, child, frozen = Sender("parent"), Sender("child"), await daemon.work()
    await frozen.store(parent.started(subscription={"verbosity": "VERBOSITY_FULL"}))
    await daemon.store(child.started(parent_id="parent"))
    for _ in range(4):
        await daemon.store(*(child.note("x " * 30_000) for _ in range(100)))
    await daemon.advance(21)
    await daemon.store(child.note())
    assert await daemon.state(parent) == "lost"


async def test_after_the_grace_it_fails_and_a_late_result_corrects_that(daemon):
    child, stream = Sender("child"), await daemon.work()
    await stream.store(child.started(parent_id="parent"), child.tool_started())
    await stream.drop()
    await daemon.advance(59)
    assert await daemon.state(child) == "lost"
    await daemon.advance(2)
    inferred = (await daemon.report(child)).ending
    assert inferred.ending == record_pb2.Ending(
        outcome="OUTCOME_LOST", inferred=True, unfinished_tools=["search"]
    )

    parent = await daemon.work()
    await parent.store(Sender("parent").started())
    while (told := (await parent.next("deliveries")).record).type != "worker_failed":
        pass
    assert told.position == inferred.position

    await daemon.store(child.result(42))
    real = (await daemon.report(child)).ending
    assert real.ending == record_pb2.Ending(
        outcome="OUTCOME_SUCCESS", corrects=inferred.position, unfinished_tools=["search"]
    )
    assert await daemon.state(child) == "succeeded"


async def test_a_worker_that_comes_back_after_the_grace_can_be_supervised_again(daemon):
    w, stream = Sender(), await daemon.work()
    await stream.store(w.started(), w.tool_started())
    await stream.drop()
    await daemon.advance(61)
    stream = await daemon.work(w.resumed())
    await stream.store(w.tool_completed())
    assert await daemon.state(w) == "running"
    assert (await daemon.worker(w)).totals.calls == 1
    await daemon.cancel(w)
    assert (await stream.next("commands")).HasField("cancel")


async def test_after_a_restart_workers_get_time_to_return(daemon):
    back, gone = Sender("back"), Sender("gone")
    await (await daemon.work()).store(back.started(), gone.started())
    await daemon.restart(down_for=3600)
    await daemon.advance(14)
    await daemon.work(back.resumed())
    assert await daemon.alerts() == []
    await daemon.advance(2)
    assert await daemon.alerts() == [("gone", "lost", "stream")]
    await daemon.advance(60)
    assert await daemon.state(gone) == "failed"


async def test_finished_and_suspended_workers_may_leave(daemon):
    done, paused, stream = Sender("done"), Sender("paused"), await daemon.work()
    await stream.store(done.started(), done.result(), paused.started(), paused.progress(idle={}))
    await stream.drop()
    await daemon.advance(7200)
    assert [await daemon.state(each) for each in (done, paused)] == ["succeeded", "idle"]
    assert await daemon.alerts() == []


async def test_a_source_with_no_stream_is_abandoned_rather_than_lost(daemon):
    w = Sender(attempt="")
    await daemon.store(w.note())
    await daemon.advance(3599)
    assert await daemon.state(w) == "running"
    await daemon.advance(2)
    assert (await daemon.worker(w)).ending.outcome == record_pb2.OUTCOME_ABANDONED
    await daemon.store(w.note())
    assert await daemon.state(w) == "running"
    assert await daemon.alerts() == []
