import asyncio
import time

from roundabout_sidecar.sources.claude_code.hooks import Hook
from tests.support.provider import Call, Turn, turns
from tests.wrappers.gateway.rig import after_result, claude, policy, said

SEARCH = Turn(calls=[Call("search", {"query": "x"}, id="c1")])
TOOLS = [{"name": "search"}]


async def test_each_clients_headers_make_a_tree(rig):
    def codex(thread, parent=""):
        return {"session-id": "x", "thread-id": thread, "x-codex-parent-thread-id": parent}

    def opencode(session, parent=""):
        return {"x-session-id": session, "x-parent-session-id": parent}

    for headers in (
        *(claude("c"), claude("c", "c1"), claude("c", "c2", "c1")),
        *(codex("x"), codex("x1", "x"), codex("x2", "x1")),
        *(opencode("o"), opencode("o1", "o"), opencode("o2", "o1"), opencode("o3", "o2")),
    ):
        await rig.ask(headers=headers)
    await rig.ask(headers={}, metadata={"user_id": '{"session_id": "c"}'})
    expected = {"o/agent-o3": "agent-o2"}
    for run in "cxo":
        first, second = f"agent-{run}1", f"agent-{run}2"
        expected |= {f"{run}/main": "", f"{run}/{first}": "main", f"{run}/{second}": first}
    assert await rig.tree() == expected
    main = await rig.worker("c/main")
    assert (main.name, main.totals.turns, main.subtree_totals.turns) == ("claude-code", 2, 4)


async def test_ids_are_those_of_claude_codes_hooks(rig):
    hook = Hook("SubagentStart", session_id="one session", agent_id="an agent")
    await rig.ask(headers=claude(hook.session_id, hook.agent_id))
    assert f"{hook.run_id}/{hook.worker_id}" in await rig.tree()


async def test_under_a_root_everything_is_in_its_tree(rig):
    await rig.start_under_root()
    for headers in ({}, claude("a"), claude("a", "a1"), claude("b"), claude("b", "b1")):
        await rig.ask(headers=headers)
    await rig.ask(headers={}, worker="tester")
    assert await rig.tree() == {
        "run/root": "",
        "run/agent-a1": "root",
        "run/session-b": "root",
        "run/agent-b1": "session-b",
        "run/tester": "root",
    }
    root = await rig.worker("run/root")
    assert (root.totals.turns, root.subtree_totals.turns) == (2, 6)
    await rig.start()
    await rig.reaches("succeeded", "run/tester")
    assert not (await rig.worker("run/root")).HasField("ending")


async def test_unnamed_traffic_goes_by_history_or_response_id_even_over_a_restart(rig):
    await rig.ask(headers={})
    await rig.ask("responses", {}, input="another task")
    await rig.start()
    await rig.ask(headers={}, messages=after_result("c1"))
    await rig.ask("responses", {}, input="go on", previous_response_id="resp_2")
    await rig.ask("responses", {}, input="and on", previous_response_id="resp_4")
    assert sorted([(await rig.worker(each)).totals.turns for each in await rig.tree()]) == [2, 3]

    # The same program, run afresh.
    await rig.start()
    await rig.ask(headers={})
    assert len(await rig.tree()) == 3


async def test_a_tool_call_is_open_until_its_result_and_a_pause_is_not_stuck(rig):
    rig.provider.reset(turns(SEARCH, "done"))
    await rig.ask()
    assert [call.tool for call in (await rig.worker()).open_calls] == ["search"]
    await rig.daemon.advance(31)
    assert await rig.daemon.alerts() == [("main", "stuck", "tool_call")]

    await rig.ask(messages=after_result("c1", "three hits"))
    await rig.reaches("idle")
    await rig.daemon.advance(600)
    worker = await rig.worker()
    assert worker.totals.calls == 1 and not worker.alerts
    assert "three hits" in await rig.log()


async def test_a_root_is_idle_again_after_a_note_of_its_output(rig):
    await rig.start_under_root()
    await rig.ask()
    await rig.reaches("idle", "run/root")
    rig.root.progress("a line of output")
    await rig.settle()
    await rig.reaches("idle", "run/root")


async def test_a_subagent_ends_with_its_answer_and_may_be_resumed(rig):
    rig.provider.reset(turns(SEARCH, "a summary", "found it"))
    agent = claude("s", "a")
    await rig.ask(headers=agent, tools=TOOLS)
    await rig.ask(headers=agent, messages=[said("summarise")])
    assert not (await rig.worker("s/agent-a")).HasField("ending")
    await rig.ask(headers=agent, tools=TOOLS, messages=after_result("c1"))
    await rig.reaches("succeeded", "s/agent-a")
    await asyncio.gather(*(rig.ask(headers=agent, tools=TOOLS) for _ in range(3)))
    await rig.reaches("succeeded", "s/agent-a")
    assert (await rig.worker("s/agent-a")).totals.turns == 6


@policy("[budget]\nturns = 1")
async def test_sessions_are_bounded_and_keep_their_spend_when_they_come_back(rig):
    await rig.start(max_sessions=2)
    for session in "abc":
        await rig.ask(headers=claude(session))
    await rig.reaches("succeeded", "a/main")
    assert not (await rig.worker("b/main")).HasField("ending")
    rig.gateway.sessions.end_idle(time.monotonic() + 1801)
    await rig.reaches("succeeded", "c/main")

    assert (await rig.ask(headers=claude("a"))).status == 200
    status, message = await rig.refusal(headers=claude("a"))
    assert status == 402 and "2 turns" in message
