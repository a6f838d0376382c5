import json
import math
import random

import pytest

from roundabout.v1.event_pb2 import Event, Omitted
from roundabout.v1.service_pb2 import CommandRequest, ReviseDocumentRequest
from roundabout_sidecar.errors import INVALID, LIMIT, Refused
from roundabout_sidecar.intake.ids import check_id, to_id
from tests.intake.helpers import (
    INTAKE,
    MASK,
    PASSWORD,
    TOKEN,
    call,
    event,
    kept_args_json,
    strict_loads,
)

TOO_BIG = json.dumps("x" * 768 * 1024)
ARGS = "progress.tool_started.args_json"


def request(**fields):
    return event(request={"request_id": "q"} | fields)


def refusal(admit, message):
    with pytest.raises(Refused) as caught:
        admit(message)
    return caught.value


BAD_EVENTS = [
    (event(run_id="", idle={}), INVALID, "run_id"),
    (event(worker_id="a/b", idle={}), INVALID, "worker_id"),
    (event(worker_id="w\n", idle={}), INVALID, "worker_id"),
    (event(owner="o" * 129, idle={}), INVALID, "owner"),
    (event(attempt="é", idle={}), INVALID, "attempt"),
    (event(seq=1, idle={}), INVALID, "seq"),
    (event(attempt="a", seq=2**63, idle={}), INVALID, "seq"),
    (event(time_us=-1, idle={}), INVALID, "time_us"),
    (event(time_us=1_800_000_000 * 10**9, idle={}), INVALID, "time_us"),
    (event(idempotency_key="é" * 129, idle={}), LIMIT, "idempotency_key"),
    (event(), INVALID, "kind"),
    (event(progress={}), INVALID, "progress.detail"),
    (event(started={"parent_id": "a b"}), INVALID, "progress.started.parent_id"),
    (event(started={"name": "n" * 257}), LIMIT, "progress.started.name"),
    (event(started={"limits": {"turns": -1}}), INVALID, "progress.started.limits.turns"),
    (
        event(started={"limits": {"timeout_ms": 2**62}}),
        INVALID,
        "progress.started.limits.timeout_ms",
    ),
    (event(started={"labels": {str(n): "" for n in range(65)}}), LIMIT, "progress.started.labels"),
    (event(started={"labels": {"a": "x" * 1025}}), LIMIT, "progress.started.labels"),
    (event(started={"grants": {"names": ["t"] * 1025}}), LIMIT, "progress.started.grants.names"),
    (
        event(started={"subscription": {"depth": -2}}),
        INVALID,
        "progress.started.subscription.depth",
    ),
    (
        event(started={"subscription": {"verbosity": 9}}),
        INVALID,
        "progress.started.subscription.verbosity",
    ),
    (event(spawned={}), INVALID, "progress.spawned.child_id"),
    (event(note={"fraction": 1.01}), INVALID, "progress.note.fraction"),
    (event(note={"fraction": math.nan}), INVALID, "progress.note.fraction"),
    (event(note={"checkpoint_json": TOO_BIG}), LIMIT, "progress.note.checkpoint_json"),
    (event(tool_selected={}), INVALID, "progress.tool_selected.tool"),
    (call(tool=""), INVALID, "progress.tool_started.tool"),
    (call(call_id=""), INVALID, "progress.tool_started.call_id"),
    (call(call_id="c" * 257), LIMIT, "progress.tool_started.call_id"),
    (call(traits={"action_type": 9}), INVALID, "progress.tool_started.traits.action_type"),
    (
        call(authority={"context_status": 9}),
        INVALID,
        "progress.tool_started.authority.context_status",
    ),
    *(
        (call(text), INVALID, ARGS)
        for text in ("{", " ", "[NaN]", "-Infinity", "{'a': 1}", "[1,]", "1 2", '"\0"', "[" * 9999)
    ),
    (call("[" + "1," * 500_000 + "]"), INVALID, ARGS),
    (call("[" * 65 + "]" * 65), LIMIT, ARGS),
    (call('{"a":' * 99_999 + "1" + "}" * 99_999), LIMIT, ARGS),
    (
        event(tool_completed={"cost_micro_usd": -1}),
        INVALID,
        "progress.tool_completed.cost_micro_usd",
    ),
    (event(tool_failed={"duration_us": 2**62}), INVALID, "progress.tool_failed.duration_us"),
    (event(model_started={}), INVALID, "progress.model_started.call_id"),
    (
        event(model_ended={"usage": {"output_tokens": -1}}),
        INVALID,
        "progress.model_ended.usage.output_tokens",
    ),
    (event(document_proposal={"edit": {}}), INVALID, "progress.document_proposal.document"),
    (event(document_proposal={"document": "d"}), INVALID, "progress.document_proposal.edit"),
    (
        event(document_proposal={"document": "d", "edit": {"text": TOO_BIG}}),
        LIMIT,
        "progress.document_proposal.edit.text",
    ),
    (event(omitted={"calls": -1}), INVALID, "progress.omitted.calls"),
    (event(result={"value_json": TOO_BIG}), LIMIT, "result.value_json"),
    (event(failed={"partial_json": "nope"}), INVALID, "failed.partial_json"),
    (event(request={"help": {}}), INVALID, "request.request_id"),
    (request(), INVALID, "request.kind"),
    (request(help={}, timeout_ms=-1), INVALID, "request.timeout_ms"),
    (request(question={"text": " "}), INVALID, "request.question.text"),
    (request(question={"text": "?", "options": ["a"] * 65}), LIMIT, "request.question.options"),
    (request(permit={"reserve_tokens": -1}), INVALID, "request.permit.reserve_tokens"),
    (request(permit={"approval": 9}), INVALID, "request.permit.approval"),
]


@pytest.mark.parametrize(("bad", "code", "field"), BAD_EVENTS, ids=[row[2] for row in BAD_EVENTS])
def test_a_bad_event_is_refused_by_field(bad, code, field):
    refused = refusal(INTAKE.admit, bad)
    assert (refused.code, refused.field) == (code, field)


@pytest.mark.parametrize(
    ("detail", "body"),
    [
        ("started", {}),
        ("started", {"grants": {}, "limits": {"calls": 0}, "labels": {"team": "a"}}),
        ("spawned", {"child_id": "c"}),
        ("note", {"fraction": 1}),
        ("idle", {}),
        ("tool_selected", {"tool": "t"}),
        ("tool_started", {"call_id": "c\0", "tool": "a tool\0", "args_json": '{ "a" : 1.10 }'}),
        ("tool_completed", {}),
        ("tool_failed", {}),
        ("model_started", {"call_id": "c"}),
        ("model_ended", {}),
        ("document_proposal", {"document": "d", "edit": {}}),
        ("omitted", {}),
        ("result", {}),
        ("failed", {}),
        ("request", {"request_id": "q", "permit": {}}),
    ],
)
def test_a_good_event_is_unchanged_and_has_the_default_owner(detail, body):
    admitted = INTAKE.admit(event(**{detail: body}))
    assert admitted.detail == detail
    assert (admitted.event, admitted.sender) == (event(**{detail: body}), ("default", "r", "w"))
    assert (admitted.redactions, admitted.cuts, admitted.preview) == (None, None, "")


def test_a_refusal_does_not_echo_the_value():
    for bad in (event(run_id=f"{TOKEN} ", idle={}), call(f'{{"a": {TOKEN}}}')):
        assert TOKEN[4:12] not in str(refusal(INTAKE.admit, bad))


def test_unknown_fields_are_dropped_at_any_depth():
    unknown = b"\xfa\x07" + bytes([len(PASSWORD)]) + PASSWORD.encode()
    sent = Event.FromString(call().SerializeToString() + unknown)
    sent.progress.tool_started.MergeFromString(unknown)
    assert sent.SerializeToString().count(PASSWORD.encode()) == 2
    assert PASSWORD.encode() not in INTAKE.admit(sent).event.SerializeToString()


def test_brackets_in_strings_are_not_depth():
    rng = random.Random(1)
    for depth in [63, 64, 65] * 20:
        value = "".join(rng.choices('[]{}"\\,', k=rng.choice([5, 50_000])))
        for _ in range(depth):
            noise = "".join(rng.choices('[]{}"\\,', k=9))
            value = rng.choice([[noise, value], {noise: value}])
        sent = event(result={"value_json": json.dumps(value)})
        if depth <= 64:
            assert json.loads(INTAKE.admit(sent).event.result.value_json) == value
        else:
            assert refusal(INTAKE.admit, sent).code == LIMIT


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (r'{"a\ud800": "b\udc00 \ud83d\ude00"}', {"a\ufffd": "b\ufffd 😀"}),
        (r'{"a\u0000": "\u0000"}', {"a\0": "\0"}),
        ("[1e999, -1e999, 1.5]", ["1e999", "-1e999", 1.5]),
        ("[" + "7" * 5000 + "]", ["7" * 5000]),
    ],
    ids=["surrogates", "nul", "overflow", "endless integer"],
)
def test_awkward_json_stays_readable(text, expected):
    assert strict_loads(kept_args_json(text)) == expected


def test_numbers_survive_redaction_digit_for_digit():
    numbers = f"[{10**40 + 1},1.10,-0,1E+2,0.1234567890123456789012]"
    kept = kept_args_json(f'{{"password":"x","n":{numbers}}}')
    assert kept == f'{{"password":"{MASK}","n":{numbers}}}'


@pytest.mark.parametrize(
    ("fields", "code", "field"),
    [
        ({}, INVALID, "kind"),
        ({"cancel": {}, "command_id": "a b"}, INVALID, "command_id"),
        ({"cancel": {}, "target": {"run_id": "a b"}}, INVALID, "target.run_id"),
        ({"cancel": {}, "issuer": {}}, INVALID, "issuer.worker_id"),
        ({"steer": {}}, INVALID, "steer.text"),
        ({"steer": {"text": "x" * 16385}}, LIMIT, "steer.text"),
        ({"answer": {}}, INVALID, "answer.request_id"),
        ({"answer": {"request_id": "q", "verdict": 99}}, INVALID, "answer.verdict"),
        ({"answer": {"request_id": "q", "value_json": "yes"}}, INVALID, "answer.value_json"),
        ({"answer": {"request_id": "q", "value_json": TOO_BIG}}, LIMIT, "answer.value_json"),
    ],
)
def test_a_bad_command_is_refused_by_field(fields, code, field):
    refused = refusal(INTAKE.admit_command, CommandRequest(**fields))
    assert (refused.code, refused.field) == (code, field)


def test_a_command_is_redacted_and_its_reason_cut():
    command = CommandRequest(steer={"text": f"use {TOKEN}"}, actor=TOKEN, reason="why " * 9999)
    command.target.worker_id = "w"
    INTAKE.admit_command(command)
    assert (command.steer.text, command.actor) == (f"use {MASK}", MASK)
    assert 0 < len(command.reason.encode()) <= 4096


def test_an_answer_loses_only_unmistakable_secrets():
    value = json.dumps({"key": "PROJ-12", "note": TOKEN})
    command = CommandRequest(answer={"request_id": "q", "value_json": value})
    INTAKE.admit_command(command)
    assert json.loads(command.answer.value_json) == {"key": "PROJ-12", "note": MASK}


def test_a_revision_is_checked_and_redacted():
    ids = {"run_id": "r", "document": "d", "writer": "w"}
    revision = ReviseDocumentRequest(**ids, edits=[{"text": f"token: soon\n{TOKEN}"}], reason=TOKEN)
    INTAKE.admit_revision(revision)
    assert (revision.edits[0].text, revision.reason) == (f"token: soon\n{MASK}", MASK)
    for change, field in [
        ({"writer": ""}, "writer"),
        ({"proposal": 2**63}, "proposal"),
        ({"edits": [{"text": "x" * 400_000}] * 2}, "edits"),
    ]:
        assert refusal(INTAKE.admit_revision, ReviseDocumentRequest(**ids | change)).field == field


def test_earlier_totals_are_checked():
    refused = refusal(INTAKE.admit_omitted, Omitted(usage=[{}, {"cost_micro_usd": -1}]))
    assert refused.field == "earlier.usage[1].cost_micro_usd"


def test_outside_ids_map_to_distinct_readable_ids():
    texts = ["a_b", "a/b", "a b", "a//b", "", "é", "\ud800", "x" * 129, "x" * 130]
    ids = [to_id(text) for text in texts]
    for each in ids:
        check_id(each, "id")
    assert len(set(ids)) == len(texts)
    assert ids[0] == "a_b"
    assert ids[1].startswith("a_b-")
