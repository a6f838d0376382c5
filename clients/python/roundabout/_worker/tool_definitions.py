"""Tool definitions for a model: from policy, or from a function's signature."""

import copy
import dataclasses
import enum
import inspect
import json
import os
import re
import types
import typing
from collections.abc import Callable, Collection, Mapping
from typing import Annotated, Any, Literal, NamedTuple

from roundabout._types.permissions import Permissions

Schema = dict[str, Any]

_TYPES: dict[object, str] = {
    str: "string",
    bool: "boolean",
    int: "integer",
    float: "number",
    type(None): "null",
}
_MAX_DEPTH = 8
_SECTION = re.compile(r"^(?:Args|Arguments|Returns|Raises|Yields):$", re.MULTILINE)


class Declared(NamedTuple):
    function: Callable[..., Any]
    description: str | None
    schema: Mapping[str, Any] | None


# By name. Schemas are derived lazily, so that forward references can be resolved.
declared: dict[str, Declared] = {}


def definitions(permissions: Permissions) -> list[dict[str, Any]]:
    found = {
        name: _define(name, tool)
        for name, tool in declared.copy().items()
        if permissions.holds(name)
    }
    for spec in permissions.catalogue.specs:
        if permissions.holds(spec.name):
            bare = {"name": spec.name, "description": "", "input_schema": {"type": "object"}}
            definition = found.setdefault(spec.name, bare)
            definition["description"] = spec.description or definition["description"]
            if spec.schema_json:
                definition["input_schema"] = json.loads(spec.schema_json)
    return [found[name] for name in sorted(found)]


def _define(name: str, tool: Declared) -> dict[str, Any]:
    doc = inspect.getdoc(tool.function) or ""
    description = _SECTION.split(doc)[0].strip() if tool.description is None else tool.description
    if tool.schema is not None:
        schema = copy.deepcopy(dict(tool.schema))
    else:
        schema = _arguments(tool.function, 0)
        for argument, part in schema["properties"].items():
            if note := re.search(rf"^\s+{argument}(?: \(.*?\))?: (.+)", doc, re.MULTILINE):
                part.setdefault("description", note[1])
    return {"name": name, "description": description, "input_schema": schema}


def _arguments(function: Callable[..., Any], depth: int) -> Schema:
    try:
        parameters = inspect.signature(function).parameters
    except (TypeError, ValueError):
        return {"type": "object", "properties": {}}
    scope = getattr(inspect.getmodule(function), "__dict__", {})
    properties, required = {}, []
    for name, each in parameters.items():
        if name in ("self", "cls") or each.kind in (each.VAR_POSITIONAL, each.VAR_KEYWORD):
            continue
        properties[name] = _schema(_resolved(each.annotation, scope), depth + 1)
        if each.default is each.empty:
            required.append(name)
        elif type(each.default) in _TYPES:
            properties[name]["default"] = each.default
    return {"type": "object", "properties": properties, "required": required}


def _resolved(annotation: object, scope: dict[str, Any]) -> object:
    """Resolves one annotation, so that an undefined name does not affect the others."""
    holder = types.SimpleNamespace(__annotations__={"it": annotation})
    try:
        return typing.get_type_hints(holder, scope, include_extras=True)["it"]
    except (NameError, AttributeError, SyntaxError, TypeError):
        return Any


def _schema(hint: Any, depth: int) -> Schema:
    """An unsupported type gets the empty schema, which accepts anything."""
    origin, parts = typing.get_origin(hint) or hint, typing.get_args(hint)
    if depth > _MAX_DEPTH:
        return {}
    if origin is Annotated:
        notes = [{"description": note} for note in parts[1:] if isinstance(note, str)]
        return _schema(parts[0], depth) | (notes[0] if notes else {})
    if origin is Literal:
        return {"enum": [getattr(part, "value", part) for part in parts]}
    if origin in (typing.Union, types.UnionType):
        return {"anyOf": [_schema(part, depth + 1) for part in parts]}
    if not isinstance(origin, type):
        return {}
    if issubclass(origin, enum.Enum):
        return {"enum": [get_or_add.value for get_or_add in origin]}
    if origin in _TYPES:
        return {"type": _TYPES[origin]}
    if issubclass(origin, str | bytes | os.PathLike):
        return {"type": "string"}
    if dataclasses.is_dataclass(origin) or hasattr(origin, "model_fields"):
        return _arguments(origin, depth)
    if issubclass(origin, Mapping):
        values = {"additionalProperties": _schema(parts[1], depth + 1)} if parts[1:] else {}
        return {"type": "object", **values}
    if issubclass(origin, Collection):
        uniform = len(set(parts) - {...}) == 1
        return {"type": "array", "items": _schema(parts[0], depth + 1) if uniform else {}}
    return {}
