"""Requests and replies in each format, with no server."""

import json

import pytest

from roundabout._providers import routes
from roundabout._providers.reader import ReplyReader
from roundabout._worker.calls import usage_message
from tests.support.provider import Call, Turn, Usage, replies
from tests.support.provider.prompts import read_prompt

PATHS = {
    "chat": "/v1/chat/completions",
    "responses": "/v1/responses",
    "anthropic": "/v1/messages",
    "gemini": "/v1beta/models/m:generateContent",
}
each_format = pytest.mark.parametrize("name", PATHS)
streamed_or_not = pytest.mark.parametrize("streamed", [True, False], ids=["streamed", "whole"])

USAGE = Usage(input=500, output=70, cache_read=300, cache_write=200, cache_write_1h=150, thinking=9)
SEARCH, ERASE = Call("search", {"query": "naïve 🙂"}), Call("erase", {"path": "/srv/data"})
TURN = Turn("Let me look.\n\nOne moment…", [SEARCH, ERASE], "The user wants it.", USAGE)
OPENING = "word" * 100


def body_of(name, *results):
    """A history with a call and its result for each of these ids."""
    history = [{"role": "user", "content": OPENING}]
    if name == "gemini":
        history = [{"role": "user", "parts": [{"text": OPENING}]}]
    for call_id in results:
        history += _ROUNDS[name](call_id)
    field = {"responses": "input", "gemini": "contents"}.get(name, "messages")
    return {"model": "m", field: history}


_THOUGHT = {"type": "thinking", "thinking": "hm", "signature": "c2ln"}
_ROUNDS = {
    "chat": lambda call_id: [
        {"role": "assistant", "tool_calls": [{"id": call_id, "function": {"name": "search"}}]},
        {"role": "tool", "tool_call_id": call_id, "content": "found"},
    ],
    "responses": lambda call_id: [
        {"type": "reasoning", "encrypted_content": "c2ln"},
        {"type": "function_call", "call_id": call_id, "name": "search"},
        {"type": "function_call_output", "call_id": call_id, "output": "found"},
    ],
    "anthropic": lambda call_id: [
        {"role": "assistant", "content": [dict(_THOUGHT), {"type": "tool_use", "id": call_id}]},
        {
            "role": "user",
            "content": [{"type": "tool_result", "tool_use_id": call_id, "content": "found"}],
        },
    ],
    "gemini": lambda call_id: [
        {"role": "model", "parts": [{"functionCall": {"name": "search"}, "thoughtSignature": "c"}]},
        {
            "role": "user",
            "parts": [{"functionResponse": {"name": "search", "response": {"output": "found"}}}],
        },
    ],
}


def request_of(name, body=None, *, streamed=False):
    body = (body or body_of(name)) | {"stream": streamed}
    source = json.dumps(body).encode()
    return routes.read_request(routes.format_of(PATHS[name]), PATHS[name], source)


def render(name, turn=TURN):
    """The whole body and the events, as objects."""
    body = {"model": "m", "stream_options": {"include_usage": True}}
    return replies.render(read_prompt(PATHS[name], body), turn)


def chunks_of(name, turn=TURN, *, streamed):
    body, events = render(name, turn)
    return replies.frame(name, events) if streamed else [json.dumps(body).encode()]


def new_reader(name, *, streamed, hold=False):
    request = request_of(name, streamed=streamed)
    request.format.ask_for_usage(request)
    return ReplyReader(request, events=streamed, hold_calls=hold)


def read(name, chunks, *, streamed, hold=False):
    """Returns the reader, and the bytes that it passed without being released."""
    reader = new_reader(name, streamed=streamed, hold=hold)
    return reader, b"".join(map(reader.feed, chunks)) + reader.finish()


def read_events(name, events, *, hold=False):
    return read(name, replies.frame(name, events), streamed=True, hold=hold)[0]


def classes(reader):
    used = usage_message(reader.usage())
    cached = used.cache_read_tokens, used.cache_write_tokens, used.cache_write_1h_tokens
    return used.input_tokens, used.output_tokens, *cached


def calls_in(reader):
    return [Call(call.name, call.arguments) for call in reader.reply.calls.values()]
