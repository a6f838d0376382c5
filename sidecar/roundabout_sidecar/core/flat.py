"""Records and other messages as plain JSON: the one form that people and scripts see.

The mapping follows the contract's descriptors, so a new field shows up without a change here:

- `args_json` becomes `args` and holds the JSON value itself;
- `raised_at_us` becomes `raised_at`, in ISO 8601 UTC;
- an enum becomes its lower-case name, such as "running";
- a record's body is lifted to the top level, under the names in the tables below.
"""

import re
from collections.abc import Callable
from datetime import datetime, timedelta
from functools import cache
from typing import Any, NamedTuple

import msgspec
from google.protobuf.descriptor import FieldDescriptor
from google.protobuf.message import Message

from roundabout.v1 import event_pb2, record_pb2

Json = dict[str, Any]

# Fields whose own fields are lifted into their parent.
_LIFTED = {
    *("Record.ending", "Record.event", "Record.alert", "Record.guard", "Record.command"),
    *("Record.status", "Record.request", "Record.revision", "Record.run"),
    *("Event.progress", "Event.result", "Event.failed", "Event.request"),
    *(f"Progress.{detail}" for detail in event_pb2.Progress.DESCRIPTOR.fields_by_name),
    *("ToolStarted.authority", "ModelEnded.usage", "Command.worker", "Worker.ref"),
}

# Oneofs that are lifted too, with the key that says which member was set.
_CHOICES = {"Command.kind": "command", "Request.kind": "request"}

_RENAMED = {
    "tool": "tool_name",
    "Result.value_json": "result",
    "Failed.partial_json": "partial_result",
    "Failed.message": "error",
    "ToolFailed.message": "error",
    "CommandStatus.actor": "issued_by",
    "CommandStatus.kind": "command",
    "OpenRequest.kind": "request",
    "Revision.number": "revision",
}

_EPOCH = datetime(1970, 1, 1)
_encode = msgspec.json.Encoder().encode
# Legal in a JSON string, but terminals obey them and some readers take them for line ends.
_CONTROLS = re.compile(rb"\x7f|\xc2[\x80-\x9f]|\xe2\x80[\xa8-\xae]|\xe2\x81[\xa6-\xa9]")


def flatten(record: record_pb2.Record) -> Json:
    """Everything that the record holds. Past the first six keys, empty fields are left out."""
    flat = {"position": 0, "time": None, "owner": "", "run_id": "", "worker_id": "", "type": ""}
    return _add_set_fields(record, flat)


def plain(message: Message) -> Json:
    """Any other message, with every key present: null stands for a field that is not set."""
    if isinstance(message, record_pb2.Record):
        return flatten(message)
    document: Json = {}
    for field in message.DESCRIPTOR.fields:
        rule, value = _rule(field, plain), getattr(message, field.name)
        if rule.lifted:
            document |= plain(value)
        elif field.has_presence and not message.HasField(field.name):
            document[rule.key] = None
        else:
            document[rule.key] = rule.convert(value)
    return document


def json_line(document: Json) -> bytes:
    """One line of UTF-8 without its line end, and with no control character left unescaped."""
    line = _encode(document)
    if line.isascii() and b"\x7f" not in line:
        return line
    return _CONTROLS.sub(lambda found: b"\\u%04x" % ord(found[0].decode()), line)


def iso_time(time_us: int) -> str | None:
    """None for 0, which means never, and for a time outside the years 1 to 9999."""
    try:
        moment = _EPOCH + timedelta(microseconds=time_us)
    except OverflowError:
        return None
    return moment.isoformat(timespec="microseconds") + "Z" if time_us else None


class _Rule(NamedTuple):
    key: str
    convert: Callable[[Any], Any]
    lifted: bool = False


def _add_set_fields(message: Message, flat: Json) -> Json:
    for field, value in message.ListFields():
        key, convert, lifted = _rule(field, _sparse)
        if key:
            flat[key] = convert(value)
        if lifted:
            _add_set_fields(value, flat)
    return flat


def _sparse(message: Message) -> Json:
    return _add_set_fields(message, {})


@cache
def _rule(field: Any, nested: Callable[[Message], Json]) -> _Rule:
    name, parent = field.name, field.containing_type.name
    if f"{parent}.{name}" in _LIFTED:
        return _Rule("", _same, lifted=True)
    if field.containing_oneof and (key := _CHOICES.get(f"{parent}.{field.containing_oneof.name}")):
        return _Rule(key, lambda _: name, lifted=True)
    convert: Callable[[Any], Any]
    if name.endswith("_json"):
        key, convert = name.removesuffix("_json"), _json_value
    elif name == "time_us" or name.endswith("_at_us"):
        key, convert = name.removesuffix("_us"), iso_time
    else:
        key, convert = name, _converter(field, nested)
    return _Rule(_RENAMED.get(f"{parent}.{name}") or _RENAMED.get(name, key), convert)


def _converter(field: Any, nested: Callable[[Message], Json]) -> Callable[[Any], Any]:
    if field.type == FieldDescriptor.TYPE_FIXED64:
        # A hash, which a reader with only floats would round.
        return "{:016x}".format
    if field.enum_type:
        prefix = field.enum_type.values[0].name.removesuffix("UNSPECIFIED")
        names = {v.number: v.name.removeprefix(prefix).lower() for v in field.enum_type.values}
        return lambda number: names.get(number, number) if number else None
    if field.message_type and field.message_type.GetOptions().map_entry:
        return lambda entries: dict(sorted(entries.items()))
    if field.message_type:
        return nested if field.has_presence else lambda items: [nested(item) for item in items]
    return list if field.default_value == [] else _same


def _json_value(text: str) -> msgspec.Raw | None:
    # Passed through unparsed, so numbers keep every digit. A bare line end can only be spacing.
    return msgspec.Raw(text.replace("\n", " ").replace("\r", " ")) if text else None


def _same(value: Any) -> Any:
    return value
