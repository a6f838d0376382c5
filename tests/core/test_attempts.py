from tests.support.daemon import statuses
from tests.support.events import Sender


async def test_the_newest_attempt_fences_the_older_and_inherits_its_work(daemon):
    old, new = Sender(attempt="old"), Sender(attempt="new")
    old_stream, new_stream = await daemon.work(), await daemon.work()
    await old_stream.store(old.started(), old.usage(cost_micro_usd=10))
    checkpoint = old.note(checkpoint_json='{"page": 3}')
    await old_stream.store(checkpoint, old.tool_started())

    [receipt] = await new_stream.store(new.started())
    assert receipt.terms.checkpoint_json == '{"page": 3}'
    stop = await old_stream.next("terms")
    assert (stop.attempt, stop.superseded) == ("old", True)
    assert statuses(await old_stream.send(checkpoint, old.result())) == ["duplicate", "superseded"]

    await old_stream.drop()
    await new_stream.store(new.usage(cost_micro_usd=5))
    worker = await daemon.worker(new)
    assert (worker.attempts, worker.totals.cost_micro_usd, worker.open_calls) == (2, 15, [])
    assert await daemon.state(new) == "running"
    assert (await (await daemon.work(old.resumed())).next("terms")).superseded


async def test_a_cancel_stands_for_later_attempts_until_it_is_revoked(daemon):
    first, second, third = (Sender(attempt=name) for name in "abc")
    await daemon.store(first.started())
    await daemon.cancel(first, reason="enough")
    await daemon.store(first.failed(cancelled=True))
    await daemon.restart()

    stream = await daemon.work()
    await stream.store(second.started())
    assert [command.reason for command in stream.arrived["commands"]] == ["enough"]
    await stream.store(second.failed(cancelled=True))
    await daemon.command(first, revoke={})
    assert not (await daemon.publish(third.started())).commands
    assert await daemon.state(third) == "running"


async def test_an_empty_sidecar_catches_up_from_a_resume_frame_once(daemon):
    w = Sender()
    standing = [w.started(name="builder"), w.tool_started(tool="make")]
    standing.append(w.request(question={"text": "which target?"}))
    earlier = {"calls": 4, "turns": 2, "usage": [{"input_tokens": 50, "cost_micro_usd": 70}]}
    for _ in range(2):
        stream = await daemon.work(w.resumed(*standing, earlier=earlier))
    worker = await daemon.worker(w)
    assert (worker.name, worker.open_calls[0].tool) == ("builder", "make")
    assert worker.open_requests[0].text == "which target?"
    assert (worker.totals.calls, worker.totals.turns, worker.totals.cost_micro_usd) == (5, 2, 70)
    await stream.store(w.result())


async def test_an_attempt_ends_once_but_its_late_spending_counts(daemon):
    w = Sender()
    await daemon.store(w.started(), w.result())
    reply = await daemon.publish(w.failed(), w.usage(cost_micro_usd=8))
    assert statuses(reply.receipts) == ["rejected", "stored"]
    assert await daemon.state(w) == "succeeded"
    assert (await daemon.worker(w)).totals.cost_micro_usd == 8


async def test_live_workers_are_limited_by_name(start_daemon):
    daemon = await start_daemon("[sidecar]\nmax_live_workers = 2")
    a, b, c = map(Sender, "abc")
    receipts = (await daemon.publish(a.started(), b.started(), c.started())).receipts
    assert statuses(receipts) == ["stored", "stored", "rejected"]
    assert "max_live_workers" in receipts[2].refusal.message
    await daemon.store(a.result(), c.started())


async def test_finished_workers_leave_memory(daemon):
    parent, child = Sender("parent"), Sender("child")
    await daemon.store(parent.started(), child.started(parent_id="parent"), parent.result())
    world = daemon.engine._writer.world
    assert len(world.workers) == 2
    await daemon.store(child.result())
    assert (world.workers, world.owners, world.live_workers) == ({}, {}, 0)
