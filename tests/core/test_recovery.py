"""A worker that comes back, and a sidecar that stood still."""

import pytest

from tests.support.daemon import refusal
from tests.support.events import Sender
from tests.support.permits import permit

APPROVAL = (
    '[sidecar]\nheartbeat_seconds = 1000\n[tools.deploy]\napproval = "person"\ncost_usd = 0.6'
)
CANCEL_IF_STUCK = '[sidecar]\n[stuck]\nladder = ["cancel"]'


async def lose(daemon, stream, worker):
    await stream.drop()
    await daemon.advance(85)
    assert await daemon.state(worker) == "failed"


@pytest.mark.parametrize("restart", [False, True])
async def test_a_revived_worker_keeps_its_requests_and_calls(start_daemon, restart):
    daemon, worker = await start_daemon(APPROVAL), Sender()
    stream, parent = await daemon.work(), await daemon.work()
    await parent.store(Sender("parent").started())
    await stream.store(
        worker.started(parent_id="parent", limits={"cost_micro_usd": 1_000_000}),
        worker.tool_started("c1", "plan"),
        worker.request(question={"text": "which?", "options": ["left"]}),
        permit(worker, "c2", "deploy"),
        permit(worker, "c3", "deploy"),
    )
    before = await daemon.worker(worker)
    await lose(daemon, stream, worker)
    assert not (await daemon.worker(worker)).open_requests
    if restart:
        await daemon.restart()
        parent = await daemon.work(Sender("parent").resumed())

    stream = await daemon.work(worker.resumed())
    after = await daemon.worker(worker)
    assert after.open_requests == before.open_requests
    assert [call.tool for call in after.open_calls] == ["plan"]
    while (told := (await parent.next("deliveries")).record).type != "request_forwarded":
        pass
    assert told.request.text == "which?"

    await daemon.command(worker, answer={"request_id": "q1", "value_json": '"left"'})
    assert (await stream.next("commands")).answer.value_json == '"left"'
    verdicts = [
        (await daemon.command(worker, answer={"request_id": each, "verdict": 2})).verdict
        for each in ("c2", "c3")
    ]
    assert verdicts == [2, 3], "the first is granted, and leaves too little for the second"


async def test_an_answer_given_while_it_was_lost_arrives_when_it_is_back(daemon):
    worker, stream = Sender(), await daemon.work()
    await stream.store(worker.started(), worker.request(question={"text": "which?"}))
    await stream.drop()
    await daemon.command(worker, answer={"request_id": "q1", "value_json": "7"})
    await daemon.advance(85)
    assert await daemon.state(worker) == "failed"
    stream = await daemon.work(worker.resumed())
    assert (await stream.next("commands")).answer.value_json == "7"


async def test_a_request_that_expired_meanwhile_gets_that_answer(daemon):
    worker, stream = Sender(), await daemon.work()
    await stream.store(worker.started(), worker.request(question={"text": "?"}, timeout_ms=70_000))
    await lose(daemon, stream, worker)
    stream = await daemon.work(worker.resumed())
    assert (await stream.next("commands")).reason == "nobody answered in time"


async def test_a_new_attempt_does_not_inherit_a_lost_ones_requests(daemon):
    worker, stream = Sender(), await daemon.work()
    await stream.store(worker.started(), worker.request(question={"text": "which?"}))
    await lose(daemon, stream, worker)
    again, stream = Sender(attempt="a2"), await daemon.work()
    await stream.store(again.started())
    await lose(daemon, stream, again)
    await daemon.work(again.resumed())
    assert (await refusal(daemon.command(again, answer={"request_id": "q1"})))[0] == "settled"


async def test_an_empty_log_rebuilds_a_childs_terms_from_its_parents_resume(daemon):
    parent, child = Sender("parent"), Sender("child")
    terms = {"name": "reader", "limits": {"cost_micro_usd": 5}, "grants": {"names": ["read"]}}
    await daemon.work(child.resumed(child.started(parent_id="parent")))
    await daemon.work(parent.resumed(parent.started(), parent.spawned("child", **terms)))
    rebuilt = await daemon.worker(child)
    assert (rebuilt.name, rebuilt.limits.cost_micro_usd) == ("reader", 5)
    reply = await daemon.publish(permit(child, "c1", "write"))
    assert reply.commands[0].answer.rule == "grant"


@pytest.mark.parametrize("seconds", [29.9, 35, 600])
async def test_nobody_is_blamed_for_the_sidecars_own_pause(start_daemon, seconds):
    daemon = await start_daemon(CANCEL_IF_STUCK)
    calling, quiet, hung = Sender("calling"), Sender("quiet"), Sender("hung")
    await daemon.store(calling.tool_started(), quiet.note(), hung.tool_started())
    daemon.clock.monotonic += round(seconds * 1e6)
    # Their events waited in their buffers, and take a moment to come.
    await daemon.advance(3)
    await daemon.store(calling.tool_completed(), quiet.note())
    await daemon.advance(13)
    assert await daemon.alerts() == [("hung", "stuck", "tool_call")]


async def test_a_lost_workers_grace_period_leaves_out_the_pause(start_daemon):
    daemon, worker = await start_daemon("[sidecar]"), Sender()
    stream = await daemon.work()
    await stream.store(worker.started())
    await stream.drop()
    daemon.clock.monotonic += 600_000_000
    await daemon.advance(50)
    assert await daemon.state(worker) == "lost"


async def test_missed_heartbeats_lose_a_worker_only_after_its_calls_timeout(start_daemon):
    daemon, worker = await start_daemon("[sidecar]"), Sender()
    stream = await daemon.work()
    await stream.store(worker.started(), worker.tool_started(traits={"timeout_ms": 120_000}))
    await daemon.advance(119)
    assert (await daemon.state(worker), await daemon.alerts()) == ("running", [])
    await daemon.advance(7)
    assert (await refusal(stream.next("commands")))[1] == "no heartbeat came in time"
