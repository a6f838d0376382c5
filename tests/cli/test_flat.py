import json

import pytest

from roundabout.v1 import record_pb2, state_pb2
from roundabout_sidecar.core.flat import flatten, json_line, plain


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
