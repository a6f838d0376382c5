"""What is read of a reply, and which of its bytes are passed on."""

import contextlib
import copy
import itertools
import json
from dataclasses import replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from roundabout._providers import steering
from roundabout._providers.reader import UncheckedReply
from tests.sdk.providers.wire import (
    ERASE,
    SEARCH,
    TURN,
    body_of,
    calls_in,
    chunks_of,
    classes,
    each_format,
    new_reader,
    read,
    read_events,
    render,
    request_of,
    streamed_or_not,
)
from tests.support.provider import Call, Turn, replies

EXACT = {
    "chat": (500, 70, 300, 200, 150),
    "responses": (500, 70, 300, 200, 0),
    "anthropic": (500, 70, 300, 200, 150),
    "gemini": (700, 70, 300, 0, 0),
}


@each_format
@streamed_or_not
def test_usage_text_and_calls_are_exact(name, streamed):
    reader, _ = read(name, chunks_of(name, streamed=streamed), streamed=streamed)
    assert classes(reader) == EXACT[name]
    assert not reader.usage().keys() & {"estimated", "service_tier"}
    assert ("".join(reader.reply.text), calls_in(reader)) == (TURN.text, [SEARCH, ERASE])


def test_geminis_array_of_chunks_is_read():
    reader, _ = read("gemini", [json.dumps(render("gemini")[1]).encode()], streamed=False)
    assert (classes(reader), calls_in(reader)) == (EXACT["gemini"], [SEARCH, ERASE])


@each_format
@settings(max_examples=25)
@given(data=st.data(), hold=st.booleans(), newline=st.sampled_from([b"\n", b"\r\n"]))
def test_any_split_reads_the_same_and_passes_the_same_bytes(name, data, hold, newline):
    events = [b": comment\n\n", *chunks_of(name, streamed=True)]
    events = [each.replace(b"\r\n", b"\n").replace(b"\n", newline) for each in events]
    stream = b"".join(events)
    cuts = data.draw(st.lists(st.integers(0, len(stream)), max_size=30))
    step = data.draw(st.sampled_from([len(stream), 64, 7, 3]))
    edges = sorted([*cuts, *range(0, len(stream), step), len(stream)])
    pieces = [stream[start:end] for start, end in itertools.pairwise(edges)]

    whole, whole_passed = read(name, [stream], streamed=True, hold=hold)
    split, passed = read(name, pieces, streamed=True, hold=hold)
    assert (split.reply, passed) == (whole.reply, whole_passed)
    assert classes(split) == EXACT[name]
    assert (b"erase" in passed) is not hold
    # But for the usage chunk that the client did not ask for.
    assert passed + split.release() == b"".join(e for e in events if b'"choices":[]' not in e)


def anthropic_stream(start, end):
    return read_events(
        "anthropic",
        [
            {"type": "message_start", "message": {"usage": start}},
            {"type": "message_delta", "usage": {"output_tokens": 5}},
            {"type": "message_delta", "delta": {"stop_reason": "end_turn"}, "usage": end},
        ],
    )


def test_anthropics_counts_replace_those_before_them():
    start = {"input_tokens": 10, "cache_read_input_tokens": 3, "output_tokens": 1}
    end = {"input_tokens": 40, "cache_read_input_tokens": None, "output_tokens": 9}
    assert classes(anthropic_stream(start, end)) == (40, 9, 3, 0, 0)


def test_anthropics_iterations_are_summed():
    message = {"type": "message", "input_tokens": 20, "output_tokens": 9}
    compaction = {"type": "compaction", "input_tokens": 1000, "output_tokens": 300}
    end = message | {"iterations": [compaction, message]}
    assert classes(anthropic_stream({"input_tokens": 20}, end)) == (1020, 309, 0, 0, 0)


@pytest.mark.parametrize(
    ("name", "body", "expected"),
    [
        ("chat", {"usage": {"prompt_tokens": 9, "completion_tokens": 2, "total_tokens": 40}}, 31),
        (
            "gemini",
            {
                "candidates": [{"finishReason": "STOP"}],
                "usageMetadata": {
                    "promptTokenCount": 4,
                    "toolUsePromptTokenCount": 5,
                    "thoughtsTokenCount": 31,
                },
            },
            31,
        ),
    ],
)
def test_tokens_that_are_counted_apart_are_added(name, body, expected):
    reader, _ = read(name, [json.dumps(body).encode()], streamed=False)
    assert (classes(reader)[:2], "estimated" in reader.usage()) == ((9, expected), False)


@pytest.mark.parametrize(
    ("name", "body", "tier"),
    [
        ("chat", {"service_tier": "flex"}, "flex"),
        ("responses", {"service_tier": "priority"}, "priority"),
        ("anthropic", {"usage": {"service_tier": "batch"}}, "batch"),
        ("anthropic", {"usage": {"service_tier": "standard", "speed": "fast"}}, "fast"),
        ("gemini", {"usageMetadata": {"trafficType": "ON_DEMAND_FLEX"}}, "flex"),
        ("gemini", {"usageMetadata": {"trafficType": "ON_DEMAND"}}, None),
    ],
)
def test_the_tier_is_the_one_that_was_served(name, body, tier):
    reader, _ = read(name, [json.dumps(body).encode()], streamed=False)
    assert reader.usage().get("service_tier") == tier


@each_format
@pytest.mark.parametrize("closed_properly", [False, True])
def test_a_stream_that_is_cut_anywhere_is_an_estimate(name, closed_properly):
    chunks = chunks_of(name, Turn("four" * 50, piece=40), streamed=True)
    # The events from the one with the final usage on.
    last = 2 if name in ("chat", "anthropic") else 1
    for count in range(1, len(chunks) - last + 1):
        reader = new_reader(name, streamed=True)
        reader.feed(b"".join(chunks[:count]))
        if closed_properly:
            reader.finish()
        assert reader.usage()["estimated"]
        assert 50 <= classes(reader)[0] <= 110
    assert classes(reader)[1] == 50


@each_format
@streamed_or_not
def test_a_reply_without_usage_is_an_estimate(name, streamed):
    chunks = chunks_of(name, Turn("four" * 50, usage=None), streamed=streamed)
    reader, _ = read(name, chunks, streamed=streamed)
    assert reader.usage()["estimated"]
    assert classes(reader)[:2] == (102, 50)


def test_a_running_count_is_not_final():
    usage = {"prompt_tokens": 9, "completion_tokens": 1}
    chat = read_events("chat", [{"choices": [{"delta": {"content": "a"}}], "usage": usage}])
    *early, last = render("gemini", Turn("four" * 50))[1]
    del last["usageMetadata"]
    gemini = read_events("gemini", [*early, last])
    assert (chat.usage()["estimated"], gemini.usage()["estimated"]) == (True, True)


@each_format
def test_an_error_is_read_and_is_free_before_any_output(name):
    error = json.dumps(replies.error_body(name, 500, "broken")).encode()
    whole, _ = read(name, [error], streamed=False)
    for reader in (whole, read_events(name, [replies.error_event(name, "broken")])):
        assert (reader.reply.error, reader.usage()) == ("broken", {"model": "m"})


def chat_fragments(*fragments):
    return [{"choices": [{"delta": {"tool_calls": [each]}}]} for each in fragments]


def test_chat_calls_that_share_an_index_are_told_apart_by_id():
    events = chat_fragments(
        {"id": "a", "function": {"name": "sea", "arguments": '{"n"'}},
        {"function": {"name": "rch", "arguments": ":1}"}},
        {"id": "b", "function": {"name": "erase", "arguments": '{"n"'}},
        {"id": "b", "function": {"name": "erase", "arguments": ":2}"}},
    )
    expected = [Call("search", {"n": 1}), Call("erase", {"n": 2})]
    assert calls_in(read_events("chat", events)) == expected


def test_a_custom_calls_text_is_its_input():
    reader = read_events("responses", render("responses", Turn(calls=[Call("exec", "ls()")]))[1])
    assert calls_in(reader) == [Call("exec", {"input": "ls()"})]


@pytest.mark.parametrize("left_out", ["response.output_item.done", "call_1_1"])
def test_a_responses_call_is_read_from_whichever_events_have_it(left_out):
    *events, last = render("responses")[1]
    events = [each for each in events if left_out not in json.dumps(each)]
    assert calls_in(read_events("responses", [*events, last])) == [SEARCH, ERASE]


@pytest.mark.parametrize(
    ("response", "content", "failed"),
    [
        ({"output": "found"}, "found", False),
        ({"result": [1]}, [1], False),
        ({"error": "no such file"}, "no such file", True),
        ({"error": {"message": "no such file"}}, "no such file", True),
        ({"output": "found", "error": None}, {"output": "found", "error": None}, False),
    ],
)
def test_geminis_results_are_unwrapped(response, content, failed):
    part = {"functionResponse": {"id": "invented", "name": "search", "response": response}}
    request = request_of("gemini", {"contents": {"role": "user", "parts": [part]}})
    assert list(request.format.latest_results(request)) == [("search", content, failed)]


@each_format
@streamed_or_not
@settings(max_examples=15)
@given(noise=st.lists(st.binary() | st.sampled_from([b"data: ", b"\n\n", b"{", b"[" * 9000])))
def test_any_bytes_pass_untouched_and_unmeasured(name, streamed, noise):
    reader, passed = read(name, noise, streamed=streamed)
    assert (passed, reader.usage()) == (b"".join(noise), {"model": "m"})


def with_one_value_replaced(document):
    """Every copy of the document that has a value of some other type in one place."""
    places = list(document) if isinstance(document, dict) else range(len(document))
    for place in places:
        inner = document[place]
        others = [None, -1, 1.5, "\ud800", [[]], {"": {}}]
        others += with_one_value_replaced(inner) if isinstance(inner, dict | list) else ()
        for other in others:
            changed = copy.copy(document)
            changed[place] = other
            yield changed


@each_format
def test_no_value_in_a_reply_can_raise(name):
    body, events = render(name, replace(TURN, calls=[ERASE], piece=99))
    frames = [f"data: {json.dumps(each)}\n\n".encode() for each in events]
    cases = [([json.dumps(each).encode()], False) for each in with_one_value_replaced(body)]
    for at, event in enumerate(events):
        for changed in with_one_value_replaced(event):
            frame = f"data: {json.dumps(changed)}\n\n".encode()
            cases.append(([*frames[max(0, at - 2) : at], frame, *frames[at + 1 :][:2]], True))
    for chunks, streamed in cases:
        with contextlib.suppress(UncheckedReply):
            reader, _ = read(name, chunks, streamed=streamed, hold=True)
            assert min(classes(reader)) >= 0
            reader.release(list(reader.reply.calls), "denied")


@each_format
def test_no_value_in_a_request_can_raise(name):
    for body in with_one_value_replaced(body_of(name, "a")):
        request = request_of(name, body, streamed=True)
        request.format.ask_for_usage(request)
        assert len(list(request.format.latest_results(request))) <= 1
        anchor = steering.anchor_at_end(request)
        steering.apply(request, [steering.Steer(anchor, "turn back")])
        assert ("turn back" in json.dumps(request.body)) == bool(anchor)
