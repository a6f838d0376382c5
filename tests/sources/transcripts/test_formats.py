import base64
import io
import itertools
import json

import pytest

from roundabout_sidecar.core.policy import Policy
from roundabout_sidecar.engine.replay import Replayer
from roundabout_sidecar.sources.transcripts.files import read_recordings
from roundabout_sidecar.sources.values import named_file

TRACE = "ab" * 16


def read(*documents):
    content = "\n".join(map(json.dumps, documents)).encode()
    return [found for _, found in read_recordings(io.BufferedReader(io.BytesIO(content)))]


def run(*documents):
    (recording,) = read(*documents)
    outcome = Replayer(Policy(), {}).replay(recording.events)
    assert (outcome.rejections, outcome.calls) == ([], recording.calls)
    return recording


def details(recording, name):
    return [getattr(e.progress, name) for e in recording.events if e.progress.HasField(name)]


def tokens(recording):
    usages = [ended.usage for ended in details(recording, "model_ended")]
    return [(u.input_tokens, u.cache_read_tokens, u.output_tokens) for u in usages]


def parents(recording):
    starts = [event for event in recording.events if event.progress.HasField("started")]
    return {event.worker_id: event.progress.started.parent_id for event in starts}


CHAT = [
    {"role": "user", "content": [{"type": "text", "text": "Read it"}]},
    {
        "role": "assistant",
        "tool_calls": [{"id": "a", "function": {"name": "read", "arguments": '{"path": "a.py"}'}}],
        "usage": {
            "prompt_tokens": 10,
            "completion_tokens": 2,
            "prompt_tokens_details": {"cached_tokens": 7},
        },
    },
    {"role": "tool", "tool_call_id": "a", "content": "pass"},
    {"role": "assistant", "function_call": {"name": "run", "arguments": "{cut"}},
    {"role": "function", "name": "run", "content": "ok"},
]


@pytest.mark.parametrize("documents", [[{"messages": CHAT}], [{"traj": CHAT}], [CHAT], CHAT])
def test_openai_messages_are_read_wherever_they_are_kept(documents):
    recording = run(*documents)
    starts = [(s.tool, s.args_json, s.path) for s in details(recording, "tool_started")]
    assert starts == [("read", '{"path":"a.py"}', "a.py"), ("run", '"{cut"', "")]
    assert [end.tool for end in details(recording, "tool_completed")] == ["read", "run"]
    assert tokens(recording) == [(3, 7, 2)]
    assert details(recording, "started")[0].task == "Read it"


def test_each_list_of_messages_is_a_run():
    assert [each.calls for each in read(CHAT, CHAT[:3])] == [2, 1]
    assert [each.calls for each in read([CHAT, CHAT[:3]])] == [2, 1]


def test_trials_of_one_task_stay_apart():
    found = read(*({"task_id": 7.0, "trial": n, "traj": CHAT} for n in (0, 1.0)))
    assert [(each.source_id, each.events[0].run_id) for each in found] == [("7", "7"), ("7", "7.1")]


def line(role, block, parent=None, session="s", **message):
    message |= {"role": role, "content": [block]}
    return {"type": role, "message": message, "parent_tool_use_id": parent, "session_id": session}


def use(call_id, name, **arguments):
    return {"type": "tool_use", "id": call_id, "name": name, "input": arguments}


def answer(call_id):
    return {"type": "tool_result", "tool_use_id": call_id, "content": "ok"}


STREAM = [
    {"type": "system", "subtype": "init", "session_id": "s"},
    line("assistant", use("a", "Lost"), id="m1", usage={"input_tokens": 9, "output_tokens": 1}),
    line("assistant", use("b", "Lost"), id="m1", usage={"input_tokens": 9, "output_tokens": 4}),
    line("assistant", use("a", "Task", prompt="Look"), id="m2", usage={"input_tokens": 5}),
    line("assistant", use("c", "Read"), parent="a", id="m3", usage={"output_tokens": 2}),
    line("user", answer("c"), parent="a"),
    line("user", answer("a")),
    {"type": "result", "subtype": "success", "total_cost_usd": 0.100001, "session_id": "s"},
]


def test_a_stream_is_one_run_with_its_sub_agents_and_its_cost():
    recording = run(*STREAM)
    assert (recording.source_id, recording.calls) == ("s", 4)
    assert tokens(recording) == [(9, 0, 4), (5, 0, 0), (0, 0, 2)]
    assert sum(e.usage.cost_micro_usd for e in details(recording, "model_ended")) == 100_001
    assert [end.tool for end in details(recording, "tool_completed")] == ["Read", "Task"]
    assert list(parents(recording).values()) == ["", "main"]
    assert details(recording, "started")[1].task == "Look"
    assert run(STREAM) == recording


def test_a_stream_ends_as_its_result_line_says():
    stopped = STREAM[-1] | {"subtype": "error_max_turns"}
    assert run(*STREAM[:-1], stopped).events[-1].failed.error_type == "error_max_turns"
    assert run(*STREAM[:-1]).events[-1].result.partial
    assert not run(*STREAM).events[-1].result.partial


def test_sessions_may_be_interleaved():
    found = read(*STREAM[:3], line("assistant", use("a", "Read"), session="t"), *STREAM[3:])
    assert [(each.source_id, each.calls) for each in found] == [("s", 4), ("t", 1)]


def test_a_trajectory_keeps_its_times_and_metrics():
    step = {
        "source": "agent",
        "timestamp": "1970-01-01T01:00:02+01:00",
        "tool_calls": [{"tool_call_id": "a", "function_name": "ls", "arguments": {}}],
        "observation": {"results": [{"content": "a.py"}, {"content": "the screen"}]},
        "metrics": {"prompt_tokens": 10, "cached_tokens": 4, "cost_usd": 0.5},
    }
    steps = [{"source": "user", "message": "List"}, step]
    recording = run({"schema_version": "ATIF-v1.2", "session_id": "t", "steps": steps})
    assert (recording.source_id, recording.calls, tokens(recording)) == ("t", 1, [(6, 4, 0)])
    assert {event.time_us for event in recording.events} == {2_000_000}
    assert [end.result_json for end in details(recording, "tool_completed")] == ['"a.py"']


def span(number, parent, start, end, attributes, **more):
    return {
        "traceId": TRACE.upper(),
        "spanId": f"{number:016X}",
        "parentSpanId": f"{parent:016x}" if parent else "",
        "startTimeUnixNano": str(start * 1000),
        "endTimeUnixNano": end * 1000,
        "attributes": [
            {"key": key, "value": {"intValue" if isinstance(v, int) else "stringValue": str(v)}}
            for key, v in attributes.items()
        ],
        **more,
    }


def export(*spans):
    return {"resourceSpans": [{"scopeSpans": [{"spans": spans}]}]}


OPERATION, KIND = "gen_ai.operation.name", "openinference.span.kind"
USAGE = {"gen_ai.usage.input_tokens": 10, "gen_ai.usage.cache_read.input_tokens": 4}
SPANS = [
    span(1, 0, 1, 9, {OPERATION: "invoke_agent", **USAGE}),
    span(2, 1, 2, 3, {OPERATION: "chat", **USAGE}),
    span(3, 2, 2, 3, {"gen_ai.request.model": "m", **USAGE}),
    span(4, 1, 4, 5, {}),
    span(5, 4, 4, 8, {KIND: "AGENT"}),
    span(6, 5, 4, 5, {KIND: "LLM", "llm.token_count.prompt": 3, "llm.token_count.completion": 1}),
    span(7, 5, 5, 12, {KIND: "TOOL", "input.value": '{"file_path":"a"}'}, status={"code": 2}),
]


def test_agent_spans_become_a_tree_and_tokens_count_once():
    recording = run(export(*SPANS))
    top, child = f"{1:016x}", f"{5:016x}"
    assert (recording.source_id, parents(recording)) == (TRACE, {top: "", child: top})
    assert tokens(recording) == [(6, 4, 0), (3, 0, 1)]
    assert [start.path for start in details(recording, "tool_started")] == ["a"]
    assert [end.duration_us for end in details(recording, "tool_failed")] == [7]
    assert [(e.worker_id, e.time_us) for e in recording.events[-2:]] == [(child, 12), (top, 12)]


def test_spans_may_come_in_any_order_and_twice():
    expected = run(export(*SPANS))
    for order in itertools.islice(itertools.permutations(SPANS), 0, None, 251):
        assert read(*map(export, order), export(order[0])) == [expected]


def test_calls_under_no_agent_go_to_main_even_in_a_ring_of_parents():
    spans = [span(n, 3 - n, 1, 1, {OPERATION: "execute_tool"}) for n in (1, 2)]
    spans[0]["traceId"] = base64.b64encode(bytes.fromhex(TRACE)).decode()
    recording = run({"batches": [{"instrumentationLibrarySpans": [{"spans": spans}]}]})
    assert (recording.calls, parents(recording)) == (2, {"main": ""})


@pytest.mark.parametrize(
    ("document", "cause"),
    [
        ({"name": "x"}, "not a known format"),
        ([], "holds no runs"),
        ({"hook_event_name": "Stop"}, "hook's payload"),
        (export(SPANS[0] | {"spanId": "nope!"}), "spanId 'nope!'"),
        ({"steps": [{"source": "user", "timestamp": "noon"}]}, "'noon' is not in ISO 8601"),
        (STREAM[1] | {"message": 7}, "$.message"),
    ],
)
def test_other_documents_are_refused_with_the_cause(document, cause):
    (problem,) = read(document)
    assert cause in problem.cause


@pytest.mark.parametrize("path", ["src", "/home/me/.git", "https://a.example/b.html", "a\nb.py", 7])
def test_a_path_that_may_be_no_file_is_left_out(path):
    assert named_file({"path": path}) == ""
