"""A model provider that costs little, so that a proxy in front of it is what gets measured.

The first message of a request is a `Script` as JSON. It speaks Chat Completions and Messages.
"""

import asyncio
import contextlib
import functools
import json
import sys
from collections.abc import Iterator
from typing import Any, NamedTuple

from aiohttp import web

INPUT_TOKENS = 100
WORD = "word "


class Script(NamedTuple):
    chunks: int = 1
    words_a_chunk: int = 1
    pause_seconds: float = 0
    # No stream begins until this many are open.
    together: int = 1
    # If not empty, the reply asks for a tool call with this id.
    call_id: str = ""


@functools.cache
def _barrier(parties: int) -> asyncio.Barrier:
    return asyncio.Barrier(parties)


def _chat_usage(script: Script) -> dict[str, int]:
    return {
        "prompt_tokens": INPUT_TOKENS,
        "completion_tokens": script.chunks,
        "total_tokens": INPUT_TOKENS + script.chunks,
    }


def tool_call(call_id: str) -> dict[str, Any]:
    function = {"name": "read", "arguments": json.dumps({"path": f"src/{call_id}.py"})}
    calls = [{"id": call_id, "type": "function", "function": function}]
    return {"role": "assistant", "content": None, "tool_calls": calls}


def _chat_reply(head: dict[str, Any], script: Script) -> dict[str, Any]:
    choice = {"message": {"role": "assistant", "content": WORD}, "finish_reason": "stop"}
    if script.call_id:
        choice = {"message": tool_call(script.call_id), "finish_reason": "tool_calls"}
    choices = [{"index": 0, **choice}]
    return head | {"object": "chat.completion", "choices": choices, "usage": _chat_usage(script)}


def _chat_events(head: dict[str, Any], script: Script) -> Iterator[bytes]:
    def event(**fields: object) -> bytes:
        chunk = head | {"object": "chat.completion.chunk"} | fields
        return f"data: {json.dumps(chunk)}\n\n".encode()

    def delta(finish: str | None, **fields: str) -> bytes:
        return event(choices=[{"index": 0, "delta": fields, "finish_reason": finish}])

    yield delta(None, role="assistant", content="")
    for number in range(script.chunks):
        # Numbered, since LiteLLM takes a run of equal chunks for a model that is looping.
        yield delta(None, content=f"{number} {WORD * script.words_a_chunk}")
    yield delta("stop") + event(choices=[], usage=_chat_usage(script)) + b"data: [DONE]\n\n"


def _messages_events(head: dict[str, Any], script: Script) -> Iterator[bytes]:
    def event(kind: str, **fields: object) -> bytes:
        return f"event: {kind}\ndata: {json.dumps({'type': kind, **fields})}\n\n".encode()

    usage = {"input_tokens": INPUT_TOKENS, "output_tokens": 1}
    message = head | {"type": "message", "role": "assistant", "content": [], "usage": usage}
    block = event("content_block_start", index=0, content_block={"type": "text", "text": ""})
    yield event("message_start", message=message) + block
    for number in range(script.chunks):
        delta = {"type": "text_delta", "text": f"{number} {WORD * script.words_a_chunk}"}
        yield event("content_block_delta", index=0, delta=delta)
    usage = {"output_tokens": script.chunks}
    stop = event("message_delta", delta={"stop_reason": "end_turn"}, usage=usage)
    yield event("content_block_stop", index=0) + stop + event("message_stop")


async def _answer(request: web.Request) -> web.StreamResponse:
    body = await request.json()
    script = Script(*json.loads(body["messages"][0]["content"]))
    head = {"id": "reply-1", "created": 1, "model": body["model"]}
    if not body.get("stream"):
        return web.json_response(_chat_reply(head, script))
    await _barrier(script.together).wait()
    response = web.StreamResponse(headers={"Content-Type": "text/event-stream"})
    await response.prepare(request)
    events = _messages_events if request.path.endswith("/messages") else _chat_events
    # The slow client hangs up.
    with contextlib.suppress(ConnectionError):
        for event in events(head, script):
            await response.write(event)
            await asyncio.sleep(script.pause_seconds)
    return response


if __name__ == "__main__":
    application = web.Application()
    application.router.add_post("/{path:.*}", _answer)
    host, port = sys.argv[1].split(":")
    web.run_app(application, host=host, port=int(port), backlog=1024, print=None)
