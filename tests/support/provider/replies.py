"""Writes a turn in any of the formats: as a whole body, and as the events of a stream."""

import base64
import json
from dataclasses import replace


def render(prompt, turn):
    """Returns the whole body, and the events."""
    calls = [
        replace(call, id=call.id or f"call_{prompt.number}_{at}")
        for at, call in enumerate(turn.calls)
    ]
    return _WRITERS[prompt.format](prompt, replace(turn, calls=calls))


def frame(name, events, *, whole=True):
    """Each event's bytes, in the format of that name."""
    if name in ("anthropic", "responses"):
        texts = [f"event: {each['type']}\ndata: {_json(each)}\n\n" for each in events]
    elif name == "gemini":
        texts = [f"data: {_json(each)}\r\n\r\n" for each in events]
    else:
        texts = [f"data: {_json(each)}\n\n" for each in events] + ["data: [DONE]\n\n"] * whole
    return [text.encode() for text in texts]


def error_body(name, status, message):
    if name == "anthropic":
        kind = "invalid_request_error" if status < 500 else "api_error"
        return {"type": "error", "error": {"type": kind, "message": message}}
    if name == "gemini":
        kind = "INVALID_ARGUMENT" if status < 500 else "INTERNAL"
        return {"error": {"code": status, "message": message, "status": kind}}
    kind = "invalid_request_error" if status < 500 else "server_error"
    return {"error": {"message": message, "type": kind, "param": None, "code": None}}


def error_event(name, message):
    if name == "responses":
        return {"type": "error", "code": "server_error", "message": message, "param": None}
    return error_body(name, 500, message)


def signature(prompt):
    return base64.b64encode(b"signature %d" % prompt.number).decode()


def _json(value):
    return json.dumps(value, ensure_ascii=False, separators=(",", ":"))


def _pieces(turn, text):
    return [text[at : at + turn.piece] for at in range(0, len(text), turn.piece)]


def _openai_usage(used, given, output):
    return used and {
        given: used.prompt,
        output: used.output,
        "total_tokens": used.prompt + used.output,
        f"{given}_details": {
            "cached_tokens": used.cache_read,
            "cache_write_tokens": used.cache_write,
        },
        f"{output}_details": {"reasoning_tokens": used.thinking},
    }


def _chat(prompt, turn):
    head = {
        "id": f"chatcmpl-{prompt.number}",
        "object": "chat.completion",
        "created": 1,
        "model": prompt.model,
        "service_tier": prompt.body.get("service_tier", "default"),
    }
    message = {"role": "assistant", "content": turn.text or None}
    deltas = [{"role": "assistant", "content": "" if turn.text else None}]
    if turn.thinking:
        message["reasoning_content"] = turn.thinking
        deltas += [{"reasoning_content": piece} for piece in _pieces(turn, turn.thinking)]
    deltas += [{"content": piece} for piece in _pieces(turn, turn.text)]
    for index, call in enumerate(turn.calls):
        function = {"name": call.name, "arguments": _json(call.arguments)}
        whole = {"id": call.id, "type": "function", "function": function}
        message.setdefault("tool_calls", []).append(whole)
        fragments = [whole | {"function": function | {"arguments": ""}}]
        fragments += [{"function": {"arguments": p}} for p in _pieces(turn, function["arguments"])]
        deltas += [{"tool_calls": [{"index": index} | each]} for each in fragments]
    last = {"index": 0, "finish_reason": "tool_calls" if turn.calls else "stop"}
    usage = _openai_usage(turn.usage, "prompt_tokens", "completion_tokens")
    if usage and turn.usage.cache_write_1h:
        # As LiteLLM gives it for Anthropic's models.
        usage["cache_creation"] = {"ephemeral_1h_input_tokens": turn.usage.cache_write_1h}
    body = head | {"choices": [last | {"message": message}], "usage": usage}

    head["object"] = "chat.completion.chunk"
    choices = [{"index": 0, "delta": delta, "finish_reason": None} for delta in deltas]
    events = [head | {"choices": [choice]} for choice in [*choices, last | {"delta": {}}]]
    if usage and (prompt.body.get("stream_options") or {}).get("include_usage"):
        events = [event | {"usage": None} for event in events]
        events.append(head | {"choices": [], "usage": usage})
    return body, events


def _responses(prompt, turn):
    started = {
        "id": f"resp_{prompt.number}",
        "object": "response",
        "created_at": 1,
        "model": prompt.model,
        "status": "in_progress",
        "service_tier": prompt.body.get("service_tier", "default"),
        "error": None,
        "output": [],
        "parallel_tool_calls": True,
        "tool_choice": "auto",
        "tools": [],
        "usage": None,
    }
    events = [{"type": kind, "response": started} for kind in ("created", "in_progress")]
    output = []
    for index, (item, empty, inner) in enumerate(_output_items(prompt, turn)):
        output.append(item)
        at = {"output_index": index}
        events.append({"type": "output_item.added", "item": item | empty} | at)
        events += [event | at | {"item_id": item["id"]} for event in inner]
        events.append({"type": "output_item.done", "item": item} | at)
    usage = _openai_usage(turn.usage, "input_tokens", "output_tokens")
    body = started | {"status": "completed", "output": output, "usage": usage}
    events.append({"type": "completed", "response": body})
    return body, [
        event | {"type": f"response.{event['type']}", "sequence_number": number}
        for number, event in enumerate(events)
    ]


def _output_items(prompt, turn):
    """Each item, what differs in it at its start, and the events between its start and end."""

    def fill(kind, field, text, **extra):
        deltas = [{"type": f"{kind}.delta", "delta": piece} for piece in _pieces(turn, text)]
        return [event | extra for event in [*deltas, {"type": f"{kind}.done", field: text}]]

    def fill_part(kind, part, text_kind, position, **extra):
        events = [
            {"type": f"{kind}.added", "part": part | {"text": ""}},
            *fill(text_kind, "text", part["text"], **extra),
            {"type": f"{kind}.done", "part": part},
        ]
        return [event | {position: 0} for event in events]

    if turn.thinking:
        part = {"type": "summary_text", "text": turn.thinking}
        item = {"type": "reasoning", "id": f"rs_{prompt.number}", "summary": [part]}
        inner = fill_part("reasoning_summary_part", part, "reasoning_summary_text", "summary_index")
        yield item | {"encrypted_content": signature(prompt)}, {"summary": []}, inner
    done, begun = {"status": "completed"}, {"status": "in_progress"}
    if turn.text:
        part = {"type": "output_text", "text": turn.text, "annotations": []}
        item = {"type": "message", "id": f"msg_{prompt.number}", "role": "assistant"}
        inner = fill_part("content_part", part, "output_text", "content_index", logprobs=[])
        yield item | done | {"content": [part]}, begun | {"content": []}, inner
    for call in turn.calls:
        item = done | {"id": f"fc_{call.id}", "call_id": call.id, "name": call.name}
        item |= {"namespace": call.namespace} if call.namespace else {}
        if isinstance(call.arguments, str):
            kind, field, text = "custom_tool_call", "input", call.arguments
        else:
            kind, field, text = "function_call", "arguments", _json(call.arguments)
        inner = fill(f"{kind}_{field}", field, text)
        yield item | {"type": kind, field: text}, begun | {field: ""}, inner


def _anthropic(prompt, turn):
    def deltas(kind, field, text):
        return [{"type": f"{kind}_delta", field: piece} for piece in _pieces(turn, text)]

    # Each block, what differs in it at its start, and its deltas.
    blocks = []
    if turn.thinking:
        block = {"type": "thinking", "thinking": turn.thinking, "signature": signature(prompt)}
        inner = deltas("thinking", "thinking", turn.thinking)
        inner.append({"type": "signature_delta", "signature": signature(prompt)})
        blocks.append((block, {"thinking": "", "signature": ""}, inner))
    if turn.text:
        block = {"type": "text", "text": turn.text}
        blocks.append((block, {"text": ""}, deltas("text", "text", turn.text)))
    for call in turn.calls:
        block = {"type": "tool_use", "id": call.id, "name": call.name, "input": call.arguments}
        inner = deltas("input_json", "partial_json", _json(call.arguments))
        blocks.append((block, {"input": {}}, inner))

    first, last, whole = {}, {}, {}
    if used := turn.usage:
        counts = {
            "input_tokens": used.input,
            "output_tokens": used.output,
            "cache_read_input_tokens": used.cache_read,
            "cache_creation_input_tokens": used.cache_write,
        }
        split = {
            "ephemeral_5m_input_tokens": used.cache_write - used.cache_write_1h,
            "ephemeral_1h_input_tokens": used.cache_write_1h,
        }
        detailed = counts | {"cache_creation": split, "service_tier": "standard"}
        first = {"usage": detailed | {"output_tokens": min(1, used.output)}}
        last, whole = {"usage": counts}, {"usage": detailed}
    head = {"id": f"msg_{prompt.number}", "type": "message", "role": "assistant"}
    head |= {"model": prompt.model, "content": [], "stop_reason": None, "stop_sequence": None}
    stop = {"stop_reason": "tool_use" if turn.calls else "end_turn", "stop_sequence": None}

    events = [{"type": "message_start", "message": head | first}, {"type": "ping"}]
    for index, (block, empty, inner) in enumerate(blocks):
        at = {"index": index}
        events.append({"type": "content_block_start", "content_block": block | empty} | at)
        events += [{"type": "content_block_delta", "delta": delta} | at for delta in inner]
        events.append({"type": "content_block_stop"} | at)
    events += [{"type": "message_delta", "delta": stop} | last, {"type": "message_stop"}]
    return head | stop | whole | {"content": [block for block, *_ in blocks]}, events


def _gemini(prompt, turn):
    def chunk(parts, usage, **candidate):
        candidate |= {"content": {"role": "model", "parts": parts}, "index": 0}
        head = {"modelVersion": prompt.model, "responseId": f"reply-{prompt.number}"}
        return {"candidates": [candidate]} | head | usage

    early, final = {}, {}
    if used := turn.usage:
        counts = {"promptTokenCount": used.prompt, "totalTokenCount": used.prompt}
        early = {"usageMetadata": counts}
        final = {
            "usageMetadata": counts
            | {
                "cachedContentTokenCount": used.cache_read,
                "candidatesTokenCount": used.output - used.thinking,
                "thoughtsTokenCount": used.thinking,
                "totalTokenCount": used.prompt + used.output,
            }
        }
    calls = [{"functionCall": {"name": each.name, "args": each.arguments}} for each in turn.calls]
    if calls:
        calls[0]["thoughtSignature"] = signature(prompt)
    thoughts = [{"text": turn.thinking, "thought": True}] if turn.thinking else []
    texts = [{"text": turn.text}] if turn.text else []
    pieces = [{"text": piece} for piece in _pieces(turn, turn.text)]
    events = [chunk([part], early) for part in thoughts + pieces]
    events.append(chunk(calls or [{"text": ""}], final, finishReason="STOP"))
    return chunk(thoughts + texts + calls, final, finishReason="STOP"), events


_WRITERS = {"chat": _chat, "responses": _responses, "anthropic": _anthropic, "gemini": _gemini}
