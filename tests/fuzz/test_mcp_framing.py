import asyncio
import io
import json
from types import SimpleNamespace

import pytest
from hypothesis import strategies as st

import roundabout
from roundabout._types.waiting import Notifier
from roundabout_sidecar.wrappers.mcp.calls import Calls
from roundabout_sidecar.wrappers.mcp.framing import Line, read_lines
from tests.fuzz.strategies import encoded, fuzz, reshaped, scratched, spoiled, values

PARAMS = {"name": "look", "arguments": {"q": 1}, "requestState": "s"}
CALL = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": PARAMS}
CANCEL = {"method": "notifications/cancelled", "params": {"requestId": 1}}
ANSWERS = [
    {"id": 1, "result": {"isError": True, "content": [{"type": "text", "text": "no"}]}},
    {"id": 1, "result": {"resultType": "input_required", "requestState": "s"}},
    {"id": 1, "error": {"message": "no"}},
]


class Gate:
    """Stands for a worker whose policy lets every call through, or none."""

    def __init__(self, *, is_open):
        self.is_open = is_open
        self._reporter = SimpleNamespace(notifier=Notifier(), before_call=lambda blocking: None)

    def tool_call(self, tool, arguments):
        return self

    def _permit(self):
        if not self.is_open:
            raise roundabout.Denied("not granted")

    def suspend(self, *_):
        pass

    _begin = result = fail = __exit__ = suspend


async def relay(gate, script):
    """What reaches the server and the client. Fails if following a call raised."""
    heard, before = {"server": [], "client": []}, asyncio.all_tasks()

    def outlet(side):
        return lambda line: heard[side].append(line) or asyncio.ensure_future(asyncio.sleep(0))

    calls, followers = Calls(gate, outlet("server"), outlet("client"), None), set()
    for side, data in script:
        handle = calls.from_client if side == "client" else calls.from_server
        handling = asyncio.create_task(handle(Line(data)))
        while not handling.done():
            await asyncio.sleep(0)
            followers |= asyncio.all_tasks() - before
        handling.result()
    await calls.close("the end")
    await asyncio.gather(*followers)
    return heard


def sent_by(side, *messages):
    lines = st.sampled_from(messages).flatmap(lambda one: st.just(encoded(one)) | spoiled(one))
    return st.tuples(st.just(side), lines)


@fuzz(st.lists(sent_by("client", CALL, CANCEL) | sent_by("server", *ANSWERS), max_size=6))
def test_lines_pass_unchanged_and_in_order(script):
    heard = asyncio.run(relay(Gate(is_open=True), script))
    readable = [(side, data) for side, data in script if not Line(data).read()[1]]
    for source, target in (("client", "server"), ("server", "client")):
        expected = [data for side, data in readable if side == source]
        assert [data for data in heard[target] if data in expected] == expected


@fuzz(reshaped(PARAMS), st.permutations(list(CALL)))
def test_no_arguments_carry_a_denied_call_to_the_server(params, order):
    call = {key: (CALL | {"params": params})[key] for key in order}
    heard = asyncio.run(relay(Gate(is_open=False), [("client", encoded(call))]))
    assert heard["server"] == []
    assert [json.loads(line)["id"] for line in heard["client"]] == [1]


@pytest.mark.parametrize("argument", ["<deep>", "<long integer>"])
async def test_json_that_only_python_cannot_read_does_not_pass_the_guard(argument):
    call = CALL | {"params": PARAMS | {"arguments": {"q": argument}}}
    heard = await relay(Gate(is_open=False), [("client", encoded(call))])
    assert (heard["server"], len(heard["client"])) == ([], 1)


@fuzz(scratched(b'{"id":1}\r\n\n{"id":2}\nlast'))
def test_framing_loses_no_byte(data):
    assert b"".join(line.data for line in read_lines(io.BytesIO(data))) == data


@fuzz(values, st.permutations(["jsonrpc", "id", "result"]), st.integers() | st.text("ab-1"))
def test_the_id_of_a_line_is_found_from_its_ends(value, order, request_id):
    members = {"jsonrpc": "2.0", "id": request_id, "result": {"a": value, "id": "inner"}}
    line = Line(encoded({key: members[key] for key in order}), too_long=True)
    assert line.read()[0]["id"] == request_id
