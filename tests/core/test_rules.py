import json

import pytest

from roundabout.v1 import event_pb2, record_pb2
from roundabout_sidecar.core.control import terms
from roundabout_sidecar.core.policy import parse_policy
from roundabout_sidecar.errors import Refused
from tests.core.simulation import Core
from tests.support.events import Sender
from tests.support.permits import permit

POLICY = """
[[rules]]
name = "push"
tools = ["sh"]
matches = "push"
approval = "person"
reason = "it rewrites history"

[[rules]]
name = "wipe"
tools = ["sh"]
matches = "rm -rf"
deny = true
reason = "move it to the bin"
"""
GRANTED, DENIED = record_pb2.VERDICT_GRANTED, record_pb2.VERDICT_DENIED


@pytest.fixture
def core():
    core = Core(POLICY)
    core.sender = Sender("w")
    core.store(Sender("boss").started(), core.sender.started(parent_id="boss"))
    return core


def ask(core, call_id, command):
    core.store(permit(core.sender, call_id, "sh", args_json=json.dumps({"command": command})))


def call(core, call_id, command):
    return core.apply(core.sender.tool_started(call_id, "sh", {"command": command}))


def answers(core):
    commands = [record.command for record in core.records("permit", "answer")]
    return [(each.answer.verdict, each.answer.rule, each.reason) for each in commands]


def guards(core):
    return [(each.guard.rule, each.guard.refused) for each in core.records("guard")]


def test_a_denied_call_is_not_put_to_a_person(core):
    ask(core, "c1", "ls")
    ask(core, "c2", "git push && rm -rf .")
    assert answers(core) == [(GRANTED, "", ""), (DENIED, "rules.wipe", "move it to the bin")]
    assert guards(core) == [("rules.wipe", True)]


def test_the_approver_and_then_the_model_see_the_reason(core):
    ask(core, "c1", "git push")
    (request,) = core.view("w").open_requests
    assert request.text == '{"command": "git push"}: it rewrites history'
    assert request.approval == event_pb2.APPROVAL_PERSON
    # Another node, whose policy may differ, reads this.
    assert core.records("worker_request")[0].event.request.permit.approval == request.approval
    with pytest.raises(Refused, match="only a person"):
        core.command(
            "w", answer={"request_id": "c1", "verdict": GRANTED}, issuer={"worker_id": "boss"}
        )
    core.command("w", answer={"request_id": "c1", "verdict": DENIED}, reason="not today")
    assert answers(core) == [(DENIED, "", "not today; it needed approval: it rewrites history")]


def test_an_approval_covers_one_call(core):
    ask(core, "c1", "git push")
    core.command("w", answer={"request_id": "c1", "verdict": GRANTED})
    assert not call(core, "c1", "git push").warning
    assert guards(core) == []
    assert "rules.push in policy was not enforced" in call(core, "c2", "git push").warning
    assert guards(core) == [("rules.push", False)]
    assert not call(core, "c3", "ls").warning


def test_a_permit_for_other_arguments_does_not_excuse_a_denied_call(core):
    ask(core, "c1", "ls")
    assert "rules.wipe" in call(core, "c1", "rm -rf .").warning
    assert guards(core) == [("rules.wipe", False)]


@pytest.mark.parametrize(
    ("tools", "asks_for_all"), [('["sh"]', False), ('["s*"]', True), ('["sh", "bash"]', True)]
)
def test_a_client_that_knows_no_rules_is_still_told_to_ask(tools, asks_for_all):
    policy = f"[tools.sh]\n[tools.ls]\n[[rules]]\ntools = {tools}\ndeny = true"
    welcome = terms.welcome(parse_policy(policy))
    assert {spec.name: spec.permit for spec in welcome.tools} == {"sh": True, "ls": False}
    assert list(welcome.guarded_tools) == sorted(json.loads(tools))
    given = Core(policy).apply(Sender().started()).terms
    assert (given.permit_all, given.permit_all_for_rules) == (asks_for_all, asks_for_all)


def test_a_block_still_binds_a_client_that_knows_the_rules():
    core, sender = Core(f'[stuck]\nladder = ["block"]\n{POLICY}'), Sender("w")
    core.store(sender.started(), sender.tool_started())
    core.advance(31)
    given = terms.terms_of(core.world, core.worker("w"))
    assert (given.permit_all, given.permit_all_for_rules) == (True, False)
