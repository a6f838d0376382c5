"""OpenAI's Responses."""

from collections.abc import Collection, Iterator

from roundabout._providers.base import Reply, Request, ToolCall, ToolResult, named_event
from roundabout._providers.openai import OpenAIFormat, read_head
from roundabout._providers.values import (
    Json,
    as_object,
    as_objects,
    as_text,
    encode,
    text_of,
)

# The calls that the client runs, and the field with each one's arguments.
_CALLS = {
    "function_call": "arguments",
    "custom_tool_call": "input",
    "local_shell_call": "action",
    "shell_call": "action",
    "computer_call": "action",
    "apply_patch_call": "operation",
}
_LAST_EVENTS = ("response.completed", "response.incomplete", "response.failed")
_ARGUMENT_EVENTS = (
    "response.function_call_arguments.delta",
    "response.custom_tool_call_input.delta",
)
_RESULTS_SEARCHED = 512


class Responses(OpenAIFormat):
    name = "responses"

    def request(self, path: str, body: Json) -> Request:
        request = Request(self, body, as_text(body.get("model")), body.get("stream") is True)
        request.is_turn = path.endswith("/responses")
        conversation = body.get("conversation")
        request.continues = as_text(
            body.get("previous_response_id") or as_object(conversation).get("id") or conversation
        )
        request.appends = bool(request.continues) and not body.get("previous_response_id")
        return request

    def read_history(self, request: Request) -> list[Json]:
        given = request.body.get("input")
        return [{"role": "user", "content": given}] if isinstance(given, str) else as_objects(given)

    def user_text(self, item: Json) -> str:
        return text_of(item.get("content")) if item.get("role") == "user" else ""

    def results_in(self, item: Json) -> list[ToolResult]:
        if as_text(item.get("type")).removesuffix("_output") not in _CALLS or _is_call(item):
            return []
        output = item.get("output")
        call_id = as_text(item.get("call_id") or item.get("id"))
        return [ToolResult(call_id, text_of(output) or output, item.get("status") == "failed")]

    def is_from_model(self, item: Json) -> bool:
        return item.get("role") == "assistant" or item.get("type") == "reasoning" or _is_call(item)

    def latest_results(self, request: Request) -> Iterator[ToolResult]:
        # A client may put each output straight after its call, rather than after all the calls.
        for item in reversed(request.history[-_RESULTS_SEARCHED:]):
            yield from self.results_in(item)

    def add_message(self, request: Request, after: int, text: str) -> None:
        items = request.body["input"] = request.history
        content = [{"type": "input_text", "text": text}]
        items.insert(after + 1, {"type": "message", "role": "user", "content": content})

    def read_event(self, reply: Reply, event: Json) -> None:
        kind = as_text(event.get("type"))
        if kind == "response.output_text.delta":
            reply.add_text(as_text(event.get("delta")))
        elif kind in _ARGUMENT_EVENTS:
            reply.add_arguments(_index_of(event), as_text(event.get("delta")))
        elif kind.endswith(".delta"):
            reply.chars += len(as_text(event.get("delta")))
        elif kind in ("response.output_item.added", "response.output_item.done"):
            _read_call(reply, _index_of(event), as_object(event.get("item")))
        elif kind == "error":
            reply.error = (
                as_text((as_object(event.get("error")) or event).get("message")) or "error"
            )
            reply.done = True
        elif response := as_object(event.get("response")):
            reply.done = reply.stopped = kind in _LAST_EVENTS
            read_head(reply, response, "input_tokens", "output_tokens", is_last=reply.done)
            # Some servers name a call only here.
            known = {call.id for call in reply.calls.values()}
            for index, item in enumerate(as_objects(response.get("output"))):
                if _call_id(item) not in known:
                    _read_call(reply, _call_id(item) if index in reply.calls else index, item)

    def read_body(self, reply: Reply, body: Json) -> None:
        read_head(reply, body, "input_tokens", "output_tokens", is_last=True)
        reply.stopped = "output" in body and body.get("status") not in ("queued", "in_progress")
        # A compaction returns the history, whose calls have been run already.
        for index, item in enumerate(as_objects(body.get("output"))):
            if body.get("object") != "response.compaction":
                _read_call(reply, index, item)
                if item.get("type") == "message":
                    reply.add_text(text_of(item.get("content")))
        reply.chars += sum(len(call.fragments[0]) for call in reply.calls.values())

    def deny_in_events(
        self, reply: Reply, events: list[Json], denied: Collection[object], notice: str
    ) -> list[Json]:
        kept, waiting = [], set(denied)
        for event in events:
            if response := as_object(event.get("response")):
                self.deny_in_body(reply, response, denied, notice)
            elif (index := _index_of(event)) in denied and _is_about_an_item(event):
                if index in waiting:
                    waiting.remove(index)
                    kept += _message_events(event, _message(reply.calls[index], notice))
                continue
            kept.append(event)
        if events and type(first := events[0].get("sequence_number")) is int:
            return [event | {"sequence_number": at} for at, event in enumerate(kept, first)]
        return kept

    def deny_in_body(
        self, reply: Reply, body: Json, denied: Collection[object], notice: str
    ) -> None:
        by_id = {reply.calls[index].id: reply.calls[index] for index in denied}
        body["output"] = [
            _message(by_id[_call_id(item)], notice)
            if _is_call(item) and _call_id(item) in by_id
            else item
            for item in as_objects(body.get("output"))
        ]

    def kept_under(self, request: Request, reply: Reply) -> str:
        if request.appends:
            return request.continues
        return "" if request.body.get("store") is False else reply.id

    def add_denials(self, request: Request, calls: list[ToolCall], notice: str) -> None:
        items = request.history
        answered = {result.call_id for item in items for result in self.results_in(item)}
        outputs = [_output(call, notice) for call in calls if call.id not in answered]
        items[:0] = outputs
        request.body["input"], request.changed = items, True

    def encode_event(self, event: Json) -> bytes:
        return named_event(event)

    def stream_error(self, message: str) -> bytes:
        # Codex retries after any other code.
        return _failed("invalid_prompt", message)

    def retryable_stream_error(self, message: str) -> bytes:
        return _failed("server_error", message)


def _failed(code: str, message: str) -> bytes:
    response = {"status": "failed", "error": {"code": code, "message": message}}
    return named_event({"type": "response.failed", "response": response})


def _is_call(item: Json) -> bool:
    return as_text(item.get("type")) in _CALLS


def _call_id(item: Json) -> str:
    return as_text(item.get("call_id") or item.get("id"))


def _is_about_an_item(event: Json) -> bool:
    return "output_index" in event or "item" in event


def _index_of(event: Json) -> object:
    """Some servers leave the index out."""
    index = event.get("output_index")
    return index if type(index) is int else _call_id(as_object(event.get("item")))


def _read_call(reply: Reply, index: object, item: Json) -> None:
    if _is_call(item):
        given = item.get(_CALLS[item["type"]])
        arguments = given if isinstance(given, str) else encode(given or {}).decode()
        name = as_text(item.get("name")) or item["type"].removesuffix("_call")
        call = ToolCall(_call_id(item), name, [arguments], item["type"])
        # An item's start and end have the same id, unless the start had none yet.
        if reply.calls.get(index, call).id not in ("", item.get("id"), call.id):
            reply.lost_a_call = True
        reply.calls[index] = call


def _output(call: ToolCall, text: str) -> Json:
    item: Json = {"type": f"{call.kind}_output", "call_id": call.id, "output": text}
    if call.kind == "shell_call":
        outcome = {"type": "exit", "exit_code": 1}
        item["output"] = [{"stdout": "", "stderr": text, "outcome": outcome}]
    elif call.kind == "apply_patch_call":
        item["status"] = "failed"
    return item


def _message(instead_of: ToolCall, text: str) -> Json:
    return {
        "type": "message",
        "id": f"msg_{instead_of.id}",
        "role": "assistant",
        "status": "completed",
        "content": [{"type": "output_text", "text": text, "annotations": []}],
    }


def _message_events(instead_of: Json, message: Json) -> list[Json]:
    shared = {key: value for key, value in instead_of.items() if key == "output_index"}
    within = shared | {"item_id": message["id"], "content_index": 0}
    [part] = message["content"]
    return [
        shared | {"type": "response.output_item.added", "item": message | {"content": []}},
        within | {"type": "response.content_part.added", "part": part | {"text": ""}},
        within | {"type": "response.output_text.delta", "delta": part["text"], "logprobs": []},
        within | {"type": "response.output_text.done", "text": part["text"], "logprobs": []},
        within | {"type": "response.content_part.done", "part": part},
        shared | {"type": "response.output_item.done", "item": message},
    ]
