"""Requests, commands and limits while a pod is cut off from NATS."""

from types import SimpleNamespace

import pytest

import roundabout
from roundabout.v1 import service_pb2 as pb
from tests.fleet.conftest import QUICK
from tests.fleet.probes import commands, logged, publish, state, worker
from tests.support.events import Sender
from tests.support.process import eventually


@pytest.fixture
def tree(link, node):
    """A parent with a budget on `near`, and its child on `far`, which is behind the link."""
    near, far = node(policy=QUICK), node(policy=QUICK, url=link.url)
    console = node("--console", "*", policy=QUICK)
    parent, child = Sender("parent"), Sender("child")
    publish(near, parent.started(limits={"cost_micro_usd": 1000}))
    publish(far, child.started(parent_id="parent"))
    for each in (near, far, console):
        eventually(lambda n=each: worker(n, parent).attempts and worker(n, child).attempts)
    return SimpleNamespace(near=near, far=far, console=console, parent=parent, child=child)


def ask(tree, *request_ids):
    publish(tree.far, *(tree.child.request(each, question={"text": each}) for each in request_ids))


def answer(node, request_id, **fields):
    given = {"request_id": request_id, "value_json": f'"to {request_id}"'}
    return node.stub.Command(pb.CommandRequest(answer=given, **fields))


def await_open(tree, *request_ids):
    def is_open_on(node):
        return {each.request_id for each in worker(node, tree.child).open_requests}

    eventually(lambda: is_open_on(tree.near) == is_open_on(tree.console) == set(request_ids))


def await_state(tree, name):
    eventually(lambda: state(tree.near, tree.child) == state(tree.console, tree.child) == name)


def answers(tree):
    return {
        each.answer.request_id: each.answer.value_json for each in commands(tree.far, tree.child)
    }


def test_requests_outlive_a_partition_in_which_their_worker_is_failed(link, tree):
    ask(tree, "before1", "before2", "at_home")
    await_open(tree, "before1", "before2", "at_home")
    link.cut()
    await_state(tree, "failed")
    await_open(tree)
    ask(tree, "during1", "during2")
    answer(tree.far, "at_home")
    link.mend()
    await_open(tree, "before1", "before2", "during1", "during2")
    await_state(tree, "waiting")

    for request_id in ("before1", "during1"):
        assert not answer(tree.console, request_id).warning
    answer(tree.near, "before2", issuer=tree.parent.ref)
    await_open(tree, "during2")
    asked = roundabout.supervise("r1/child", address=tree.near.address, timeout=30)
    assert asked.request.text == "during2"
    asked.answer("to during2")
    ids = "before1", "before2", "during1", "during2", "at_home"
    eventually(lambda: answers(tree) == {each: f'"to {each}"' for each in ids})
    await_open(tree)


def test_an_answer_given_during_a_partition_arrives_and_is_not_asked_for_again(link, tree):
    ask(tree, "q1", "q2", "q3")
    await_open(tree, "q1", "q2", "q3")
    link.cut()
    answer(tree.console, "q1")
    answer(tree.near, "q2", issuer=tree.parent.ref)
    await_state(tree, "failed")
    link.mend()
    eventually(lambda: answers(tree) == {"q1": '"to q1"', "q2": '"to q2"'})
    await_state(tree, "waiting")
    await_open(tree, "q3")


def test_both_sides_of_a_partition_are_told_what_does_not_hold(link, node):
    policy = "[sidecar]\nheartbeat_seconds = 0.5\n[owners.default]\ndaily_cost_usd = 5\n"
    near, far = node(policy=policy), node(policy=policy, url=link.url)
    top, middle, leaf, stranger = (
        Sender("top"),
        Sender("middle"),
        Sender("leaf"),
        Sender(run_id="r2"),
    )
    publish(near, top.started(limits={"cost_micro_usd": 1000}))
    publish(far, middle.started(parent_id="top", limits={"cost_micro_usd": 500}))
    publish(near, leaf.started(parent_id="middle"))
    eventually(lambda: worker(near, middle).attempts and worker(far, top).attempts)

    def warning(node, sender):
        return publish(node, sender.usage(cost_micro_usd=0)).receipts[0].warning

    assert warning(near, leaf) == warning(far, middle) == ""
    link.cut()
    publish(far, stranger.started(parent_id="unheard_of"))
    assert "has gone silent" in eventually(lambda: warning(near, leaf))
    steer = pb.CommandRequest(target=middle.ref, steer={"text": "left"})
    assert "its node is silent" in near.stub.Command(steer).warning
    assert "cannot reach the rest of its fleet" in eventually(lambda: warning(far, middle))
    assert "knows nothing of them" in warning(far, stranger)
    link.mend()
    eventually(lambda: warning(near, leaf) == warning(far, middle) == "")

    assert "Give the command to a console" in near.cli("cancel", "--owner", "default").stderr
    assert logged(near, "daily_limit_per_node")[0]["owners"] == ["default"]
