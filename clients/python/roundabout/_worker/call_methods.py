"""The methods by which a worker calls tools and models."""

import contextlib
from collections import deque
from collections.abc import Iterator, Sequence
from contextvars import ContextVar
from typing import Any, Protocol

from roundabout._types.feedback import Receipt
from roundabout._types.options import (
    Action,
    Approval,
    ContextStatus,
    check_context_status,
    check_permit,
    check_traits,
)
from roundabout._types.values import to_count, to_json, to_name, to_text
from roundabout._worker import tool_definitions
from roundabout._worker.calls import ModelCall, ToolCall
from roundabout._worker.reporter import Reporter
from roundabout.v1 import event_pb2

_MAX_TURNS = 2**32 - 1
_MAX_SELECTIONS = 256

_authority: ContextVar[tuple[Reporter, event_pb2.Authority] | None] = ContextVar(
    "roundabout.authority", default=None
)


def tool_start(
    reporter: Reporter, tool: str, args_json: str, traits: event_pb2.ToolTraits | None
) -> event_pb2.ToolStarted:
    """A call's start, with any pending tool_selected() and the current authority() added."""
    start = event_pb2.ToolStarted(
        call_id=reporter.new_call_id(), tool=tool, args_json=args_json, traits=traits
    )
    if reporter.selections:
        with contextlib.suppress(KeyError, IndexError):
            start.MergeFrom(reporter.selections[tool].popleft())
    if (standing := _authority.get()) and standing[0] is reporter:
        start.authority.CopyFrom(standing[1])
        start.authority.action_type = start.traits.action_type
    return start


class Traffic(Protocol):
    """What instrument() keeps for a worker that has called a model through it."""

    def tool_call(self, start: event_pb2.ToolStarted, wanted: event_pb2.Permit | None) -> ToolCall:
        """A block that is not counted again if the model asked for it."""

    def claim_usage(self, usage: event_pb2.Usage) -> Receipt | None:
        """The receipt of a call with these tokens, if it is reported already. Each matches once."""

    def charge_unfinished(self) -> None:
        """The worker is about to end, so replies that are still being read are charged now."""


class CallMethods:
    _reporter: Reporter
    _traffic: Traffic | None = None

    def tool_call(
        self,
        name: str,
        args: object = None,
        *,
        path: str = "",
        context_digest: str = "",
        turn: int | None = None,
        action: Action | None = None,
        timeout: float | None = None,
        polling: bool = False,
        preview: Sequence[str] | None = None,
        permit: bool = False,
        approval: Approval | None = None,
        reserve_usd: float | None = None,
    ) -> ToolCall:
        """Records the `with` block as a tool call, for where @tool does not fit.

        Entering the block raises Denied if the call needs a permit and does not get one.
        """
        traits = check_traits(action, timeout, polling, preview)
        wanted = check_permit(permit, approval, reserve_usd)
        args_json = "" if args is None else to_json(args)
        start = tool_start(self._reporter, to_name(name) or "unnamed", args_json, traits)
        start.path = to_text(path)
        start.context_digest = to_name(context_digest) or start.context_digest
        start.turn = _turn(turn) or start.turn
        if self._traffic:
            return self._traffic.tool_call(start, wanted)
        return ToolCall(self._reporter, start, wanted, Receipt(self._reporter.notifier))

    def model_call(
        self,
        model: str = "",
        *,
        step: str = "",
        prompt: str = "",
        permit: bool = False,
        reserve_usd: float | None = None,
        reserve_tokens: int | None = None,
    ) -> ModelCall:
        """Records the `with` block as a model call. The prompt is stored only if you pass it."""
        wanted = check_permit(permit, None, reserve_usd, reserve_tokens)
        start = event_pb2.ModelStarted(
            call_id=self._reporter.new_call_id(), model=to_name(model), prompt=to_text(prompt)
        )
        return ModelCall(self._reporter, start, wanted, to_name(step))

    def tool_selected(
        self,
        tool: str,
        *,
        reason: str = "",
        context_digest: str = "",
        policy_version: str = "",
        turn: int | None = None,
    ) -> Receipt:
        """Says why a tool was chosen. Its next call is tied to this, and takes digest and turn."""
        selected = event_pb2.ToolSelected(
            call_id=self._reporter.new_call_id(),
            tool=to_name(tool) or "unnamed",
            reason=to_text(reason),
            context_digest=to_name(context_digest),
            policy_version=to_name(policy_version),
        )
        start = event_pb2.ToolStarted(
            call_id=selected.call_id, context_digest=selected.context_digest, turn=_turn(turn)
        )
        self._reporter.selections.setdefault(selected.tool, deque(maxlen=_MAX_SELECTIONS)).append(
            start
        )
        return self._reporter.report_and_check("tool_selected", selected)

    @contextlib.contextmanager
    def authority(
        self,
        source: str = "",
        *,
        status: ContextStatus | None = None,
        rule: str = "",
        verification_required: bool = False,
    ) -> Iterator[None]:
        """Records the authority for this worker's tool calls in the block."""
        grounds = event_pb2.Authority(
            context_source=to_name(source),
            context_status=check_context_status(status),
            governing_rule=to_name(rule),
            verification_required=bool(verification_required),
        )
        before = _authority.get()
        _authority.set((self._reporter, grounds))
        try:
            yield
        finally:
            _authority.set(before)

    def tools(self) -> list[dict[str, Any]]:
        """The name, description and input_schema of each tool that this worker may call."""
        return tool_definitions.definitions(self._reporter.permissions)


def _turn(turn: int | None) -> int:
    return min(to_count(turn, "turn"), _MAX_TURNS)
