"""Claude Code's HTTP hooks: each is recorded, and its reply carries any verdict or command."""

import asyncio
from typing import Any
from weakref import WeakValueDictionary

from aiohttp import web

from roundabout.v1.event_pb2 import Event
from roundabout.v1.state_pb2 import Worker
from roundabout_sidecar.auth.permissions import current_caller
from roundabout_sidecar.engine.engine import Engine
from roundabout_sidecar.engine.streamless import StreamlessWorker
from roundabout_sidecar.records.json_codec import json_line
from roundabout_sidecar.sources.claude_code import hooks
from roundabout_sidecar.sources.recording import MAIN_WORKER
from roundabout_sidecar.sources.request_body import body_of

HOOKS_PATH = "/hooks/claude-code"
# The hooks whose reply can add text to the model's context.
_TAKE_CONTEXT = ("UserPromptSubmit", "SubagentStart", "PreToolUse", *hooks.CALL_ENDS)
_MODES_WITHOUT_PROMPTS = ("bypassPermissions", "dontAsk")


def routes(engine: Engine) -> list[web.RouteDef]:
    locks: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()

    async def receive(request: web.Request) -> web.Response:
        output = None
        if hook := await asyncio.to_thread(hooks.read_hook, await body_of(request)):
            # Parallel calls would otherwise take each other's answers.
            lock = locks.setdefault(hook.run_id, asyncio.Lock())
            async with lock:
                output = await _HookHandler(engine, current_caller.get().owner, hook).handle()
        if not output:
            return web.Response()
        return web.Response(body=json_line(output), content_type="application/json")

    return [web.post(HOOKS_PATH, receive)]


class _HookHandler:
    """Records one hook, and builds its reply."""

    def __init__(self, engine: Engine, owner: str, hook: hooks.Hook) -> None:
        self._hook = hook
        self._worker = StreamlessWorker(engine, owner, hook.run_id, hook.worker_id)
        self._main = StreamlessWorker(engine, owner, hook.run_id, MAIN_WORKER)

    async def handle(self) -> dict[str, Any]:
        hook, worker = self._hook, self._worker
        state = await worker.read_state()
        if state is None and hook.hook_event_name in ("SubagentStop", "SessionEnd"):
            return {}
        events = hooks.start_events(hook, hook.worker_id, state)
        if events and hook.agent_id:
            events[:0] = hooks.start_events(hook, MAIN_WORKER, await self._main.read_state())
        if hook.ends_subagents:
            events += hooks.subagent_endings(hook, await self._main.live_children())

        state = state or Worker()
        if worker.cancel_reason is not None:
            ends = hooks.report(hook, state) if hook.hook_event_name in hooks.CALL_ENDS else []
            return await self._stop(
                worker.cancel_reason, ends, confirm=not state.HasField("ending")
            )
        decision: dict[str, str] = {}
        if hook.hook_event_name == "PreToolUse":
            decision = await self._decide_call(events)
        else:
            await worker.publish(events + hooks.report(hook, state))
        if worker.cancel_reason is not None:
            return await self._stop(worker.cancel_reason, [], confirm=True)
        steers = await worker.acknowledge(take_steers=hook.hook_event_name in _TAKE_CONTEXT)
        context = {"additionalContext": "\n\n".join(steers)} if steers else {}
        return self._specific_output(decision | context)

    async def _decide_call(self, starts: list[Event]) -> dict[str, str]:
        """Never "allow", which would skip the person's own permission prompt."""
        hook = self._hook
        permit = await self._worker.request_permit(hooks.permit(hook), preceded_by=starts)
        if permit.status == "denied":
            return _decision("deny", permit.reason)
        granted = permit.status == "granted"
        # A hook cannot wait for an approval, so Claude Code asks in the terminal instead.
        reason = f"policy requires approval for {hook.tool_name}"
        if permit.status == "unchecked":
            reason = f"this call could not be checked ({permit.reason})"
        if not granted and hook.permission_mode in _MODES_WITHOUT_PROMPTS:
            return _decision("deny", f"{reason}, and this session shows no prompts")
        await self._worker.publish(hooks.call_start(hook, needs_approval=not granted))
        return {} if granted else _decision("ask", reason)

    async def _stop(self, why: str, events: list[Event], *, confirm: bool) -> dict[str, Any]:
        hook = self._hook
        if confirm:
            events = [*events, hooks.cancelled(hook, why)]
        # The session must be told to stop even if storage is failing.
        await self._worker.publish(events, best_effort=True)
        reason = f"cancelled: {why}" if why else "cancelled by a supervisor"
        denial = _decision("deny", reason) if hook.hook_event_name == "PreToolUse" else {}
        stop = {"continue": False, "stopReason": f"Roundabout: {reason}"}
        return stop | self._specific_output(denial)

    def _specific_output(self, fields: dict[str, str]) -> dict[str, Any]:
        named = {"hookEventName": self._hook.hook_event_name, **fields}
        return {"hookSpecificOutput": named} if fields else {}


def _decision(decision: str, reason: str) -> dict[str, str]:
    return {"permissionDecision": decision, "permissionDecisionReason": f"Roundabout: {reason}"}
