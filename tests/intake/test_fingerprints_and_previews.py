import json

from tests.intake.helpers import INTAKE, MASK, call, event, make_intake


def fingerprint(sent, intake=INTAKE):
    return intake.admit(sent).fingerprint


def test_key_order_white_space_and_escapes_do_not_change_a_fingerprint():
    one = call('{"a":1,"b":{"c":"é","d":2}}')
    other = call(r' { "b": {"d": 2, "c": "\u00e9"}, "a": 1 }', call_id="another")
    assert fingerprint(one) == fingerprint(other) != 0


def test_different_calls_differ_even_where_redaction_makes_them_alike():
    calls = [
        call('{"password": "a"}'),
        call('{"password": "b"}'),
        call(f"[{10**30}]"),
        call(f"[{10**30 + 1}]"),
        call(tool="ab"),
        call(tool="a", context_digest="b"),
        call(tool="a"),
    ]
    assert len({fingerprint(each) for each in calls}) == len(calls)


def test_a_permit_has_the_fingerprint_of_its_call():
    same = {"tool": "t", "args_json": '{"token": "abc"}', "context_digest": "d"}
    permit = event(request={"request_id": "q", "permit": same})
    assert fingerprint(permit) == fingerprint(call(**same))


def test_ends_are_fingerprinted_by_result_or_error_and_other_events_not_at_all():
    ends = [
        event(tool_completed={}),
        event(tool_completed={"result_json": "1"}),
        event(tool_failed={"message": "a"}),
        event(tool_failed={"message": "b"}),
    ]
    assert len({fingerprint(each) for each in ends} - {0}) == len(ends)
    slower = event(tool_completed={"result_json": "1", "call_id": "x", "duration_us": 9})
    assert fingerprint(slower) == fingerprint(ends[1])
    assert fingerprint(event(note={"text": "a"})) == 0


def test_fingerprints_depend_on_the_key():
    other = make_intake(key=b"k" * 200)
    assert fingerprint(call(), make_intake()) == fingerprint(call()) != fingerprint(call(), other)
    assert make_intake().key_id == INTAKE.key_id != other.key_id
    assert 0 < other.key_id < 2**32


def test_a_preview_shows_only_the_listed_fields_redacted():
    arguments = json.dumps({"host": "cube", "body": "private", "token": "abc"})
    traits = {"preview_fields": ["host", "token", "absent"]}
    assert INTAKE.admit(call(arguments, traits=traits)).preview == (
        f'{{"host":"cube","token":"{MASK}"}}'
    )
    permit = {"tool": "t", "args_json": arguments, "traits": {"preview_fields": ["host"]}}
    asked = event(request={"request_id": "q", "permit": permit})
    assert INTAKE.admit(asked).preview == '{"host":"cube"}'


def test_policy_decides_the_preview_before_the_tool_does():
    sent = {"args_json": '{"a": 1, "b": 2}', "traits": {"preview_fields": ["b"]}}
    assert make_intake('tools.t.preview = ["a"]').admit(call(**sent)).preview == '{"a":1}'
    assert make_intake("tools.t.preview = []").admit(call(**sent)).preview == "{}"


def test_a_preview_is_short_and_never_empty():
    traits = {"preview_fields": ["a"]}
    assert len(INTAKE.admit(call(json.dumps({"a": "é" * 99_999}), traits=traits)).preview) == 200
    for arguments in ("", "[1]", '{"b": 1}'):
        assert INTAKE.admit(call(arguments, traits=traits)).preview == "{}"
