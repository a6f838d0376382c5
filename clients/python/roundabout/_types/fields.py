"""The fields of dataclasses, attrs classes and Pydantic models that may be recorded."""

import dataclasses
from typing import Any


def is_pydantic_model(value: object) -> bool:
    return hasattr(type(value), "__pydantic_fields_set__")


def hidden_fields(kind: Any) -> set[str]:
    """Those that the class marks to stay out of logs or dumps."""
    hidden = set()
    if dataclasses.is_dataclass(kind):
        hidden = {field.name for field in dataclasses.fields(kind) if not field.repr}
    for table in ("__pydantic_fields__", "model_fields", "model_computed_fields"):
        if isinstance(fields := getattr(kind, table, None), dict):
            for name, field in fields.items():
                if not getattr(field, "repr", True) or getattr(field, "exclude", None) is True:
                    hidden.add(name)
    return hidden


def shown_fields(value: Any) -> dict[str, Any] | None:
    """The other fields by name, or None if the value is of no such class."""
    kind = type(value)
    if dataclasses.is_dataclass(kind):
        names = [field.name for field in dataclasses.fields(kind)]
    elif is_pydantic_model(value):
        names = [*vars(value), *(value.model_extra or ())]
    elif _has_attrs_repr(kind):
        return {
            field.name: field.repr(getattr(value, field.name))
            if callable(field.repr)
            else getattr(value, field.name)
            for field in kind.__attrs_attrs__
            if field.repr
        }
    else:
        return None
    hidden = hidden_fields(kind)
    return {name: getattr(value, name) for name in names if name not in hidden}


def _has_attrs_repr(kind: type) -> bool:
    """A hand-written repr may hide fields that are not marked, so such a class keeps its repr."""
    code = getattr(kind.__repr__, "__code__", None)
    return hasattr(kind, "__attrs_attrs__") and getattr(code, "co_filename", "").startswith(
        "<attrs generated"
    )
