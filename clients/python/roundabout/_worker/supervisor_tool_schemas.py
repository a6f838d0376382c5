"""The supervisor's tools as a model sees them, and the check of what it sends back."""

import json
from collections.abc import Mapping
from typing import Any, NamedTuple

Schema = dict[str, Any]


class Definition(NamedTuple):
    description: str
    properties: dict[str, Schema]
    required: tuple[str, ...] = ()

    @property
    def schema(self) -> Schema:
        return {
            "type": "object",
            "properties": self.properties,
            "required": list(self.required),
            "additionalProperties": False,
        }


def _of(kind: str, description: str) -> Schema:
    schema: Schema = {"type": kind, "description": description}
    return schema | {"items": {"type": "string"}} if kind == "array" else schema


_WORKER = _of("string", "The worker's id, as spawn gave it.")
_REASON = _of("string", "Why. The worker is told.")

DEFINITIONS = {
    "spawn": Definition(
        "Start a worker on a task, in the background. Returns its id at once; "
        "call wait to get its result.",
        {
            "task": _of("string", "The whole task. The worker sees nothing of this conversation."),
            "name": _of("string", "What sort of worker to start, such as researcher."),
            "budget_usd": _of("number", "The most it may spend, set aside from your own budget."),
            "timeout_seconds": _of("number", "It is stopped after this long."),
            "grants": _of("array", "The tools or grant sets it may use. Default: the same as you."),
        },
        ("task",),
    ),
    "wait": Definition(
        "Wait until workers finish or one asks something, and return how each stands. "
        "After a question, trouble or a timeout they carry on, and you can wait again.",
        {
            "workers": _of("array", "Their ids. Default: all whose results you have not had."),
            "timeout_seconds": _of("number", "Stop waiting after this long."),
            "wake_on_trouble": _of(
                "boolean",
                "Also return when one is stuck, looping, lost or at a limit, or never starts. "
                "Each problem ends only one wait.",
            ),
        },
    ),
    "peek": Definition(
        "See what a worker is doing now, without waiting.", {"worker": _WORKER}, ("worker",)
    ),
    "steer": Definition(
        "Send a running worker a message, which it reads at its next turn.",
        {"worker": _WORKER, "text": _of("string", "The message.")},
        ("worker", "text"),
    ),
    "answer": Definition(
        "Answer a worker's question, or approve or deny its tool call.",
        {
            "request_id": _of("string", "The request's id, as wait gave it."),
            "text": _of("string", "The answer, or your reason for approving or denying."),
            "decision": _of("string", "Default: answer. A tool call needs approve or deny.")
            | {"enum": ["answer", "approve", "deny"]},
        },
        ("request_id", "text"),
    ),
    "cancel": Definition(
        "Stop a worker and all the workers under it. Its partial work comes through wait.",
        {
            "worker": _WORKER,
            "reason": _REASON,
            "force": _of("boolean", "Also end the calls that they are in. Use it if they hang."),
        },
        ("worker",),
    ),
    "interrupt": Definition(
        "End one call of a worker, such as a tool that hangs. "
        "The worker gets your reason as the call's error, and carries on.",
        {
            "worker": _WORKER,
            "reason": _REASON,
            "call_id": _of("string", "The call's id, as peek gave it. Default: the oldest call."),
        },
        ("worker",),
    ),
    "pause": Definition(
        "Hold a worker and all the workers under it before their next calls. Nothing is lost.",
        {"worker": _WORKER, "reason": _REASON},
        ("worker",),
    ),
    "resume": Definition("Let a paused worker carry on.", {"worker": _WORKER}, ("worker",)),
    "limit": Definition(
        "Raise or lower a worker's limits. Each is a total that includes what it has used. "
        "A worker that was paused at the old limit carries on.",
        {
            "worker": _WORKER,
            "budget_usd": _of("number", "The most it may spend, out of your own budget."),
            "max_tokens": _of("integer", "The most tokens."),
            "max_turns": _of("integer", "The most model calls."),
            "max_calls": _of("integer", "The most tool calls."),
            "timeout_seconds": _of("number", "It is stopped this long after it started."),
        },
        ("worker",),
    ),
    "retry": Definition(
        "Start a worker that failed, was lost or was cancelled again, from its last checkpoint. "
        "Call wait to get its result.",
        {"worker": _WORKER},
        ("worker",),
    ),
}


def check_arguments(name: str, arguments: object) -> dict[str, Any]:
    """Raises ValueError, with a message that tells the model how to fix its call."""
    if name not in DEFINITIONS:
        raise ValueError(f"there is no tool {name!r}; the tools are {', '.join(DEFINITIONS)}")
    definition = DEFINITIONS[name]
    if isinstance(arguments, str):
        try:
            arguments = json.loads(arguments or "{}")
        except (ValueError, RecursionError) as error:
            raise ValueError(f"the arguments are not JSON: {error}") from None
    if not isinstance(arguments, Mapping):
        raise ValueError("the arguments must be a JSON object")
    given = {key: value for key, value in arguments.items() if value is not None}
    for key in definition.required:
        if key not in given:
            raise ValueError(f"{name} needs {key}")
    for key, value in given.items():
        if not (schema := definition.properties.get(key)):
            raise ValueError(f"{name} takes {', '.join(definition.properties)}, and not {key!r}")
        _check_value(key, value, schema)
    return given


def _check_value(key: str, value: object, schema: Schema) -> None:
    if "enum" in schema:
        fits, wanted = value in schema["enum"], f"one of {', '.join(schema['enum'])}"
    elif schema["type"] == "array":
        fits = isinstance(value, list) and all(isinstance(item, str) for item in value)
        wanted = "a list of strings"
    elif schema["type"] == "number":
        fits, wanted = type(value) in (int, float), "a number"
    elif schema["type"] == "integer":
        fits, wanted = type(value) is int, "a whole number"
    elif schema["type"] == "boolean":
        fits, wanted = isinstance(value, bool), "true or false"
    else:
        fits, wanted = isinstance(value, str), "a string"
    if not fits:
        raise ValueError(f"{key} must be {wanted}")
