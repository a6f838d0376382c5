"""Interrupts, pauses and changed limits."""

import asyncio
import json

import pytest

from tests.support.provider import Call, Turn, turns
from tests.wrappers.gateway.rig import FORMATS, after_result, claude, policy, until

ENDED = "Roundabout ended this call: too slow."
STALLS = Turn("word " * 50, cut_after=8, stall=True)
PAUSING = '[budget]\nladder = ["pause"]'


async def shows(rig, text, target="s/main"):
    async def check():
        return text in str(await rig.worker(target))

    await until(check)


async def pause(rig, target="s/main"):
    await rig.settle()
    await rig.daemon.command(target, pause={}, reason="lunch")
    await hears_of_a_pause(rig)


async def hears_of_a_pause(rig):
    async def heard():
        return any(each.worker._reporter.is_paused for each in rig.gateway.sessions._open.values())

    await until(heard)


async def test_an_interrupt_closes_the_upstream_call_charges_it_and_the_next_goes_on(rig):
    for name in FORMATS:
        rig.provider.reset(turns(STALLS, "again"))
        session, target = {"x-session-id": name}, f"{name}/main"
        reply = await rig.open(name, session)
        await reply.content.readuntil(b"word")
        await rig.settle()
        assert not (await rig.daemon.command(target, interrupt={}, reason="too slow")).unable
        rest = await reply.text()
        assert ENDED in rest and "invalid_prompt" not in rest
        assert await rig.upstream_is_closed()
        assert "again" in await (await rig.ask(name, session)).text()
        worker = await rig.worker(target)
        assert (worker.totals.turns, worker.totals.estimated_turns) == (2, 1)
        assert not worker.commands
    assert (await rig.log()).count("Interrupted: too slow") >= len(FORMATS)


async def test_an_interrupt_before_the_reply_has_begun_is_an_error_that_clients_retry(rig):
    rig.provider.reset(turns(Turn("late", delay=60)))
    asking = asyncio.create_task(rig.ask(stream=False))
    await until(lambda: asyncio.sleep(0, rig.provider.prompts))
    await rig.settle()
    await rig.daemon.command("s/main", interrupt={}, reason="too slow")
    reply = await asking
    assert reply.status == 503 and "x-should-retry" not in reply.headers
    assert ENDED in await reply.text() and await rig.upstream_is_closed()
    assert (await rig.worker()).totals.estimated_turns == 1


async def test_an_interrupt_of_the_agents_own_tool_is_reported_as_unable(rig):
    rig.provider.reset(turns(Turn(calls=[Call("search")])))
    await rig.ask()
    await rig.settle()
    await rig.daemon.command("s/main", interrupt={})
    await shows(rig, "the tool runs inside the agent")


async def test_a_pause_holds_requests_and_their_retries_and_counts_only_what_is_sent(rig):
    rig.provider.reset(turns(Turn(calls=[Call("search", id="c1")]), "done"))
    await rig.start(say=(said := []).append)
    await rig.ask()
    await pause(rig)
    given_up = asyncio.create_task(rig.ask(messages=after_result("c1")))
    await until(lambda: asyncio.sleep(0, said))
    assert not (await rig.worker()).open_calls
    given_up.cancel()
    retry = asyncio.create_task(rig.ask(messages=after_result("c1")))
    subagent = asyncio.create_task(rig.ask(headers=claude("s", "a")))
    await until(lambda: asyncio.sleep(0, len(rig.gateway.sessions._open) == 2))
    await shows(rig, "lunch", "s/agent-a")
    assert rig.provider.calls == 1
    await rig.daemon.command("s/main", resume={})
    assert [(await each).status for each in (retry, subagent)] == [200, 200]
    totals = (await rig.worker()).subtree_totals
    assert (totals.turns, totals.calls, totals.estimated_turns) == (3, 1, 0)
    assert said == ["paused: lunch; to go on: roundabout resume s/main"]


@pytest.mark.parametrize("stream", [True, False])
async def test_a_long_pause_keeps_the_client_waiting_and_then_sends_the_reply(rig, stream):
    await rig.start(ping_seconds=0.01)
    await rig.ask()
    await pause(rig)
    replies = [await rig.open(name, stream=stream) for name in FORMATS]
    pings = [await reply.content.readany() for reply in replies]
    assert all(pings) and rig.provider.calls == 1
    await rig.daemon.command("s/main", resume={})
    for reply, ping in zip(replies, pings, strict=True):
        body = ping + await reply.read()
        assert reply.content_type == ("text/event-stream" if stream else "application/json")
        assert "done" in str(body if stream else json.loads(body))


async def test_a_reply_that_was_begun_in_a_pause_can_still_end_in_an_error(rig):
    await rig.start(ping_seconds=0.01)
    rig.provider.reset(turns("one", Turn(status=429)))
    await rig.ask()
    await pause(rig)
    reply = await rig.open()
    await rig.daemon.command("s/main", resume={})
    assert "event: error" in (text := await reply.text()) and "answered with status" in text
    await pause(rig)
    reply = await rig.open()
    await rig.daemon.cancel("s/main", reason="enough")
    assert "Roundabout stopped this run: enough." in await reply.text()
    assert rig.provider.calls == 2


@policy(PAUSING)
async def test_a_budgets_pause_outlasts_the_sidecar_and_a_raised_budget_holds_without_it(
    rig, monkeypatch
):
    monkeypatch.setenv("ROUNDABOUT_EXIT_SECONDS", "0")
    await rig.start(session_budget_usd=0.0001, ping_seconds=0.01, say=(said := []).append)
    await rig.ask()
    held = await rig.open()
    await until(lambda: asyncio.sleep(0, said))
    assert said[0].endswith("; to go on: roundabout limit s/main --budget USD")
    await rig.daemon.command("s/main", limit={"limits": {"cost_micro_usd": 1000}})
    assert "done" in await held.text()
    await rig.ask(headers={"x-session-id": "other"})
    await hears_of_a_pause(rig)

    await rig.daemon.stop()
    held = await rig.open(headers={"x-session-id": "other"})
    assert b"ping" in await held.content.readany()
    assert [(await rig.ask()).status for _ in range(2)] == [200, 402]
    assert rig.provider.calls == 4
    held.close()
