"""Answers Claude Code's hooks under a gateway.

They report no calls. The gateway sees them all, also those that fail before any hook, so each is
counted once. Nothing here waits for the sidecar.
"""

from typing import Any

from aiohttp import web

import roundabout
from roundabout._worker.conversation import take_steers
from roundabout_sidecar.errors import Refused
from roundabout_sidecar.sources.claude_code.hooks import Hook, read_hook
from roundabout_sidecar.wrappers.gateway.callers import read_caller
from roundabout_sidecar.wrappers.gateway.sessions import Sessions


async def answer(sessions: Sessions, request: web.BaseRequest) -> web.Response:
    try:
        hook = read_hook(await request.content.read())
    except Refused as refused:
        return web.Response(status=400, text=str(refused))
    if hook is None or not (fields := await _apply(sessions, hook)):
        return web.Response()
    output = {"hookEventName": hook.hook_event_name, **fields}
    return web.json_response({"hookSpecificOutput": output})


async def _apply(sessions: Sessions, hook: Hook) -> dict[str, Any]:
    ids = {"session": hook.session_id, "agent": hook.agent_id or ""}
    caller = read_caller({f"x-claude-code-{name}-id": each for name, each in ids.items()}, None)
    lineage = sessions.placer.place(caller, "", "", None, billed=True).lineage
    try:
        async with sessions.use(lineage, "") as session:
            if hook.hook_event_name == "PermissionRequest":
                session.worker.suspend("waiting for a person")
            # Claude Code keeps this text in its history, so a resumed session has it too.
            elif steers := list(take_steers(session.worker)):
                return {"additionalContext": "\n\n".join(steers)}
    except roundabout.Cancelled as cancel:
        # Not `continue: false`, which exits with 0. Its next model call is refused.
        if hook.hook_event_name == "PreToolUse":
            reason = f"Roundabout: cancelled: {cancel}"
            return {"permissionDecision": "deny", "permissionDecisionReason": reason}
    return {}
