"""Claude Code's HTTP hooks: each is recorded, and its reply carries what supervisors decided."""

import asyncio
import secrets
from typing import Any
from weakref import WeakValueDictionary

from aiohttp import web

from roundabout.v1 import record_pb2, service_pb2
from roundabout.v1.event_pb2 import Event
from roundabout.v1.state_pb2 import Worker
from roundabout_sidecar import errors
from roundabout_sidecar.auth.permissions import current_caller
from roundabout_sidecar.core.control import inbox
from roundabout_sidecar.core.events import REJECTED, RETRY_LATER
from roundabout_sidecar.core.tree import DEFAULT_OWNER
from roundabout_sidecar.engine.engine import Engine
from roundabout_sidecar.errors import Refused
from roundabout_sidecar.records.json_codec import json_line
from roundabout_sidecar.sources.claude_code import hooks
from roundabout_sidecar.sources.recording import MAIN_WORKER
from roundabout_sidecar.sources.request_body import body_of

HOOKS_PATH = "/hooks/claude-code"
_TAKE_CONTEXT = ("UserPromptSubmit", "SubagentStart", "PreToolUse", *hooks.CALL_ENDS)
_MODES_WITHOUT_PROMPTS = ("bypassPermissions", "dontAsk")


def routes(engine: Engine) -> list[web.RouteDef]:
    turns: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()

    async def receive(request: web.Request) -> web.Response:
        output = None
        if hook := await asyncio.to_thread(hooks.read_hook, await body_of(request)):
            # Parallel calls would otherwise take each other's answers.
            turn = turns.setdefault(hook.run_id, asyncio.Lock())
            async with turn:
                output = await _Exchange(engine, hook).run()
        if not output:
            return web.Response()
        return web.Response(body=json_line(output), content_type="application/json")

    return [web.post(HOOKS_PATH, receive)]


class _Exchange:
    """One hook and its reply. All that outlasts it is in the log."""

    def __init__(self, engine: Engine, hook: hooks.Hook) -> None:
        self._engine = engine
        self._hook = hook
        self._owner = current_caller.get().owner or DEFAULT_OWNER
        self._commands: list[record_pb2.Command] = []

    async def run(self) -> dict[str, Any]:
        hook = self._hook
        worker = await self._peek(hook.worker_id)
        if worker is None and hook.hook_event_name in ("SubagentStop", "SessionEnd"):
            return {}
        events = hooks.opening(hook, hook.worker_id, worker)
        if events and hook.agent_id:
            events[:0] = hooks.opening(hook, MAIN_WORKER, await self._peek(MAIN_WORKER))
        if hook.leaves_no_agents:
            asked = service_pb2.ListWorkersRequest(owner=self._owner, run_id=hook.run_id)
            live = await self._engine.reads.list_workers(asked)
            events += hooks.agents_left(hook, live.workers)

        worker = worker or Worker()
        if cancel := next((each for each in worker.commands if each.kind == "cancel"), None):
            ends = hooks.report(hook, worker) if hook.hook_event_name in hooks.CALL_ENDS else []
            return await self._stop(cancel.reason, ends, confirm=not worker.HasField("ending"))
        decision: dict[str, str] = {}
        if hook.hook_event_name == "PreToolUse":
            decision = await self._guard(events)
        else:
            await self._publish(events + hooks.report(hook, worker))
        for command in self._commands:
            if command.HasField("cancel"):
                return await self._stop(command.reason, [], confirm=True)
        return self._specific(decision | await self._take_steering())

    async def _guard(self, opening: list[Event]) -> dict[str, str]:
        """Never "allow", which would skip the person's own permission prompt."""
        hook, request_id = self._hook, secrets.token_hex(8)
        *_, receipt = await self._publish([*opening, hooks.permit(hook, request_id)])
        answer = next((c for c in self._commands if c.answer.request_id == request_id), None)
        verdict = answer.answer.verdict if answer else None
        if answer and verdict == record_pb2.VERDICT_DENIED:
            return _decision("deny", answer.reason)
        granted = verdict == record_pb2.VERDICT_GRANTED
        reason = f"policy requires approval for {hook.tool_name}"
        if receipt.status == REJECTED:
            reason = f"this call could not be checked ({receipt.refusal.message})"
        if not granted and hook.permission_mode in _MODES_WITHOUT_PROMPTS:
            return _decision("deny", f"{reason}, and this session shows no prompts")
        await self._publish(hooks.call_start(hook, needs_approval=not granted))
        return {} if granted else _decision("ask", reason)

    async def _stop(self, why: str, events: list[Event], *, confirm: bool) -> dict[str, Any]:
        hook = self._hook
        await self._publish(
            [*events, hooks.cancelled(hook, why)] if confirm else events, sure=False
        )
        reason = f"cancelled: {why}" if why else "cancelled by a supervisor"
        denial = _decision("deny", reason) if hook.hook_event_name == "PreToolUse" else {}
        return {"continue": False, "stopReason": f"Roundabout: {reason}", **self._specific(denial)}

    async def _take_steering(self) -> dict[str, str]:
        heard = self._hook.hook_event_name in _TAKE_CONTEXT
        taken = [each for each in self._commands if heard or not each.HasField("steer")]
        acks = [
            service_pb2.Ack(worker=each.worker, command_id=each.command_id, state=inbox.APPLIED)
            for each in taken
        ]
        try:
            await self._engine.publish(service_pb2.PublishRequest(acks=acks))
        except Refused:
            return {}  # The messages come again with the next hook.
        texts = [each.steer.text for each in taken if each.HasField("steer")]
        return {"additionalContext": "\n\n".join(texts)} if texts else {}

    def _specific(self, fields: dict[str, str]) -> dict[str, Any]:
        named = {"hookEventName": self._hook.hook_event_name, **fields}
        return {"hookSpecificOutput": named} if fields else {}

    async def _publish(
        self, events: list[Event], *, sure: bool = True
    ) -> list[service_pb2.Receipt]:
        """Raises Refused if storage is in trouble, unless the reply must go out regardless."""
        response = await self._engine.publish(
            service_pb2.PublishRequest(events=events), self._owner
        )
        for receipt in response.receipts:
            if sure and receipt.status == RETRY_LATER:
                raise Refused(errors.UNAVAILABLE, receipt.refusal.message)
        own = self._hook.worker_id
        self._commands = [each for each in response.commands if each.worker.worker_id == own]
        return list(response.receipts)

    async def _peek(self, worker_id: str) -> Worker | None:
        run_id = self._hook.run_id
        ref = record_pb2.WorkerRef(owner=self._owner, run_id=run_id, worker_id=worker_id)
        try:
            peeked = await self._engine.reads.peek(service_pb2.PeekRequest(worker=ref))
        except Refused as refused:
            if refused.code == errors.NOT_FOUND:
                return None
            raise
        return peeked.report.worker


def _decision(decision: str, reason: str) -> dict[str, str]:
    return {"permissionDecision": decision, "permissionDecisionReason": f"Roundabout: {reason}"}
