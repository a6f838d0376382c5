import json
import re
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from roundabout.v1 import record_pb2, state_pb2
from roundabout_sidecar.records.json_codec import (
    flat_keys,
    flatten,
    json_line,
    plain,
    unflatten,
)
from roundabout_sidecar.records.types import TYPES


def through_json(document):
    return json.loads(json_line(document))


def test_a_call_is_one_flat_line():
    call = {
        "tool": "add",
        "args_json": '{\r\n "n": 123456789012345678901234567890, "s": "a\u2028\x9b"}',
        "authority": {"context_status": "CONTEXT_STATUS_STALE"},
    }
    record = record_pb2.Record(
        position=7,
        time_us=1_000_001,
        type="worker_tool_started",
        fingerprint=2**64 - 1,
        event={"seq": 2, "progress": {"tool_started": call}},
    )
    assert json_line(flatten(record)).decode().isprintable()
    assert through_json(flatten(record)) == {
        "position": 7,
        "time": "1970-01-01T00:00:01.000001Z",
        "owner": "",
        "run_id": "",
        "worker_id": "",
        "type": "worker_tool_started",
        "fingerprint": "ffffffffffffffff",
        "seq": 2,
        "tool_name": "add",
        "args": {"n": 123456789012345678901234567890, "s": "a\u2028\x9b"},
        "context_status": "stale",
    }


def test_an_explicit_false_or_zero_is_kept():
    ending = {"tool_completed": {"is_error": False, "cost_micro_usd": 0}}
    flat = flatten(record_pb2.Record(event={"progress": ending}))
    assert (flat["is_error"], flat["cost_micro_usd"]) == (False, 0)


def test_a_time_beyond_the_calendar_is_null():
    assert flatten(record_pb2.Record(time_us=2**63 - 1))["time"] is None


def test_other_messages_have_every_key():
    worker = through_json(plain(state_pb2.Worker(ref={"run_id": "r"}, state="WORKER_STATE_LOST")))
    assert (worker["run_id"], worker["state"]) == ("r", "lost")
    assert (worker["ended_at"], worker["fraction"], worker["alerts"]) == (None, None, [])


def leaves(descriptor, path=()):
    """The path to every field below a message."""
    for field in descriptor.fields:
        nested = field.message_type and field.has_presence and field.message_type.fields
        yield from leaves(field.message_type, (*path, field)) if nested else [(*path, field)]


def record_with(path):
    record = message = record_pb2.Record()
    for field in path[:-1]:
        message = getattr(message, field.name)
    field, current = path[-1], getattr(message, path[-1].name)
    if field.message_type and field.message_type.GetOptions().map_entry:
        current["key"] += type(current["key"])(1)
    elif field.message_type:
        current.SetInParent() if field.has_presence else current.add()
    elif field.default_value == []:
        current.append("1")
    else:
        setattr(message, field.name, type(current)(1))
    return record


def can_meet(first, second):
    fork = next((a, b) for a, b in zip(first, second, strict=False) if a != b)
    return fork[0].containing_oneof is None or fork[0].containing_oneof != fork[1].containing_oneof


def test_no_field_of_the_contract_is_lost_or_hides_another():
    # A body may repeat these from its record.
    repeats = {"owner", "run_id", "worker_id", "time_us", "tool", "actor"}
    paths = list(leaves(record_pb2.Record.DESCRIPTOR))
    for path in paths:
        name = ".".join(field.name for field in path)
        assert flatten(record_with(path)) != flatten(record_pb2.Record()), name
        for other in paths:
            if other != path and can_meet(path, other) and other[-1].name not in repeats:
                others = record_with(other)
                both = record_with(other)
                both.MergeFrom(record_with(path))
                assert json_line(flatten(both)) != json_line(flatten(others)), name


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ({"alert": {"kind": "stuck"}}, {"kind": "stuck"}),
        ({"command": {"cancel": {}}}, {"command": "cancel"}),
        ({"status": {"kind": "steer", "actor": "ann"}}, {"command": "steer", "issued_by": "ann"}),
        ({"event": {"request": {"help": {}}}}, {"request": "help"}),
    ],
)
def test_kind_belongs_to_alerts_alone(body, expected):
    assert dict(list(flatten(record_pb2.Record(**body)).items())[6:]) == expected


def scalars(field):
    if field.name.endswith("_json"):
        return st.sampled_from(["null", '{"b": 1.10, "a": 1e400}', '"é"', "9" * 30])
    if field.name == "time_us" or field.name.endswith("_at_us"):
        return st.integers(1, 250 * 10**15)
    if field.enum_type:
        return st.sampled_from([value.number for value in field.enum_type.values[1:]])
    return {
        field.CPPTYPE_STRING: st.text(min_size=1, max_size=4),
        field.CPPTYPE_BOOL: st.booleans() if field.has_presence else st.just(True),
        field.CPPTYPE_DOUBLE: st.floats(0, 1),
        field.CPPTYPE_UINT64: st.integers(1, 2**64 - 1),
        field.CPPTYPE_INT64: st.integers(0 if field.has_presence else 1, 2**63 - 1),
    }.get(field.cpp_type, st.integers(1, 2**31 - 1))


def fill(draw, message, body, shared):
    """Sets every field, with one value for those that a body repeats from its record."""
    for field in message.DESCRIPTOR.fields:
        name, value, oneof = field.name, getattr(message, field.name), field.containing_oneof
        if oneof and len(oneof.fields) > 1:
            if name != body[0]:
                continue
        elif message.DESCRIPTOR.name == "Event" and name in (*shared, "time_us"):
            continue
        if field.message_type and field.message_type.GetOptions().map_entry:
            value["key"] = draw(scalars(field.message_type.fields_by_name["value"]))
        elif field.message_type and field.has_presence:
            value.SetInParent()
            fill(draw, value, body[1:], shared)
        elif field.message_type:
            fill(draw, value.add(), [], shared)
        elif field.default_value == []:
            value.append(draw(scalars(field)))
        else:
            setattr(message, name, shared.get(name) or draw(scalars(field)))


@pytest.mark.parametrize("record_type", [name for name, row in TYPES.items() if row.body])
@settings(max_examples=12)
@given(data=st.data())
def test_a_flat_line_gives_its_record_back(record_type, data):
    body = TYPES[record_type].body.split(".")
    kinds = {
        "command": ["cancel", "revoke", "steer", "answer"],
        "event.request": ["question", "help", "permit"],
    }
    if choices := kinds.get(TYPES[record_type].body):
        body.append(data.draw(st.sampled_from(choices)))
    record = record_pb2.Record()
    shared = {"owner": "o", "run_id": "r", "worker_id": "w", "tool": "t", "actor": "a"}
    fill(data.draw, record, body, shared)
    record.type = record_type
    flat = flatten(record)
    assert unflatten(json_line(flat)) == record
    for key, value in through_json(flat).items():
        expected = {"flag": bool, "fraction": float, "text": str, "time": str, "json": object}
        assert isinstance(value, expected.get(flat_keys()[key], int)), key


def test_every_type_of_record_in_the_contract_has_a_body():
    contract = (Path(__file__).parents[2] / "proto/roundabout/v1/record.proto").read_text()
    listing = contract.partition("each type carries:")[2].partition("string type")[0]
    assert set(re.sub(r"//|\w+:|\(.*\)", "", listing).split()) == set(TYPES)


@pytest.mark.parametrize(
    "change", [{"type": "new"}, {"colour": 1}, {"time": "noon"}, {"position": -1}, {"labels": [1]}]
)
def test_an_edited_line_is_refused_by_its_key(change):
    with pytest.raises(ValueError, match=f"^{next(iter(change))}: "):
        unflatten(json.dumps({"type": "worker_started"} | change))
