"""Who is calling, as far as a request's headers and body say."""

import re
from collections.abc import Mapping
from typing import NamedTuple

from roundabout._providers.base import Request
from roundabout._providers.values import as_object, as_objects, as_text, parse
from roundabout_sidecar.intake.ids import to_id

_SMALL_MODEL = re.compile(r"\b(haiku|mini|nano|flash|lite|small)\b", re.IGNORECASE)


class Caller(NamedTuple):
    # Empty for a program that is not known.
    client: str = ""
    session: str = ""
    # A worker id. Empty for the session's main agent.
    agent: str = ""
    # Its parent's worker id, if that is a sub-agent too.
    parent: str = ""
    agent_type: str = ""


def read_caller(headers: Mapping[str, str], request: Request | None) -> Caller:
    def id_in(header: str) -> str:
        return to_id(value) if (value := headers.get(header)) else ""

    def agent_in(header: str) -> str:
        # As Claude Code's hooks name it.
        return to_id(f"agent-{value}") if (value := headers.get(header)) else ""

    if session := id_in("x-claude-code-session-id") or _session_in_metadata(request):
        agent = agent_in("x-claude-code-agent-id")
        parent = agent_in("x-claude-code-parent-agent-id")
        return Caller("claude-code", session, agent, parent, id_in("x-claude-code-agent-type"))
    if session := id_in("session-id"):
        parent, kind = agent_in("x-codex-parent-thread-id"), id_in("x-openai-subagent")
        is_subagent = (parent or kind) and id_in("thread-id") != session
        return Caller("codex", session, agent_in("thread-id") if is_subagent else "", parent, kind)
    user_agent = headers.get("User-Agent", "").lower()
    if session := id_in("x-session-id"):
        client = "opencode" if "opencode" in user_agent else ""
        # A sub-agent has a session id of its own, and names only its parent's.
        if parent := id_in("x-parent-session-id"):
            return Caller(client, parent, agent_in("x-session-id"), agent_in("x-parent-session-id"))
        return Caller(client, session)
    return Caller("gemini-cli" if user_agent.startswith("geminicli") else "")


def offers_tools(request: Request) -> bool:
    """Whether the model may ask the client to run a tool."""
    tools = as_objects(request.body.get("tools"))
    if any(not _is_search(tool) for tool in tools):
        return True
    items = as_objects(request.body.get("input"))
    return any(item.get("type") == "additional_tools" for item in items)


def is_small_model(model: str) -> bool:
    return bool(_SMALL_MODEL.search(model))


def _is_search(tool: Mapping[str, object]) -> bool:
    """The provider runs these itself. Agents search in a side call that has no other tool."""
    return as_text(tool.get("type")).startswith("web_search") or tool.keys() == {"googleSearch"}


def _session_in_metadata(request: Request | None) -> str:
    user = as_text(as_object(request.body.get("metadata")).get("user_id")) if request else ""
    session = as_text(as_object(parse(user)).get("session_id")) if user else ""
    return to_id(session) if session else ""
