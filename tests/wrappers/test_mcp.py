# ruff: noqa: F401, F811
import asyncio
import json
import signal
import sys
from pathlib import Path

from mcp import Client, StdioServerParameters

from tests.support.process import ROUNDABOUT, eventually
from tests.wrappers.wrapped import shared_sidecar, wrapped

SERVER = [sys.executable, str(Path(__file__).with_name("mcp_server.py"))]


def official_client(wrapped, name, mode, *options):
    arguments = [*ROUNDABOUT[1:], "mcp", "--name", name, *options, "--", *SERVER]
    proxy = StdioServerParameters(command=ROUNDABOUT[0], args=arguments, env=wrapped.env)
    return Client(proxy, mode=mode)


class Echo:
    """With `cat` as the server, a test writes both sides' lines, and sees what got through."""

    def __init__(self, wrapped, *options):
        self.process = wrapped.launch("mcp", *options, "--", "cat")

    def send(self, **message):
        self.process.stdin.write(json.dumps({"jsonrpc": "2.0", **message}).encode() + b"\n")
        self.process.stdin.flush()

    def read(self):
        return json.loads(self.process.stdout.readline())

    def passes(self, **message):
        self.send(**message)
        assert self.read() == {"jsonrpc": "2.0", **message}

    def call(self, request_id, tool, **params):
        self.passes(id=request_id, method="tools/call", params={"name": tool, **params})

    def close(self):
        assert self.process.communicate()[0] == b""
        assert self.process.returncode == 0


async def test_policy_stops_a_loop(wrapped):
    async with official_client(wrapped, "looper", "auto") as client:
        answered = 0
        while not (result := await client.call_tool("search", {"query": "x"})).is_error:
            answered += 1
            assert answered < 100
            await asyncio.sleep(0.05)
        assert "the call of search was denied" in result.content[0].text
        assert (await client.call_tool("count")).content[0].text == str(answered)


def test_a_rule_holds_from_the_first_call(wrapped):
    echo = Echo(wrapped)
    params = {"name": "git_push", "arguments": {"argv": ["origin", "--force"]}}
    echo.send(id=1, method="tools/call", params=params)
    result = echo.read()["result"]
    assert result["isError"] and "never force" in result["content"][0]["text"]
    echo.call(2, "git_push", arguments={"argv": ["origin"]})
    echo.close()


async def test_a_hung_tool_is_stuck_until_a_cancel_answers_it(wrapped):
    async with official_client(wrapped, "hanger", "legacy") as client:
        await client.call_tool("count")
        await asyncio.to_thread(wrapped.shows, "WORKER_STATE_IDLE")
        hung = asyncio.create_task(client.call_tool("hang"))
        await asyncio.to_thread(wrapped.shows, "stuck")
        assert not hung.done()
        wrapped.cancel()
        for result in (await hung, await client.call_tool("count")):
            assert result.is_error and "enough" in result.content[0].text
        wrapped.shows("CANCELLED")
    assert [alert["rule"] for alert in wrapped.records("alert")] == ["tool_call"]


async def test_an_interrupt_ends_one_call_and_a_raised_limit_lets_a_held_one_go(wrapped):
    async with official_client(wrapped, "patient", "auto", "--max-calls", "2") as client:
        hung = asyncio.create_task(client.call_tool("hang"))
        await asyncio.to_thread(wrapped.shows, "open_calls")
        assert not wrapped.command(interrupt={}).unable
        result = await hung
        assert result.is_error and "interrupted this call: enough" in result.content[0].text
        assert not (await client.call_tool("search", {"query": "x"})).is_error

        held = asyncio.create_task(client.call_tool("count"))
        await asyncio.to_thread(wrapped.shows, 'alert_kind: "budget"')
        assert not held.done() and wrapped.state().totals.calls == 2
        wrapped.command(limit={"limits": {"calls": 3}})
        assert (await held).content[0].text == "1"
    wrapped.shows("SUCCESS")
    assert not wrapped.state().still_running


def test_a_late_reply_to_an_interrupted_call_is_dropped_and_counted_once(wrapped):
    echo = Echo(wrapped)
    echo.call(1, "slow")
    echo.call(2, "other")
    wrapped.shows("other")
    wrapped.command(interrupt={})
    answer, notice = sorted((echo.read(), echo.read()), key=lambda line: "method" in line)
    assert (answer["id"], answer["result"]["isError"]) == (1, True)
    assert notice["params"] == {"requestId": 1, "reason": "enough"}
    assert [each.tool for each in eventually(lambda: wrapped.state().still_running)] == ["slow"]
    echo.send(id=1, result={})
    echo.passes(id=2, result={})
    eventually(lambda: not wrapped.state().still_running)
    echo.close()
    ends = wrapped.records("worker_tool_failed", "worker_tool_exited", "worker_tool_completed")
    assert [each["type"][12:] for each in ends] == ["failed", "exited", "completed"]
    assert "Interrupted" in str(ends[0]) and wrapped.state().totals.calls == 2


def test_a_deadline_that_pauses_holds_only_calls_until_it_is_extended(wrapped):
    echo = Echo(wrapped, "--name", "patient", "--timeout", "0.2")
    wrapped.shows('alert_kind: "deadline"')
    echo.send(id=1, method="tools/call", params={"name": "held"})
    eventually(lambda: wrapped.records("worker_waiting"))
    echo.passes(id=2, method="tools/list")
    wrapped.command(limit={"limits": {"timeout_ms": 600_000}})
    assert echo.read()["params"] == {"name": "held"}
    echo.passes(id=1, result={})
    echo.close()
    wrapped.shows("SUCCESS")


def test_exactly_the_allowed_number_of_calls_reach_the_server(wrapped):
    echo = Echo(wrapped, "--max-calls", "2")
    echo.call(1, "first")
    echo.call(2, "second")
    echo.send(id=3, method="tools/call", params={"name": "third"})
    assert "limit of 2 calls" in echo.read()["result"]["content"][0]["text"]
    echo.passes(id=1, result={})
    echo.close()
    assert [alert["rule"] for alert in wrapped.records("alert")] == ["near_calls"]


def test_each_kind_of_ending_closes_its_own_call(wrapped):
    echo = Echo(wrapped)
    for request_id, tool in ((1, "good"), ("1", "bad"), (2, "broken"), (3, "dropped"), (4, "left")):
        echo.call(request_id, tool)
    echo.passes(id=1, method="roots/list")
    echo.passes(id="1", result={"isError": True, "content": [{"type": "text", "text": "no"}]})
    echo.passes(id=2, error={"code": -32602, "message": "unknown"})
    echo.passes(method="notifications/cancelled", params={"requestId": 3})
    echo.passes(id=3, result={})
    echo.passes(id=1, result={"content": []})
    echo.close()
    ends = wrapped.records("worker_tool_completed", "worker_tool_failed")
    assert {end["tool_name"]: end["type"] == "worker_tool_failed" for end in ends} == {
        "good": False,
        **dict.fromkeys(("bad", "broken", "dropped", "left"), True),
    }
    assert "the client cancelled" in str(ends[2])


def test_rounds_of_input_are_no_loop(wrapped):
    echo = Echo(wrapped, "--name", "looper")
    for number in range(15):
        echo.call(number, "book", arguments={}, **({"requestState": "s"} if number else {}))
        echo.passes(id=number, result={"resultType": "input_required", "requestState": "s"})
    echo.close()
    assert [each["type"] for each in wrapped.records("alert", "worker_tool_completed")] == [
        "worker_tool_completed"
    ] * 15


def test_a_waiting_permit_holds_up_nothing_and_a_cancel_answers_each_call_once(wrapped):
    echo = Echo(wrapped)
    echo.call(0, "look")
    wrapped.shows("look")
    echo.send(id=1, method="tools/call", params={"name": "deploy"})
    echo.call(2, "list")
    echo.passes(id=2, result={})
    wrapped.shows("deploy")
    wrapped.cancel()
    lines = [echo.read() for _ in range(3)]
    assert sorted(line["id"] for line in lines if "id" in line) == [0, 1]
    assert [line["params"]["requestId"] for line in lines if "method" in line] == [0]
    echo.send(id=0, result={})
    echo.close()


def test_any_bytes_and_the_status_pass_through_with_no_sidecar(wrapped):
    wrapped.without_sidecar()
    call = b'{ "id":1, "method":"tools/call", "params":{"arguments":"%s"}}\r\n' % (b"x" * 2**24)
    odd = b'\xff{\n\n[1]\n{"id":[],"method":"tools/call"}\n' + b"[" * 100000 + b"\nno newline"
    process = wrapped.launch("mcp", "--", "sh", "-c", "cat; exit 7")
    assert process.communicate(call + odd)[0] == call + odd
    assert process.returncode == 7


def test_the_deadline_answers_calls_with_no_sidecar(wrapped):
    wrapped.without_sidecar()
    process = wrapped.launch("mcp", "--timeout", "0.2", "--", "sh", "-c", "cat >/dev/null")
    process.stdin.write(b'{"id": 1, "method": "tools/call", "params": {"name": "hang"}}\n')
    process.stdin.flush()
    result = json.loads(process.stdout.readline())["result"]
    assert result["isError"] and "deadline of 0.2 s" in result["content"][0]["text"]


def test_a_tool_outside_the_grants_never_reaches_the_server(wrapped):
    echo = Echo(wrapped, "--grant", "look")
    echo.send(id="a", method="tools/call", params={"name": "remove"})
    answer = echo.read()
    assert (answer["id"], answer["result"]["isError"]) == ("a", True)
    echo.call("b", "look")
    echo.close()


def test_a_server_that_will_not_leave_is_killed(wrapped):
    script = "trap 'echo term' TERM; echo ready; while :; do sleep 0.1; done"
    process = wrapped.launch("mcp", "--grace", "0.5", "--", "sh", "-c", script)
    assert process.stdout.readline() == b"ready\n"
    assert process.communicate(timeout=20)[0] == b"term\n"
    assert process.returncode == -signal.SIGKILL


def test_a_required_sidecar_that_is_missing_refuses_calls(wrapped):
    wrapped.without_sidecar()
    echo = Echo(wrapped, "--require-sidecar")
    echo.send(id=1, method="tools/call", params={"name": "search"})
    result = echo.read()["result"]
    assert result["isError"] and "requires a sidecar" in result["content"][0]["text"]
    echo.close()
