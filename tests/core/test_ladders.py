import pytest

from tests.support.events import Sender
from tests.support.permits import ask_permit

LADDER = 'ladder = ["notify", "steer", "block", "cancel"]\nstep_seconds = 2\n'


async def steps(daemon, kind):
    records = await daemon.records("alert", "alert_escalated")
    return [record.alert.action for record in records if record.alert.kind == kind]


async def commands(daemon):
    return [record.command.WhichOneof("kind") for record in await daemon.records("command")]


@pytest.mark.parametrize("kind", ["stuck", "budget", "deadline", "lost"])
async def test_every_alert_climbs_its_ladder_a_step_at_a_time(start_daemon, kind):
    daemon, w = await start_daemon(f"[{kind}]\n{LADDER}"), Sender()
    limits = {"budget": {"calls": 0}, "deadline": {"timeout_ms": 1}}.get(kind, {})
    traits = {"timeout_ms": 1} if kind == "stuck" else {}
    stream = await daemon.work()
    await stream.store(w.started(limits=limits), w.tool_started(tool="search", traits=traits))
    if kind == "lost":
        await stream.drop()

    await daemon.advance(1)
    assert (await steps(daemon, kind), await commands(daemon)) == (["notify"], [])
    await daemon.advance(2)
    assert await commands(daemon) == ["steer"]
    await daemon.advance(2)
    assert await ask_permit(daemon, Sender(attempt=""), "p", "search") == f"alert.{kind}"
    await daemon.advance(1.5)
    assert await steps(daemon, kind) == ["notify", "steer", "block", "cancel"]
    assert await commands(daemon) == ["steer", "cancel"]
    assert (await daemon.records("command"))[-1].command.cancel.alert_kind == kind


async def test_a_ladder_carries_on_after_a_restart(start_daemon):
    daemon, w = await start_daemon(f"[sidecar]\n[stuck]\n{LADDER}"), Sender()
    await daemon.store(w.tool_started())
    await daemon.advance(31)
    await daemon.restart()
    await daemon.advance(14)
    assert await steps(daemon, "stuck") == ["notify"], "the worker gets time to report first"
    await daemon.advance(2)
    assert await steps(daemon, "stuck") == ["notify", "steer"]


async def test_a_tools_own_ladder_blocks_that_tool_until_it_returns(start_daemon):
    daemon, w = await start_daemon('[tools.ssh]\nstuck_ladder = ["block", "cancel"]'), Sender()
    stream = await daemon.work()
    await stream.store(w.started(), w.tool_started(tool="ssh"))
    await daemon.advance(31)
    assert (await stream.next("terms")).permit_all
    assert await ask_permit(daemon, w, "same", "ssh") == "alert.stuck"
    assert await ask_permit(daemon, w, "other", "search") == "granted"
    await daemon.advance(20)
    await stream.store(w.tool_completed())
    assert not (await stream.next("terms")).permit_all
    await daemon.advance(20)
    assert await commands(daemon) == []


async def test_a_budget_block_covers_descendants(start_daemon):
    daemon = await start_daemon('[budget]\nladder = ["block"]')
    root, child = Sender("root"), Sender("child")
    await daemon.store(root.started(limits={"turns": 0}), root.usage())
    [receipt] = await daemon.store(child.started(parent_id="root"))
    assert receipt.terms.permit_all
    assert await ask_permit(daemon, child, "p", "search") == "alert.budget"


async def test_a_child_that_never_starts_times_out(daemon):
    await daemon.store(Sender("root").spawned("child"))
    await daemon.advance(301)
    assert await daemon.alerts() == [("child", "deadline", "start")]
    assert (await daemon.report("child")).ending.event.failed.error_type == "Timeout"
