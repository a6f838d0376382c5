"""A denied call never reaches the agent, and what does reach it is a reply that its SDK accepts."""

import json

import anthropic
import openai
import pytest
from google import genai

from roundabout._providers.reader import UncheckedReply
from tests.sdk.providers.wire import (
    ERASE,
    SEARCH,
    TURN,
    calls_in,
    chunks_of,
    each_format,
    read,
    read_events,
    render,
    streamed_or_not,
)
from tests.support.provider import Call, Provider, Turn, replies, turns

NOTICE = "[denied]"
ASKED = [{"role": "user", "content": "hi"}]


@pytest.fixture(scope="module")
def sdks():
    with (
        Provider() as provider,
        openai.OpenAI(base_url=provider.url, api_key="made-up") as for_openai,
        anthropic.Anthropic(base_url=provider.url, api_key="made-up") as for_anthropic,
        genai.Client(api_key="made-up", http_options={"base_url": provider.url}) as for_gemini,
    ):
        yield Sdks(provider, for_openai, for_anthropic, for_gemini)


class Sdks:
    """Each format's method returns the text and the calls that its real SDK makes of a reply."""

    def __init__(self, provider, *clients):
        self._provider = provider
        self._openai, self._anthropic, self._gemini = clients

    def read(self, name, reply, *, streamed):
        headers = {"content-type": "text/event-stream"} if streamed else {}
        self._provider.reset(turns(Turn(raw=reply, headers=headers)))
        return getattr(self, name)(streamed)

    def chat(self, streamed):
        api = self._openai.chat.completions
        [choice] = ask(api, streamed, "get_final_completion", messages=ASKED).choices
        calls = [each.function for each in choice.message.tool_calls or ()]
        calls += filter(None, [choice.message.function_call])
        assert (choice.finish_reason == "stop") is not bool(calls)
        return choice.message.content, [Call(c.name, json.loads(c.arguments)) for c in calls]

    def responses(self, streamed):
        response = ask(self._openai.responses, streamed, "get_final_response", input="hi")
        calls = [each for each in response.output if each.type == "function_call"]
        return response.output_text, [Call(c.name, json.loads(c.arguments)) for c in calls]

    def anthropic(self, streamed):
        api = self._anthropic.messages
        message = ask(api, streamed, "get_final_message", messages=ASKED, max_tokens=9)
        calls = [Call(each.name, each.input) for each in message.content if each.type == "tool_use"]
        assert message.stop_reason == ("tool_use" if calls else "end_turn")
        assert message.content[0].signature
        return "".join(each.text for each in message.content if each.type == "text"), calls

    def gemini(self, streamed):
        api, asked = self._gemini.models, {"model": "m", "contents": "hi"}
        ask = api.generate_content_stream if streamed else lambda **a: [api.generate_content(**a)]
        parts = [part for chunk in ask(**asked) for part in chunk.parts if not part.thought]
        calling = [part for part in parts if part.function_call]
        assert all(part.thought_signature for part in calling[:1])
        calls = [Call(part.function_call.name, part.function_call.args) for part in calling]
        return "".join(part.text or "" for part in parts), calls


def ask(api, streamed, final, **asked):
    if not streamed:
        return api.create(model="m", **asked)
    with api.stream(model="m", **asked) as stream:
        return getattr(stream, final)()


def deny(name, chunks, tools, *, streamed):
    reader, passed = read(name, chunks, streamed=streamed, hold=True)
    denied = [index for index, call in reader.reply.calls.items() if call.name in tools]
    return passed + reader.release(denied, NOTICE)


@each_format
@streamed_or_not
@pytest.mark.parametrize("denied", [["search"], ["erase"], ["search", "erase"]], ids="+".join)
def test_the_sdk_gets_the_notice_and_the_allowed_calls(name, streamed, denied, sdks):
    reply = deny(name, chunks_of(name, streamed=streamed), denied, streamed=streamed)
    assert not any(tool.encode() in reply for tool in denied)
    text, calls = sdks.read(name, reply, streamed=streamed)
    assert calls == [call for call in (SEARCH, ERASE) if call.name not in denied]
    assert text.startswith(TURN.text + NOTICE)


@streamed_or_not
@pytest.mark.parametrize("denied", [[], ["erase"]])
def test_chats_older_function_call(streamed, denied, sdks):
    body, events = render("chat", Turn(calls=[ERASE]))
    for choice in (each for holder in (body, *events) for each in holder["choices"]):
        message = choice.get("message") or choice["delta"]
        for call in message.pop("tool_calls", ()):
            message["function_call"] = call["function"]
        choice["finish_reason"] = choice["finish_reason"] and "function_call"
    chunks = replies.frame("chat", events) if streamed else [json.dumps(body).encode()]
    reply = deny("chat", chunks, denied, streamed=streamed)
    expected = (NOTICE, []) if denied else (None, [ERASE])
    assert sdks.read("chat", reply, streamed=streamed) == expected


def test_responses_events_are_numbered_without_a_gap():
    reply = deny("responses", chunks_of("responses", streamed=True), ["search"], streamed=True)
    events = [json.loads(line[5:]) for line in reply.splitlines() if line.startswith(b"data:")]
    assert [event["sequence_number"] for event in events] == list(range(len(events)))


def test_a_call_in_anthropics_first_event_is_denied():
    body, events = render("anthropic", Turn(calls=[ERASE]))
    chunks = replies.frame("anthropic", [events[0] | {"message": body}, events[-1]])
    assert b"erase" not in deny("anthropic", chunks, ["erase"], streamed=True)


@each_format
@streamed_or_not
def test_a_call_that_cannot_be_read_passes_only_if_no_tool_is_guarded(name, streamed):
    chunks = chunks_of(name, Turn(calls=[ERASE]), streamed=streamed)
    broken = [chunk.replace(b'"erase"', b'"erase\xff"') for chunk in chunks]
    with pytest.raises(UncheckedReply, match="not valid JSON"):
        read(name, broken, streamed=streamed, hold=True)
    assert b"erase\xff" in read(name, broken, streamed=streamed)[1]


@each_format
def test_a_reply_of_the_wrong_content_type_cannot_hide_a_call(name):
    for streamed in (True, False):
        with pytest.raises(UncheckedReply):
            read(name, chunks_of(name, streamed=streamed), streamed=not streamed, hold=True)


@each_format
def test_unreadable_events_that_are_no_calls_pass_while_calls_are_held(name):
    chunks = [b"data: keep-alive\n\n", *chunks_of(name, streamed=True)]
    reader, passed = read(name, chunks, streamed=True, hold=True)
    assert (passed.startswith(chunks[0]), calls_in(reader)) == (True, [SEARCH, ERASE])


@pytest.mark.parametrize(("name", "field"), [("anthropic", "index"), ("responses", "output_index")])
def test_one_call_cannot_hide_behind_another(name, field):
    with pytest.raises(UncheckedReply, match="two tool calls"):
        read_events(name, [event | {field: 0} for event in render(name)[1]], hold=True)
