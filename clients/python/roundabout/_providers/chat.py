"""OpenAI's Chat Completions, which most compatible servers speak too."""

from collections.abc import Collection, Iterator, Reversible
from typing import NamedTuple

from roundabout._providers.base import Reply, Request, ToolCall, ToolResult
from roundabout._providers.openai import OpenAIFormat, read_head
from roundabout._providers.values import Json, as_count, as_object, as_objects, as_text, text_of

# The index of a call in the older `function_call` field. It has no id, so its name serves.
_LEGACY = -1


class _Key(NamedTuple):
    """Some servers give every call the same index, or none. A new id is then a new call."""

    choice: int
    position: int
    id: str


class ChatCompletions(OpenAIFormat):
    name = "chat"

    def request(self, path: str, body: Json) -> Request:
        return Request(self, body, as_text(body.get("model")), body.get("stream") is True)

    def ask_for_usage(self, request: Request) -> None:
        options = as_object(request.body.get("stream_options"))
        if request.streamed and not options.get("include_usage"):
            request.set_field("stream_options", options | {"include_usage": True})
            request.hides_usage = True

    def read_history(self, request: Request) -> list[Json]:
        return as_objects(request.body.get("messages"))

    def user_text(self, item: Json) -> str:
        return text_of(item.get("content")) if item.get("role") == "user" else ""

    def results_in(self, item: Json) -> list[ToolResult]:
        if item.get("role") not in ("tool", "function"):
            return []
        call_id = as_text(item.get("tool_call_id" if item["role"] == "tool" else "name"))
        return [ToolResult(call_id, text_of(item.get("content")))]

    def is_from_model(self, item: Json) -> bool:
        return item.get("role") == "assistant"

    def add_message(self, request: Request, after: int, text: str) -> None:
        messages = request.body["messages"] = request.history
        messages.insert(after + 1, {"role": "user", "content": text})

    def read_event(self, reply: Reply, event: Json) -> None:
        _read(reply, event, "delta")

    def read_body(self, reply: Reply, body: Json) -> None:
        _read(reply, body, "message")

    def is_usage_chunk(self, event: Json) -> bool:
        return not event.get("choices") and bool(event.get("usage"))

    def deny_in_events(
        self, reply: Reply, events: list[Json], denied: Collection[object], notice: str
    ) -> list[Json]:
        _deny(reply, events, "delta", denied, notice)
        return events

    def deny_in_body(
        self, reply: Reply, body: Json, denied: Collection[object], notice: str
    ) -> None:
        _deny(reply, [body], "message", denied, notice)


def _read(reply: Reply, holder: Json, part: str) -> None:
    choices = as_objects(holder.get("choices"))
    for choice in choices:
        message = as_object(choice.get(part))
        reply.stopped = reply.stopped or bool(choice.get("finish_reason")) or part == "message"
        reply.add_text(as_text(message.get("content")))
        reply.chars += len(as_text(message.get("reasoning_content") or message.get("reasoning")))
        if "tool_calls" in message or "function_call" in message:
            for key, fragment in _fragments(choice, part, reply.calls):
                _read_fragment(reply, key, fragment)
    # Some servers put a running count in every chunk.
    is_last = reply.stopped or not choices
    read_head(reply, holder, "prompt_tokens", "completion_tokens", is_last=is_last)


def _read_fragment(reply: Reply, key: _Key, fragment: Json) -> None:
    call = reply.calls.setdefault(key, ToolCall("", ""))
    function = as_object(fragment.get("function") or fragment.get("custom"))
    # A name may come in pieces, or whole in every fragment.
    if (name := as_text(function.get("name"))) != call.name:
        call.name += name
    call.id = call.name if key.position == _LEGACY else call.id or as_text(fragment.get("id"))
    reply.add_arguments(key, as_text(function.get("arguments") or function.get("input")))


def _fragments(choice: Json, part: str, known: Reversible[object]) -> Iterator[tuple[_Key, Json]]:
    """Each call, or piece of one, with its key. The caller adds each key to `known`."""
    number, message = as_count(choice.get("index")), as_object(choice.get(part))
    if function := as_object(message.get("function_call")):
        yield _Key(number, _LEGACY, ""), {"function": function}
    for at, fragment in enumerate(as_objects(message.get("tool_calls"))):
        position = at if part == "message" else as_count(fragment.get("index"))
        key = _Key(number, position, as_text(fragment.get("id")))
        earlier = (each for each in reversed(known) if isinstance(each, _Key))
        last = next((each for each in earlier if each[:2] == key[:2]), key)
        yield (key if key.id and last.id else last), fragment


def _deny(
    reply: Reply, holders: list[Json], part: str, denied: Collection[object], notice: str
) -> None:
    # By choice, the calls that stay. Clients join fragments by index, so these count from 0.
    allowed: dict[int, list[_Key]] = {}
    for key in reply.calls:
        if isinstance(key, _Key) and key not in denied:
            allowed.setdefault(key.choice, []).append(key)
    seen: dict[object, None] = {}
    told: set[int] = set()
    for choice in (each for holder in holders for each in as_objects(holder.get("choices"))):
        number, message, kept = as_count(choice.get("index")), as_object(choice.get(part)), []
        for key, fragment in _fragments(choice, part, seen):
            seen[key] = None
            if key in denied and number not in told:
                told.add(number)
                message["content"] = as_text(message.get("content")) + notice
            if key.position == _LEGACY:
                if key in denied:
                    del message["function_call"]
            elif key in allowed.get(number, ()):
                index = {"index": allowed[number].index(key)} if part == "delta" else {}
                kept.append(fragment | index)
        message.pop("tool_calls", None)
        message |= {"tool_calls": kept} if kept else {}
        if choice.get("finish_reason") in ("tool_calls", "function_call") and number not in allowed:
            choice["finish_reason"] = "stop"
