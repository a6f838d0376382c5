"""The @tool decorator."""

import functools
import inspect
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple, TypeVar, cast, overload

from roundabout._types.interruptible import outside
from roundabout._types.options import Action, Approval, check_permit, check_traits
from roundabout._types.values import to_json, to_name, to_text
from roundabout._worker import tool_definitions
from roundabout._worker.call_methods import tool_start
from roundabout._worker.callers import find_caller
from roundabout._worker.calls import ToolCall
from roundabout._worker.interrupts import blocking
from roundabout._worker.recording import Recording, relay_async
from roundabout._worker.worker import Worker
from roundabout.requires import Requirement, _listed, _unmet
from roundabout.v1 import event_pb2

Function = TypeVar("Function", bound=Callable[..., Any])
Namer = Callable[[tuple[Any, ...], dict[str, Any]], dict[str, Any]]

_PIECE_CHARS = 1 << 20
_MARK = "_roundabout_tool"
# Context objects that frameworks pass to tools. They hold the whole run, so are not recorded.
_FRAMEWORK_CONTEXT = re.compile(r"\b(RunContext|RunContextWrapper|ToolContext|ToolRuntime)\b")


class _Settings(NamedTuple):
    traits: event_pb2.ToolTraits | None
    permit: event_pb2.Permit | None
    requirements: list[Requirement]
    # Names of arguments.
    path: str | None
    bytes_written: str | None


class _UnconfiguredCall(ToolCall):
    """A call that will not run. It skips approval, but is still denied if not granted."""

    __slots__ = ()

    def _permit(self) -> event_pb2.Permit | None:
        return None if self._reporter.permissions.holds(self._start.tool) else super()._permit()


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
    description: str | None = None,
    schema: Mapping[str, Any] | None = None,
    permit: bool = False,
    approval: Approval | None = None,
    reserve_usd: float | None = None,
    requires: Requirement | str | Iterable[Requirement | str] = (),
    path: str | None = None,
    bytes_written: str | None = None,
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
    description: str | None = None,
    schema: Mapping[str, Any] | None = None,
    permit: bool = False,
    approval: Approval | None = None,
    reserve_usd: float | None = None,
    requires: Requirement | str | Iterable[Requirement | str] = (),
    path: str | None = None,
    bytes_written: str | None = None,
) -> Function | Callable[[Function], Function]:
    """Records each call of a function in the current worker, and a generator's to its end.

    Where no worker is current, the call belongs to the process's only live worker. In a process
    with no worker it is a plain call.

    timeout is the seconds after which a call counts as stuck; polling marks a tool that is meant
    to be called repeatedly; preview names the only arguments that summaries may show.

    permit, approval and reserve_usd make each call ask first, and raise Denied if refused. With
    `requires` unmet, a call returns a "not_configured" failure instead of running. path and
    bytes_written name the arguments that hold the file's path and what is written to it.
    """
    if schema is not None and not isinstance(schema, Mapping):
        raise ValueError(f"schema must be a JSON Schema as a dict, not {schema!r}")
    settings = _Settings(
        check_traits(action, timeout, polling, preview),
        check_permit(permit, approval, reserve_usd),
        _listed(requires),
        path,
        bytes_written,
    )

    def decorate(function: Function) -> Function:
        if isinstance(method := cast(object, function), staticmethod | classmethod):
            return cast(Function, type(method)(decorate(cast(Function, method.__func__))))
        if not callable(function):
            raise ValueError(f"@tool takes a function, not {function!r}; to name it, use name=")
        tool_name = to_name(name or getattr(function, "__name__", type(function).__name__))
        for argument in filter(None, (path, bytes_written)):
            if argument not in inspect.signature(function).parameters:
                raise ValueError(f"{tool_name} has no argument named {argument!r}")
        blocking.adopt_imported_sleep(function)
        tool_definitions.declared[tool_name] = tool_definitions.Declared(
            function, description, schema
        )
        return cast(Function, _wrap(function, tool_name, settings))

    return decorate if function is None else decorate(function)


def _wrap(function: Callable[..., Any], name: str, settings: _Settings) -> Callable[..., Any]:
    name_arguments = _argument_namer(function)
    traits, permit, requirements, path, bytes_written = settings

    def prepare(
        args: tuple[Any, ...], kwargs: dict[str, Any], envelope: dict[str, Any] | None
    ) -> Recording | None:
        def begin(worker: Worker) -> ToolCall:
            named = name_arguments(args, kwargs)
            start = tool_start(worker._reporter, name, to_json(named), traits)
            if path and named.get(path) is not None:
                start.path = to_text(named[path])
            call = (_UnconfiguredCall if envelope else ToolCall)(worker._reporter, start, permit)
            if envelope:
                call._failure = {
                    "error_type": "not_configured",
                    "message": envelope["user_message"],
                }
            if bytes_written:
                call._bytes_written = _size_of(named.get(bytes_written))
            return call

        caller = find_caller(name, asks=permit is not None and not envelope)
        return Recording(caller, begin) if caller else None

    def not_configured() -> dict[str, Any] | None:
        if not (problems := _unmet(requirements)):
            return None
        message = to_text(f"{name} is not configured. {problems}")
        return {"ok": False, "error_type": "not_configured", "user_message": message}

    def call_sync(*args: Any, **kwargs: Any) -> Any:
        envelope = not_configured() if requirements else None
        if (recording := prepare(args, kwargs, envelope)) is None:
            return envelope or function(*args, **kwargs)
        if is_async_generator and not envelope:
            # Its permit is awaited at the first item, which leaves the event loop free.
            return relay_async(recording, function(*args, **kwargs), started=False)
        recording.start()
        try:
            with recording.caller.acting():
                value = envelope or outside(function, *args, **kwargs)
        except BaseException as error:
            recording.end(error)
            raise
        return recording.finish(value)

    async def call_async(*args: Any, **kwargs: Any) -> Any:
        envelope = not_configured() if requirements else None
        if (recording := prepare(args, kwargs, envelope)) is None:
            return envelope or await function(*args, **kwargs)
        await recording.start_async()
        try:
            with recording.caller.acting():
                value = envelope or await function(*args, **kwargs)
        except BaseException as error:
            recording.end(error)
            raise
        return recording.finish(value)

    is_async_generator = any(map(inspect.isasyncgenfunction, (function, type(function).__call__)))
    is_async = any(map(inspect.iscoroutinefunction, (function, type(function).__call__)))
    wrapper = functools.wraps(function)(call_async if is_async else call_sync)
    setattr(wrapper, _MARK, True)
    return wrapper


def records_itself(function: object) -> bool:
    """Whether @tool made this function, or one that it wraps."""
    return hasattr(function, _MARK)


def _size_of(content: object) -> int:
    if isinstance(content, str):
        pieces = (content[at : at + _PIECE_CHARS] for at in range(0, len(content), _PIECE_CHARS))
        return sum(len(piece.encode(errors="replace")) for piece in pieces)
    return len(content) if isinstance(content, bytes | bytearray) else 0


def _argument_namer(function: Callable[..., Any]) -> Namer:
    """Does the work of Signature.bind(), which would cost more than the rest of the call."""
    try:
        parameters = list(inspect.signature(function).parameters.values())
    except (TypeError, ValueError):
        parameters = []
    names = [p.name for p in parameters if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)]
    rest = next((p.name for p in parameters if p.kind is p.VAR_POSITIONAL), "args")
    hidden = [name for name in names[:1] if name in ("self", "cls")]
    hidden += [p.name for p in parameters if _FRAMEWORK_CONTEXT.search(str(p.annotation))]

    def name_arguments(args: tuple[Any, ...], kwargs: dict[str, Any]) -> dict[str, Any]:
        named = dict(zip(names, args, strict=False), **kwargs)
        if len(args) > len(names):
            named[rest] = args[len(names) :]
        for name in hidden:
            named.pop(name, None)
        return named

    return name_arguments
