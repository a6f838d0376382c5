"""The @tool decorator."""

import functools
import inspect
from collections.abc import Callable, Sequence
from typing import Any, TypeVar, cast, overload

from roundabout._calls import ToolCall
from roundabout._options import Action, check_traits
from roundabout._values import to_json, to_name
from roundabout._worker import Worker, current
from roundabout.v1 import event_pb2

Function = TypeVar("Function", bound=Callable[..., Any])
Namer = Callable[[tuple[Any, ...], dict[str, Any]], dict[str, Any]]


@overload
def tool(function: Function, /) -> Function: ...


@overload
def tool(
    *,
    name: str | None = None,
    action: Action | None = None,
    timeout: float | None = None,
    polling: bool = False,
    preview: Sequence[str] | None = None,
) -> Callable[[Function], Function]: ...


def tool(
    function: Function | None = None,
    /,
    *,
    name: str | None = None,
    action: Action | None = None,
    timeout: float | None = None,
    polling: bool = False,
    preview: Sequence[str] | None = None,
) -> Function | Callable[[Function], Function]:
    """Records each call of a function in the current worker. With no worker it is a plain call.

    timeout is the seconds after which a call counts as stuck; polling marks a tool that is meant
    to be called repeatedly; preview names the only arguments that summaries may show.
    """
    traits = check_traits(action, timeout, polling, preview)

    def decorate(function: Function) -> Function:
        if not callable(function):
            raise ValueError(f"@tool takes a function, not {function!r}; to name it, use name=")
        tool_name = to_name(name or getattr(function, "__name__", type(function).__name__))
        return cast(Function, _wrap(function, tool_name, traits))

    return decorate if function is None else decorate(function)


def _wrap(
    function: Callable[..., Any], name: str, traits: event_pb2.ToolTraits | None
) -> Callable[..., Any]:
    name_arguments = _argument_namer(function)

    def begin(worker: Worker, args: tuple[Any, ...], kwargs: dict[str, Any]) -> ToolCall:
        reporter = worker._reporter
        start = event_pb2.ToolStarted(
            call_id=reporter.new_call_id(),
            tool=name,
            args_json=to_json(name_arguments(args, kwargs)),
            traits=traits,
        )
        return ToolCall(reporter, start)

    def call_sync(*args: Any, **kwargs: Any) -> Any:
        if (worker := current()) is None:
            return function(*args, **kwargs)
        with begin(worker, args, kwargs) as call:
            value = function(*args, **kwargs)
            call.result(value)
        return value

    async def call_async(*args: Any, **kwargs: Any) -> Any:
        if (worker := current()) is None:
            return await function(*args, **kwargs)
        with begin(worker, args, kwargs) as call:
            value = await function(*args, **kwargs)
            call.result(value)
        return value

    is_async = any(map(inspect.iscoroutinefunction, (function, type(function).__call__)))
    return functools.wraps(function)(call_async if is_async else call_sync)


def _argument_namer(function: Callable[..., Any]) -> Namer:
    """Does the work of Signature.bind(), which would cost more than the rest of the call."""
    try:
        parameters = list(inspect.signature(function).parameters.values())
    except (TypeError, ValueError):
        parameters = []
    names = [p.name for p in parameters if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)]
    rest = next((p.name for p in parameters if p.kind is p.VAR_POSITIONAL), "args")
    receiver = names[0] if names and names[0] in ("self", "cls") else None

    def name_arguments(args: tuple[Any, ...], kwargs: dict[str, Any]) -> dict[str, Any]:
        named = dict(zip(names, args, strict=False), **kwargs)
        if len(args) > len(names):
            named[rest] = args[len(names) :]
        if receiver:
            named.pop(receiver, None)
        return named

    return name_arguments
