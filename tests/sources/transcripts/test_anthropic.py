import json

import pytest

from roundabout_sidecar.sources.recording import FormatError
from roundabout_sidecar.sources.transcripts.chat import convert


def assistant(*blocks, **more):
    return {"role": "assistant", "content": list(blocks), **more}


def user(*blocks):
    return {"role": "user", "content": list(blocks)}


def call(call_id, name="ls", **arguments):
    return {"type": "tool_use", "id": call_id, "name": name, "input": arguments}


def result(call_id, content="", **more):
    return {"type": "tool_result", "tool_use_id": call_id, "content": content, **more}


def details(document, name):
    events = convert(document).events
    return [getattr(e.progress, name) for e in events if e.progress.HasField(name)]


def test_a_conversation_becomes_one_worker_from_task_to_result():
    messages = [
        {"role": "user", "content": "Count the files"},
        assistant({"type": "text", "text": "Looking"}, call("a", n=10**30)),
        user(result("a", "3")),
        {"role": "assistant", "content": "Three"},
    ]
    recording = convert({"id": "r1", "messages": messages})
    started, note, opened, closed, _, ended = recording.events

    assert (started.progress.started.task, note.progress.note.text) == (
        "Count the files",
        "Looking",
    )
    assert json.loads(opened.progress.tool_started.args_json) == {"n": 10**30}
    assert (closed.progress.tool_completed.result_json, ended.result.value_json) == (
        '"3"',
        '"Three"',
    )
    assert [event.seq for event in recording.events] == [1, 2, 3, 4, 5, 6]
    assert {(event.run_id, event.worker_id) for event in recording.events} == {("r1", "main")}
    assert not started.progress.started.labels


def test_identity_follows_the_content():
    def identity(document):
        event = convert(document).events[0]
        return event.run_id, event.attempt

    one, other = [assistant(call("a", x=1, y=2))], [assistant(call("a", x=2))]
    assert identity(one) == identity([assistant(call("a", y=2, x=1))])
    assert not set(identity(one)) & set(identity(other))
    assert identity({"id": "r", "messages": one}) != identity({"id": "r", "messages": other})


def test_parallel_calls_pair_by_id_and_may_lack_a_result():
    messages = [
        assistant(call("a", "first"), call("b", "second"), call("c", "unanswered")),
        user(result("b"), result("a"), result("stray")),
    ]
    assert convert(messages).calls == 3
    ends = [(end.call_id, end.tool) for end in details(messages, "tool_completed")]
    assert ends == [("b", "second"), ("a", "first"), ("stray", "unknown")]


@pytest.mark.parametrize("call_id", ["", "same", "x" * 500])
def test_repeated_or_missing_call_ids_pair_in_order(call_id):
    messages = [assistant(call(call_id), call(call_id)), user(result(call_id), result(call_id))]
    ids = [start.call_id for start in details(messages, "tool_started")]
    assert len(set(ids)) == 2 and all(0 < len(each) <= 256 for each in ids)
    assert [end.call_id for end in details(messages, "tool_completed")] == ids


def test_the_error_flag_is_kept_in_all_three_states():
    results = result("a", "no", is_error=True), result("b", is_error=False), result("c")
    messages = [assistant(call("a"), call("b"), call("c")), user(*results)]
    (failed,) = details(messages, "tool_failed")
    denied, silent = details(messages, "tool_completed")
    assert (failed.result_json, failed.message) == ('"no"', "no")
    assert denied.HasField("is_error") and not denied.is_error
    assert not silent.HasField("is_error")


def test_result_blocks_become_text_unless_that_would_lose_something():
    text, image = {"type": "text", "text": "a"}, {"type": "image", "source": {}}
    ends = details([user(result("1", [text, text]), result("2", [text, image]))], "tool_completed")
    assert [json.loads(end.result_json) for end in ends] == ["a\na", [text, image]]


def test_usage_is_counted_once():
    usage = {"input_tokens": 5, "cache_read_input_tokens": 70, "cache_creation_input_tokens": None}
    for messages in ([assistant(usage=usage)], [assistant()]):
        (ended,) = details({"messages": messages, "usage": usage, "model": "m"}, "model_ended")
        counted = ended.usage
        assert (counted.model, counted.input_tokens, counted.cache_read_tokens) == ("m", 5, 70)


def test_half_a_character_is_replaced():
    half = "a\ud83d"
    messages = [{"role": "user", "content": half}, assistant(call(half, half, x=half))]
    (start,) = details({"id": half, "messages": messages}, "tool_started")
    assert (start.tool, start.args_json) == ("a\ufffd", '{"x":"a\ufffd"}')


@pytest.mark.parametrize(
    ("document", "cause"),
    [
        ({"messages": 7}, "Expected `array`"),
        ({"id": "r"}, "messages"),
        ([assistant(call("a", name=7))], r"messages\[0\].content\[0\].name"),
        ([assistant(call("a"), tool_calls=[{}])], "OpenAI"),
    ],
)
def test_other_documents_are_refused_with_the_cause(document, cause):
    with pytest.raises(FormatError, match=cause):
        convert(document)
