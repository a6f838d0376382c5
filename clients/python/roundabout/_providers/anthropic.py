"""Anthropic's Messages."""

from collections.abc import Collection

from roundabout._providers.base import Format, Reply, Request, ToolCall, ToolResult, named_event
from roundabout._providers.values import (
    Json,
    as_count,
    as_object,
    as_objects,
    as_text,
    encode,
    text_of,
)

_USAGE = {
    "input_tokens": "input_tokens",
    "output_tokens": "output_tokens",
    "cache_read_input_tokens": "cache_read_tokens",
    "cache_creation_input_tokens": "cache_write_tokens",
}
_ERROR_TYPES = {
    400: "invalid_request_error",
    401: "authentication_error",
    402: "billing_error",
    403: "permission_error",
    404: "not_found_error",
    413: "request_too_large",
}


class Messages(Format):
    name = "anthropic"
    refusal_status = 402
    ping = named_event({"type": "ping"})

    def request(self, path: str, body: Json) -> Request:
        request = Request(self, body, as_text(body.get("model")), body.get("stream") is True)
        request.is_turn = path.endswith("/messages")
        # With a thread, only the new turns are sent.
        request.continues = encode(body["thread"]).decode() if body.get("thread") else ""
        return request

    def read_history(self, request: Request) -> list[Json]:
        return as_objects(request.body.get("messages"))

    def user_text(self, item: Json) -> str:
        return text_of(item.get("content")) if item.get("role") == "user" else ""

    def results_in(self, item: Json) -> list[ToolResult]:
        return [
            ToolResult(
                as_text(block.get("tool_use_id")),
                text_of(block.get("content")) or block.get("content"),
                block.get("is_error") is True,
            )
            for block in as_objects(item.get("content"))
            if block.get("type") == "tool_result"
        ]

    def is_from_model(self, item: Json) -> bool:
        return item.get("role") == "assistant"

    def add_message(self, request: Request, after: int, text: str) -> None:
        message = request.history[after]
        content = message.get("content")
        blocks = content if isinstance(content, list) else [_text_block(as_text(content))]
        message["content"] = [*blocks, _text_block(text)]

    def read_event(self, reply: Reply, event: Json) -> None:
        index, delta = as_count(event.get("index")), as_object(event.get("delta"))
        match event.get("type"):
            case "content_block_delta" if "partial_json" in delta:
                reply.add_arguments(index, as_text(delta["partial_json"]))
            case "content_block_delta" if "text" in delta:
                reply.add_text(as_text(delta["text"]))
            case "content_block_delta":
                reply.chars += len(as_text(delta.get("thinking")))
            case "content_block_start":
                _read_block(reply, index, as_object(event.get("content_block")))
            case "message_start":
                _read_message(reply, as_object(event.get("message")))
            case "message_delta":
                reply.stopped = bool(delta.get("stop_reason"))
                reply.usage_is_final = _read_usage(reply, as_object(event.get("usage")))
            case "message_stop":
                reply.done = True
            case "error":
                reply.error = as_text(as_object(event.get("error")).get("message")) or "error"
                reply.done = True

    def read_body(self, reply: Reply, body: Json) -> None:
        if body.get("type") == "error":
            self.read_event(reply, body)
        reply.usage_is_final = _read_message(reply, body)
        reply.stopped = body.get("type") == "message" or "stop_reason" in body

    def deny_in_events(
        self, reply: Reply, events: list[Json], denied: Collection[object], notice: str
    ) -> list[Json]:
        # Each denied block becomes a text block, so that the others keep their indexes.
        kept = []
        for event in events:
            kind, index = event.get("type"), as_count(event.get("index"))
            if kind == "message_delta":
                _end_turn_if_no_calls(reply, as_object(event.get("delta")), denied)
            elif kind == "message_start":
                self.deny_in_body(reply, as_object(event.get("message")), denied, notice)
            elif index in denied and kind in ("content_block_start", "content_block_delta"):
                if kind == "content_block_start":
                    delta = {"type": "text_delta", "text": notice}
                    kept.append(event | {"content_block": _text_block("")})
                    kept.append({"type": "content_block_delta", "index": index, "delta": delta})
                continue
            kept.append(event)
        return kept

    def deny_in_body(
        self, reply: Reply, body: Json, denied: Collection[object], notice: str
    ) -> None:
        blocks = enumerate(as_objects(body.get("content")))
        body["content"] = [_text_block(notice) if at in denied else block for at, block in blocks]
        _end_turn_if_no_calls(reply, body, denied)

    def encode_event(self, event: Json) -> bytes:
        return named_event(event)

    def error(self, status: int, message: str) -> Json:
        kind = _ERROR_TYPES.get(status, "api_error")
        return {"type": "error", "error": {"type": kind, "message": message}}


def _text_block(text: str) -> Json:
    return {"type": "text", "text": text}


def _end_turn_if_no_calls(reply: Reply, holder: Json, denied: Collection[object]) -> None:
    if len(denied) == len(reply.calls) and holder.get("stop_reason") == "tool_use":
        holder["stop_reason"] = "end_turn"


def _read_message(reply: Reply, message: Json) -> bool:
    for index, block in enumerate(as_objects(message.get("content"))):
        _read_block(reply, index, block)
    reply.id, reply.model = as_text(message.get("id")), as_text(message.get("model"))
    return _read_usage(reply, as_object(message.get("usage")))


def _read_block(reply: Reply, index: int, block: Json) -> None:
    if block.get("type") == "tool_use":
        reply.lost_a_call = reply.lost_a_call or index in reply.calls
        reply.calls[index] = ToolCall(as_text(block.get("id")), as_text(block.get("name")))
        if block.get("input"):
            reply.add_arguments(index, encode(block["input"]).decode())
    elif block.get("type") == "text":
        reply.add_text(as_text(block.get("text")))
    else:
        reply.chars += len(as_text(block.get("thinking")))


def _read_usage(reply: Reply, usage: Json) -> bool:
    """Counts are cumulative, so each replaces the one before. Returns whether output is counted."""
    # The tokens of a compaction appear only in the list of iterations.
    parts = as_objects(usage.get("iterations")) or [usage]
    for theirs, ours in _USAGE.items():
        if any(part.get(theirs) is not None for part in parts):
            reply.usage[ours] = sum(as_count(part.get(theirs)) for part in parts)
    if splits := [split for part in parts if (split := as_object(part.get("cache_creation")))]:
        hours = (as_count(split.get("ephemeral_1h_input_tokens")) for split in splits)
        reply.usage["cache_write_1h_tokens"] = sum(hours)
    if usage.get("speed") == "fast":
        reply.service_tier = "fast"
    reply.service_tier = reply.service_tier or as_text(usage.get("service_tier"))
    return any(type(part.get("output_tokens")) is int for part in parts)
