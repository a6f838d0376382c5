"""What a worker reports, and what is sent for it, as its requests and replies pass."""

import json

import pytest

import roundabout
from roundabout._providers.reader import UncheckedReply
from roundabout._worker.conversation import Conversation, Exchange
from tests.sdk.providers.wire import (
    ERASE,
    SEARCH,
    body_of,
    chunks_of,
    each_format,
    request_of,
    streamed_or_not,
)
from tests.support.provider import Call, Turn


@pytest.fixture
def exchange(captured):
    """Makes one model call. Returns the body that was sent, and the bytes that were passed back."""

    def exchange(name, body, reply, *, streamed=False):
        request = request_of(name, body, streamed=streamed)
        call = Exchange(conversation, request, blocking=True)
        sent = wait(call.begin())
        call.accept(events=streamed)
        chunks = [reply] if isinstance(reply, bytes) else chunks_of(name, reply, streamed=streamed)
        passed = b"".join(map(call.feed, chunks)) + wait(call.finish())
        return json.loads(sent) if sent else body, passed

    with roundabout.worker("Find it", worker_id="w") as worker:
        conversation, wait = Conversation(worker), worker._reporter.notifier.run
        yield exchange


@each_format
@streamed_or_not
def test_a_tool_call_is_open_until_its_result_is_sent(name, streamed, exchange, captured):
    asks = Turn(calls=[Call("search", {"query": "x"}, id="a")])
    exchange(name, body_of(name), asks, streamed=streamed)
    assert captured.types[-2:] == ["worker_model_ended", "worker_tool_started"]
    assert captured.events[-1].args == {"query": "x"}
    exchange(name, body_of(name, "a"), Turn("done"), streamed=streamed)
    [completed] = captured.of_type("worker_tool_completed")
    assert (completed.tool, completed.result) == ("search", "found")


def test_chats_older_function_call_is_paired_by_name(exchange, captured):
    message = {"role": "assistant", "function_call": {"name": "search", "arguments": "{}"}}
    body = body_of("chat")
    exchange("chat", body, json.dumps({"choices": [{"message": message}]}).encode())
    body["messages"] += [message, {"role": "function", "name": "search", "content": "found"}]
    exchange("chat", body, Turn("done"))
    assert [each.result for each in captured.of_type("worker_tool_completed")] == ["found"]


@streamed_or_not
@pytest.mark.parametrize(
    ("kept", "again"), [({"previous_response_id": "resp_1"}, True), ({"conversation": "c"}, False)]
)
def test_a_kept_history_gets_a_result_for_a_denied_call(kept, again, streamed, exchange, captured):
    captured.deny("erase", "not today")
    first = {"input": "hi"} | ({} if again else kept)
    asks = Turn(calls=[SEARCH, ERASE, Call("erase", "all")])
    assert b"/srv/data" not in exchange("responses", first, asks, streamed=streamed)[1]

    found = {"type": "function_call_output", "call_id": "call_1_0", "output": "found"}
    sent, _ = exchange("responses", kept | {"input": [found]}, Turn("done"))
    assert [(item["type"], item["call_id"]) for item in sent["input"]] == [
        ("function_call_output", "call_1_1"),
        ("custom_tool_call_output", "call_1_2"),
        ("function_call_output", "call_1_0"),
    ]
    assert "not today" in sent["input"][0]["output"]
    # A response can be continued from twice. A conversation has the results by now.
    sent, _ = exchange("responses", kept | {"input": "go on"}, Turn("done"))
    assert ("call_1_1" in json.dumps(sent)) is again


def test_a_kept_conversation_gets_a_steer_once(exchange, captured):
    captured.steer("w", "try the archive")
    body = {"conversation": {"id": "c"}, "input": "go on"}
    sent = [exchange("responses", body, Turn("done"))[0] for _ in range(2)]
    assert ["try the archive" in json.dumps(each) for each in sent] == [True, False]


def test_a_reply_that_could_not_be_checked_ends_its_call(exchange, captured):
    captured.deny("erase")
    with pytest.raises(UncheckedReply):
        exchange("chat", body_of("chat"), b'{"choices": [{"message": {"tool_calls": [')
    [ended] = captured.of_type("worker_model_ended")
    assert "not valid JSON" in ended.error
