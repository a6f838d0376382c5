"""Records and other messages as plain JSON: the one form that people and scripts see.

The mapping follows the contract's descriptors, so a new field shows up without a change here:

- `args_json` becomes `args` and holds the JSON value itself;
- `raised_at_us` becomes `raised_at`, in ISO 8601 UTC;
- an enum becomes its lower-case name, such as "running";
- a record's body is lifted to the top level, under the names in the tables below.

`unflatten` goes back by the same rules.
"""

import re
from collections.abc import Callable, Iterator
from datetime import UTC, datetime, timedelta
from functools import cache, reduce
from typing import Any, NamedTuple

import msgspec
from google.protobuf.descriptor import FieldDescriptor
from google.protobuf.message import Message

from roundabout.v1 import event_pb2, record_pb2
from roundabout_sidecar.records.types import TYPES

Json = dict[str, Any]
_Path = tuple[str, ...]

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
    "Failed.still_running": "still_running_calls",
    "Failed.message": "error",
    "ToolFailed.message": "error",
    "CommandStatus.actor": "issued_by",
    "CommandStatus.kind": "command",
    "OpenRequest.kind": "request",
    "Revision.number": "revision",
}

# A stored event leaves these to its record.
_NOT_STORED = {"Event.owner", "Event.run_id", "Event.worker_id", "Event.time_us"}

_KINDS = {
    FieldDescriptor.TYPE_STRING: "text",
    FieldDescriptor.TYPE_ENUM: "text",
    FieldDescriptor.TYPE_FIXED64: "text",
    FieldDescriptor.TYPE_BOOL: "flag",
    FieldDescriptor.TYPE_DOUBLE: "fraction",
    FieldDescriptor.TYPE_UINT64: "unsigned",
}

_EPOCH = datetime(1970, 1, 1)
_encode = msgspec.json.Encoder().encode
_decode_keys = msgspec.json.Decoder(dict[str, msgspec.Raw]).decode
# Legal in a JSON string, but terminals obey them and some readers take them for line ends.
_CONTROLS = re.compile(rb"\x7f|\xc2[\x80-\x9f]|\xe2\x80[\xa8-\xae]|\xe2\x81[\xa6-\xa9]")


def flatten(record: record_pb2.Record) -> Json:
    """Everything that the record holds. Past the first six keys, empty fields are left out."""
    flat = {"position": 0, "time": None, "owner": "", "run_id": "", "worker_id": "", "type": ""}
    return _add_set_fields(record, flat)


def unflatten(line: str | bytes) -> record_pb2.Record:
    """The record that a flat line stands for. Raises ValueError, naming the key at fault."""
    flat = _decode_keys(line)
    flat.pop("cursor", None)
    record_type, command, request = (
        str(msgspec.json.decode(flat.get(key, b'""'))) for key in ("type", *_CHOICES.values())
    )
    if record_type not in TYPES:
        raise ValueError(f"type: {record_type[:64]!r} is not known to this version")
    record = record_pb2.Record()
    body = tuple(filter(None, TYPES[record_type].body.split(".")))
    kind = {"command": command, "event.request": request}.get(TYPES[record_type].body)
    if kind is not None:
        kinds = _descend(record, body).DESCRIPTOR.oneofs_by_name["kind"].fields
        if kind not in (field.name for field in kinds):
            raise ValueError(f"{body[-1]}: {kind[:64]!r} is not known to this version")
        body = (*body, kind)
    _descend(record, body).SetInParent()
    _fill(record, flat, body)
    return record


@cache
def flat_keys() -> dict[str, str]:
    """Every key of a flat record, as text, json, time, flag, fraction, integer or unsigned."""
    keys = dict.fromkeys(flatten(record_pb2.Record()), "text")
    for _, field in _leaves(record_pb2.Record.DESCRIPTOR, None):
        rule = _rule(field, _sparse)
        keys[rule.key] = "text" if rule.lifted else _kind(field)
    return keys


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


def json_line(document: object) -> bytes:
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
    elif _kind(field) == "time":
        key, convert = name.removesuffix("_us"), iso_time
    else:
        key, convert = name, _converter(field, nested)
    return _Rule(_RENAMED.get(f"{parent}.{name}") or _RENAMED.get(name, key), convert)


def _converter(field: Any, nested: Callable[[Message], Json]) -> Callable[[Any], Any]:
    if field.type == FieldDescriptor.TYPE_FIXED64:
        # A hash, which a reader with only floats would round.
        return "{:016x}".format
    if field.enum_type:
        names = _enum_names(field)
        return lambda number: names.get(number, number) if number else None
    if field.message_type and field.message_type.GetOptions().map_entry:
        return lambda entries: dict(sorted(entries.items()))
    if field.message_type:
        return nested if field.has_presence else lambda items: [nested(item) for item in items]
    return list if field.default_value == [] else _same


def _json_value(text: str) -> msgspec.Raw | None:
    # Passed through unparsed, so numbers keep every digit. A bare line end can only be spacing.
    return msgspec.Raw(text.replace("\n", " ").replace("\r", " ").strip()) if text else None


def _enum_names(field: Any) -> dict[int, str]:
    prefix = field.enum_type.values[0].name.removesuffix("UNSPECIFIED")
    return {v.number: v.name.removeprefix(prefix).lower() for v in field.enum_type.values}


@cache
def _kind(field: Any) -> str:
    if field.name.endswith("_json") or field.message_type or field.default_value == []:
        return "json"
    if field.name == "time_us" or field.name.endswith("_at_us"):
        return "time"
    return _KINDS.get(field.type, "integer")


def _leaves(descriptor: Any, body: _Path | None, path: _Path = ()) -> Iterator[tuple[_Path, Any]]:
    """Each field that has a key, with the path to its message. A body of None stands for all."""
    for field in descriptor.fields:
        rule, below = _rule(field, _sparse), (*path, field.name)
        is_alternative = rule.lifted and field.containing_oneof
        if is_alternative and body is not None and body[: len(below)] != below:
            continue
        if rule.key and f"{descriptor.name}.{field.name}" not in _NOT_STORED:
            yield path, field
        if rule.lifted:
            yield from _leaves(field.message_type, body, below)


@cache
def _places(descriptor: Any, body: _Path) -> dict[str, list[tuple[_Path, Any]]]:
    """A key has several places where a body repeats its record, as with a call's tool."""
    places: dict[str, list[tuple[_Path, Any]]] = {}
    for path, field in _leaves(descriptor, body):
        rule = _rule(field, _sparse)
        places.setdefault(rule.key, []).extend([] if rule.lifted else [(path, field)])
    return places


def _descend(message: Any, path: _Path) -> Any:
    return reduce(getattr, path, message)


def _fill(message: Message, flat: dict[str, msgspec.Raw], body: _Path = ()) -> None:
    places = _places(message.DESCRIPTOR, body)
    for key, raw in flat.items():
        if key not in places and bytes(raw) != b"null":
            raise ValueError(f"{key[:64]}: no such key in this type of record")
        try:
            for path, field in places.get(key, ()):
                _set(_descend(message, path), field, raw)
        except (ValueError, TypeError, OverflowError) as error:
            raise ValueError(f"{key}: {error}") from None


def _set(message: Message, field: Any, raw: msgspec.Raw) -> None:
    name, decode = field.name, msgspec.json.decode
    if name.endswith("_json"):
        setattr(message, name, bytes(raw).decode())
    elif bytes(raw) == b"null":
        return
    elif _kind(field) != "json":
        setattr(message, name, _scalar(field, raw))
    elif not field.message_type:
        getattr(message, name).extend(decode(raw, type=list[str]))
    elif field.message_type.GetOptions().map_entry:
        getattr(message, name).update(decode(raw, type=dict[str, str | int]))
    elif field.has_presence:
        getattr(message, name).SetInParent()
        _fill(getattr(message, name), _decode_keys(raw))
    else:
        for item in decode(raw, type=list[dict[str, msgspec.Raw]]):
            _fill(getattr(message, name).add(), item)


def _scalar(field: Any, raw: msgspec.Raw) -> Any:
    if _kind(field) == "time":
        moment = msgspec.json.decode(raw, type=datetime)
        utc = moment.astimezone(UTC).replace(tzinfo=None) if moment.tzinfo else moment
        return (utc - _EPOCH) // timedelta(microseconds=1)
    if field.type == FieldDescriptor.TYPE_FIXED64:
        return int(msgspec.json.decode(raw, type=str), 16)
    value = msgspec.json.decode(raw)
    if field.enum_type and isinstance(value, str):
        return next((n for n, name in _enum_names(field).items() if name == value), value)
    return value


def _same(value: Any) -> Any:
    return value
