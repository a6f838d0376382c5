import asyncio
import sqlite3
import stat

import pytest

from roundabout.v1 import record_pb2
from roundabout_sidecar.wrappers.gateway.spend import Spend
from tests.support.process import free_address
from tests.support.provider import Call, Turn, turns
from tests.wrappers.gateway.rig import FORMATS, after_result, claude, policy, said, until

STOPPED = "Roundabout stopped this run: enough."
STALLS = Turn("word " * 50, cut_after=8, stall=True)
DEPLOY = Turn("First this.", [Call("deploy", {"service": "api"})])
APPROVAL = '[tools.deploy]\napproval = "person"'
TOOLS = [{"name": "search"}]


async def provider_has_a_call(rig):
    async def check():
        return rig.provider.prompts

    await until(check)


async def held_request(rig, target="s/main"):
    async def check():
        return (await rig.daemon.worker(target)).open_requests

    return (await until(check))[0].request_id


async def settle_request(rig, verdict, target="s/main"):
    answer = {"request_id": await held_request(rig, target), "verdict": verdict}
    await rig.daemon.command(target, answer=answer, actor="ada")


async def test_a_cancel_closes_the_upstream_call_charges_it_and_keeps_refusing(rig):
    for name in FORMATS:
        rig.provider.reset(turns(STALLS))
        session = {"x-session-id": name}
        reply = await rig.open(name, session)
        await reply.content.readuntil(b"word")
        await rig.daemon.cancel(f"{name}/main", reason="enough")
        assert STOPPED in await reply.text()
        assert await rig.upstream_is_closed()
        await rig.reaches("cancelled", f"{name}/main")
        totals = (await rig.worker(f"{name}/main")).totals
        assert totals.estimated_turns == 1 and totals.cost_micro_usd
        assert await rig.refusal(name, session) == (402 if name == "anthropic" else 400, STOPPED)
        assert rig.provider.calls == 1


async def test_a_cancel_before_the_reply_has_begun_is_an_ordinary_refusal(rig):
    await rig.start_under_root()
    rig.provider.reset(turns(Turn("late", delay=60)))
    refused = asyncio.create_task(rig.refusal(headers=claude("s", "a"), stream=False))
    await provider_has_a_call(rig)
    await rig.daemon.cancel("run/root", reason="enough")
    assert await refused == (402, STOPPED)
    assert await rig.upstream_is_closed()
    assert (await rig.worker("run/root")).subtree_totals.estimated_turns == 1
    assert await rig.refusal(headers=claude("another")) == (402, STOPPED)


async def test_a_root_that_was_cancelled_before_its_first_call_is_refused(rig):
    await rig.start_under_root()
    await rig.settle()
    await rig.daemon.cancel("run/root", reason="enough")

    async def heard():
        return rig.root.cancelled

    await until(heard)
    for headers in ({}, claude("s", "a"), {}):
        assert await rig.refusal(headers=headers) == (402, STOPPED)
    assert not rig.provider.requests


async def test_a_cancel_outlasts_the_gateway_and_covers_new_subagents_but_no_parent(rig):
    rig.provider.reset(turns(Turn(calls=[Call("search")])))
    await rig.ask(headers=claude("s", "a"))
    await rig.daemon.cancel("s/agent-a", reason="enough")
    await rig.reaches("cancelled", "s/agent-a")
    await rig.start()
    assert await rig.refusal(headers=claude("s", "a")) == (402, STOPPED)
    assert await rig.refusal(headers=claude("s", "new", "a")) == (402, STOPPED)
    assert (await rig.ask(headers=claude("s"))).status == 200


@pytest.mark.parametrize("turn", [STALLS, Turn("late", delay=60)], ids=["during", "before"])
async def test_a_client_that_leaves_ends_the_upstream_call_and_is_charged(rig, turn):
    await rig.start(spend=(spend := Spend()))
    rig.provider.reset(turns(turn))
    asking = asyncio.create_task(rig.ask())
    await provider_has_a_call(rig)
    await rig.settle()
    asking.cancel()
    assert await rig.upstream_is_closed()
    worker = await rig.worker()
    assert worker.totals.estimated_turns == 1 and not worker.open_calls
    assert "~$" in await asyncio.to_thread(spend.summary)


@policy("[budget]\ntokens = 150")
async def test_the_call_that_passes_a_limit_is_whole_and_the_next_is_refused(rig):
    # The stream stays open after its last event, until the cancel has come.
    rig.provider.reset(turns("one", Turn("two", cut_after=99, stall=True)))
    await rig.ask()
    assert (await (await rig.ask()).text()).endswith('{"type":"message_stop"}\n\n')
    status, message = await rig.refusal()
    assert (status, rig.provider.calls) == (402, 2) and "150" in message
    assert not (await rig.worker()).totals.estimated_turns


@policy("[budget]\ntokens = 150")
async def test_a_reply_that_is_sent_before_it_is_recorded_still_stops_the_next_call(rig):
    statuses = [(await rig.ask(stream=False)).status for _ in range(3)]
    assert (statuses, rig.provider.calls) == ([200, 200, 402], 2)


@pytest.mark.parametrize("stream", [True, False])
async def test_with_no_sidecar_calls_pass_until_the_local_budget_is_spent(rig, monkeypatch, stream):
    monkeypatch.setenv("ROUNDABOUT_ADDRESS", free_address())
    await rig.start(spend=Spend(0.0005))
    statuses = [(await rig.ask(stream=stream)).status for _ in range(4)]
    assert (statuses, rig.provider.calls) == ([200, 200, 402, 402], 2)


async def test_a_steer_stays_in_place_in_later_turns_token_counts_and_runs(rig):
    await rig.start_under_root()
    await rig.ask()
    await rig.steer("try the cache", "run/root")
    history = after_result("c1")
    url = f"{rig.gateway.url}/anthropic/v1/messages/count_tokens"

    async def counted():
        await rig.http.post(url, json={"messages": history}, headers={"x-session-id": "s"})
        return rig.provider.requests[-1].body

    assert b"try the cache" not in await counted()
    await rig.ask(messages=history)
    steered = rig.provider.prompts[-1].body["messages"]
    assert steered[-1]["content"][-1]["text"] == "Message from ada: try the cache"
    assert b"try the cache" in await counted()
    assert (await rig.worker("run/root")).totals.turns == 2

    rig.root._leave(None)
    await rig.start_under_root("resumed")
    later = [{"role": "assistant", "content": "done"}, said("thanks")]
    await rig.ask(messages=history + later)
    assert rig.provider.prompts[-1].body["messages"] == steered + later
    await rig.ask(headers={"x-session-id": "other"}, messages=history)
    assert rig.provider.prompts[-1].body["messages"] == history
    modes = {stat.S_IMODE(each.stat().st_mode) for each in rig.state_file.parent.iterdir()}
    assert modes == {0o600}


async def test_side_calls_and_other_programs_leave_a_steer_for_the_agent(rig):
    await rig.start_under_root()
    await rig.steer("try the cache", "run/root")
    await rig.ask(headers=claude("s"), model="claude-haiku-4-5")
    await rig.ask("chat", {})
    await rig.ask(headers=claude("s"), tools=TOOLS)
    await rig.steer("and hurry", "run/root")
    await rig.ask(headers=claude("s"), messages=[said("write a title")])
    search = [{"type": "web_search_20250305", "name": "web_search"}]
    await rig.ask(headers=claude("s"), messages=[said("look it up")], tools=search)
    await rig.ask(headers=claude("s"), tools=TOOLS, messages=after_result("c1"))
    counts = [each.heard.count("Message from") for each in rig.provider.prompts]
    assert counts == [0, 0, 1, 0, 0, 2]


async def test_a_plain_program_on_a_small_model_is_steered(rig):
    await rig.start_under_root()
    await rig.steer("try the cache", "run/root")
    await rig.ask("chat", {}, model="gpt-4o-mini")
    assert "try the cache" in rig.provider.prompts[0].heard


@pytest.mark.parametrize("fault", ["damaged", "full"])
async def test_steers_work_with_a_warning_if_they_cannot_be_saved(rig, tmp_path, caplog, fault):
    path = tmp_path / "other.db"
    path.write_text("not a database" * (fault == "damaged"))
    await rig.start(state_file=path)
    await rig.ask()
    if fault == "full":
        with sqlite3.connect(path) as db:
            refuse = "SELECT RAISE(FAIL, 'disk full')"
            db.execute(f"CREATE TRIGGER full BEFORE INSERT ON steers BEGIN {refuse}; END")
        db.close()
    await rig.steer("try the cache")
    await rig.ask()
    assert "try the cache" in rig.provider.prompts[-1].heard
    assert "will not outlast this gateway" in caplog.text


@policy(APPROVAL)
async def test_a_call_that_needs_approval_is_held_with_pings(rig):
    await rig.start(ping_seconds=0.02)
    rig.provider.reset(turns(DEPLOY))
    reply = await rig.open("chat")
    await held_request(rig)
    early = b""
    while not early.endswith(b": ping\n\n") or b"is." not in early:
        early += await reply.content.readuntil(b"\n\n")
    assert b"deploy" not in early
    await settle_request(rig, record_pb2.VERDICT_GRANTED)
    rest = await reply.read()
    assert b'"name":"deploy"' in rest and rest.endswith(b"[DONE]\n\n")
    assert [call.tool for call in (await rig.worker()).open_calls] == ["deploy"]


@policy(APPROVAL)
async def test_a_first_call_waits_for_a_slow_sidecar_to_name_its_guarded_tools(rig, monkeypatch):
    monkeypatch.setattr("roundabout._worker.reporter.OPEN_SECONDS", 0)
    rig.provider.reset(turns(DEPLOY))
    asking = asyncio.create_task(rig.ask())
    await provider_has_a_call(rig)
    assert await rig.daemon.state("s/main") in ("running", "waiting")
    await settle_request(rig, record_pb2.VERDICT_DENIED)
    assert "ada said no" in await (await asking).text()


@policy('[[rules]]\ntools = ["sh*"]\nmatches = "push -f"\ndeny = true\nreason = "never force"')
async def test_a_rule_takes_only_the_matching_call_out_of_a_reply(rig):
    calls = [Call("shell", {"command": ["git", "push", "-f"]}), Call("shell", {"command": ["pwd"]})]
    for name in FORMATS:
        rig.provider.reset(turns(Turn(calls=calls)))
        text = await (await rig.ask(name)).text()
        assert "never force" in text and "pwd" in text and "push" not in text, name


@policy(APPROVAL)
async def test_a_denied_call_never_reaches_the_agent(rig):
    rig.provider.reset(turns(DEPLOY))
    for name in FORMATS:
        for stream in (True, False):
            rig.provider.reset()
            asking = asyncio.create_task(rig.ask(name, stream=stream))
            await provider_has_a_call(rig)
            await settle_request(rig, record_pb2.VERDICT_DENIED)
            text = await (await asking).text()
            assert "ada said no" in text and '"deploy"' not in text, (name, stream)
    assert not (await rig.worker()).open_calls
    await rig.reaches("idle")


@policy(APPROVAL)
async def test_a_held_call_is_dropped_by_a_cancel_and_withdrawn_when_the_client_leaves(rig):
    rig.provider.reset(turns(DEPLOY))
    reply = await rig.open()
    await held_request(rig)
    reply.close()

    async def withdrawn():
        return not (await rig.worker()).open_requests

    await until(withdrawn)
    reply = await rig.open()
    await held_request(rig)
    await rig.daemon.cancel("s/main", reason="enough")
    text = await reply.text()
    assert STOPPED in text and "deploy" not in text
    totals = (await rig.worker()).totals
    assert (totals.turns, totals.estimated_turns) == (2, 0)
