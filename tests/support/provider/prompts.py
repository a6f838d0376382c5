"""Reads a request in any of the formats."""

import json

from tests.support.provider.script import Prompt


def format_of(route):
    """None unless the route is for a model call."""
    if route.endswith((":generateContent", ":streamGenerateContent")):
        return "gemini"
    last = route.rpartition("/")[2]
    return {"completions": "chat", "responses": "responses", "messages": "anthropic"}.get(last)


def read_prompt(path, body, **details):
    route = path.partition("?")[0]
    name = format_of(route)
    model, streamed = body.get("model", ""), bool(body.get("stream"))
    if name == "gemini":
        model, _, method = route.rpartition("/models/")[2].partition(":")
        streamed = method == "streamGenerateContent"
    prompt = Prompt(name, body, model, streamed, path, **details)
    prompt.tools += _names(body.get("tools"))
    history = body.get("messages") or body.get("input") or body.get("contents") or []
    for item in [{"role": "user", "content": history}] if isinstance(history, str) else history:
        _read_item(prompt, item)
    return prompt


def _read_item(prompt, item):
    content, kind = item.get("content") or item.get("parts") or "", item.get("type", "")
    if kind == "additional_tools":
        prompt.tools += _names(item.get("tools"))
    elif kind.endswith("_output"):
        prompt.results.append(_text(item.get("output")))
    elif item.get("role") in ("tool", "function"):
        prompt.results.append(_text(content))
    elif item.get("role") == "user":
        for block in content if isinstance(content, list) else ():
            if block.get("type") == "tool_result":
                prompt.results.append(_text(block.get("content")))
            elif "functionResponse" in block:
                prompt.results.append(json.dumps(block["functionResponse"].get("response")))
        if text := _text(content):
            prompt.said.append(text)


def _text(content):
    if isinstance(content, list):
        return "\n".join(block["text"] for block in content if "text" in block)
    return content or ""


def _names(tools):
    for tool in tools or ():
        if inner := tool.get("functionDeclarations") or tool.get("tools"):
            yield from _names(inner)
        elif name := tool.get("function", tool).get("name"):
            yield name
