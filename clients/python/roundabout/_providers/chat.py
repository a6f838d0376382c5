"""OpenAI's Chat Completions, which most compatible servers speak too."""

from collections.abc import Collection

from roundabout._providers.base import Reply, Request, ToolCall, ToolResult
from roundabout._providers.openai import OpenAIFormat, read_head
from roundabout._providers.values import Json, as_count, as_object, as_objects, as_text, text_of


class ChatCompletions(OpenAIFormat):
    name = "chat"

    def request(self, path: str, body: Json) -> Request:
        return Request(self, body, as_text(body.get("model")), body.get("stream") is True)

    def ask_for_usage(self, request: Request) -> None:
        options = as_object(request.body.get("stream_options"))
        if request.streamed and not options.get("include_usage"):
            request.body["stream_options"] = options | {"include_usage": True}
            request.changed = request.hides_usage = True

    def history(self, request: Request) -> list[Json]:
        return as_objects(request.body.get("messages"))

    def user_text(self, item: Json) -> str:
        return text_of(item.get("content")) if item.get("role") == "user" else ""

    def results_in(self, item: Json) -> list[ToolResult]:
        if item.get("role") != "tool":
            return []
        return [ToolResult(as_text(item.get("tool_call_id")), text_of(item.get("content")))]

    def is_from_model(self, item: Json) -> bool:
        return item.get("role") == "assistant"

    def add_message(self, request: Request, after: int, text: str) -> None:
        messages = request.body["messages"] = self.history(request)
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
        # Fragments are joined by index, so the allowed calls are sent again whole, from 0.
        sent: set[int] = set()
        for choice in (each for event in events for each in as_objects(event.get("choices"))):
            number, delta = as_count(choice.get("index")), as_object(choice.get("delta"))
            if delta.pop("tool_calls", None) and number not in sent:
                sent.add(number)
                allowed = enumerate(_allowed(reply, number, denied))
                calls = [{"index": at, **_as_json(call)} for at, call in allowed]
                _replace_calls(reply, number, delta, calls, notice)
            _stop_if_no_calls(reply, choice, denied)
        return events

    def deny_in_body(
        self, reply: Reply, body: Json, denied: Collection[object], notice: str
    ) -> None:
        for choice in as_objects(body.get("choices")):
            number, message = as_count(choice.get("index")), as_object(choice.get("message"))
            given = enumerate(as_objects(message.pop("tool_calls", None)))
            calls = [call for at, call in given if (number, at) not in denied]
            _replace_calls(reply, number, message, calls, notice)
            _stop_if_no_calls(reply, choice, denied)


def _read(reply: Reply, holder: Json, part: str) -> None:
    read_head(reply, holder, "prompt_tokens", "completion_tokens")
    for choice in as_objects(holder.get("choices")):
        number, message = as_count(choice.get("index")), as_object(choice.get(part))
        reply.stopped = reply.stopped or bool(choice.get("finish_reason")) or part == "message"
        reply.add_text(as_text(message.get("content")))
        reply.chars += len(as_text(message.get("reasoning_content")))
        for at, given in enumerate(as_objects(message.get("tool_calls"))):
            index = number, (at if part == "message" else _stream_index(reply, number, given))
            call = reply.calls.setdefault(index, ToolCall("", ""))
            function = as_object(given.get("function") or given.get("custom"))
            call.id = call.id or as_text(given.get("id"))
            call.name = call.name or as_text(function.get("name"))
            reply.add_arguments(index, as_text(function.get("arguments") or function.get("input")))


def _stream_index(reply: Reply, choice: int, fragment: Json) -> object:
    """Some servers give every call the same index, or none. A new id is then a new call."""
    index, call_id = as_count(fragment.get("index")), as_text(fragment.get("id"))
    same_index = [key[1] for key in reply.calls if isinstance(key, tuple) and key[0] == choice]
    same_index = [each for each in same_index if each[0] == index]
    if same_index and call_id in ("", reply.calls[choice, same_index[-1]].id):
        return same_index[-1]
    return index, len(same_index)


def _allowed(reply: Reply, choice: int, denied: Collection[object]) -> list[ToolCall]:
    own = (
        item for item in reply.calls.items() if isinstance(item[0], tuple) and item[0][0] == choice
    )
    return [call for index, call in own if index not in denied]


def _as_json(call: ToolCall) -> Json:
    function = {"name": call.name, "arguments": "".join(call.fragments)}
    return {"id": call.id, "type": "function", "function": function}


def _replace_calls(
    reply: Reply, choice: int, message: Json, calls: list[Json], notice: str
) -> None:
    if calls:
        message["tool_calls"] = calls
    if len(calls) < len(_allowed(reply, choice, ())):
        message["content"] = as_text(message.get("content")) + notice


def _stop_if_no_calls(reply: Reply, choice: Json, denied: Collection[object]) -> None:
    if choice.get("finish_reason") == "tool_calls" and not _allowed(
        reply, as_count(choice.get("index")), denied
    ):
        choice["finish_reason"] = "stop"
