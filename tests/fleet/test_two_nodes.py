import queue

import grpc
import pytest

import roundabout
from roundabout.v1 import service_pb2 as pb
from roundabout.v1 import state_pb2
from tests.fleet.conftest import QUICK
from tests.fleet.probes import commands, metric, publish, records, state, worker
from tests.support.events import Sender
from tests.support.process import eventually


def test_a_parent_answers_steers_and_cancels_a_child_in_another_pod(node):
    a, b, console = node(), node(), node("--console", "*")
    parent, child, leaf = Sender("parent"), Sender("child"), Sender("leaf")
    publish(a, parent.started(), parent.spawned("child", limits={"calls": 7}))
    publish(b, child.started(parent_id="parent"), leaf.started(parent_id="child"))
    publish(b, child.usage(cost_micro_usd=5), leaf.request(question={"text": "which?"}))
    eventually(lambda: worker(a, leaf).open_requests)
    eventually(lambda: worker(b, child).limits.calls == 7)

    answer = pb.CommandRequest(issuer=parent.ref, answer={"request_id": "q1", "value_json": "1"})
    a.stub.Command(answer)
    with pytest.raises(grpc.RpcError, match="already answered"):
        a.stub.Command(answer)
    assert eventually(lambda: commands(b, leaf))[0].answer.value_json == "1"
    a.stub.Command(pb.CommandRequest(target=child.ref, steer={"text": "left"}))
    assert eventually(lambda: commands(b, child))[0].steer.text == "left"

    a.stub.Command(pb.CommandRequest(target=parent.ref, cancel={}))
    for each in (child, leaf):
        eventually(lambda each=each: any(c.HasField("cancel") for c in commands(b, each)))
    publish(b, leaf.failed(cancelled=True), child.failed(cancelled=True))
    eventually(lambda: worker(console, parent).attempts)
    for each in (a, console):
        eventually(lambda each=each: worker(each, child).state == state_pb2.WORKER_STATE_CANCELLED)
        assert worker(each, parent).subtree_totals.cost_micro_usd == 5
        assert [r.worker_id for r in records(each, "worker_failed")] == ["leaf", "child"]
    assert not records(a, "worker_note")
    assert records(console, "worker_note")
    assert "roundabout_cost_usd_total 5e-06" in console.get("/metrics")
    assert "roundabout_cost_usd_total 0.0" in a.get("/metrics")


def test_a_budget_holds_across_pods(node):
    a, b = node(), node()
    parent, child = Sender("parent"), Sender("child")
    publish(a, parent.started(limits={"cost_micro_usd": 10}))
    publish(b, child.started(parent_id="parent"), child.usage(cost_micro_usd=11))
    assert eventually(lambda: commands(b, child))[0].cancel.alert_kind == "budget"
    assert len(records(b, "alert")) == 1


def test_a_child_in_another_pod_is_interrupted_paused_at_a_limit_and_let_go_on(node):
    policy = '[budget]\nladder = ["pause"]'
    a, b = node(policy=policy), node(policy=policy)
    parent, child, obeys = Sender("parent"), Sender("child"), ["interrupt", "pause"]
    publish(a, parent.started(obeys=obeys, limits={"cost_micro_usd": 10}))
    publish(b, child.started(obeys=obeys, parent_id="parent"), child.tool_started("c7"))
    eventually(lambda: worker(a, child).attempts)
    a.stub.Command(pb.CommandRequest(target=child.ref, interrupt={}))
    assert eventually(lambda: commands(b, child))[0].interrupt.call_id == "c7"
    eventually(lambda: worker(a, child).commands)
    publish(b, child.tool_failed("c7", error_type="Interrupted"))
    eventually(lambda: not worker(a, child).commands)

    publish(b, child.usage(cost_micro_usd=11))
    eventually(lambda: worker(b, child).paused.alert_kind == "budget")
    b.stub.Command(pb.CommandRequest(target=parent.ref, limit={"limits": {"cost_micro_usd": 50}}))
    eventually(lambda: not worker(b, child).HasField("paused"))
    assert worker(a, parent).limits.cost_micro_usd == 50

    a.stub.Command(pb.CommandRequest(target=parent.ref, cancel={"force": True}))
    eventually(lambda: [each.cancel.force for each in commands(b, child)] == [False, True])


def test_a_vanished_pod_s_workers_are_lost_once(node):
    a, b, console = node(policy=QUICK), node(policy=QUICK), node("--console", "*", policy=QUICK)
    parent, child = Sender("parent"), Sender("child")
    publish(a, parent.started())
    publish(b, child.started(parent_id="parent"))
    eventually(lambda: worker(a, child).attempts and worker(console, child).attempts)
    b.kill()
    for each in (a, console):
        eventually(lambda each=each: worker(each, child).state == state_pb2.WORKER_STATE_FAILED)
        assert len([r for r in records(each, "worker_failed") if not r.ending.corrects]) == 1


def test_a_new_attempt_in_another_pod_fences_the_old(node):
    a, b = node(), node()
    old, new = Sender(attempt="old"), Sender(attempt="new")
    publish(a, old.started(), old.usage(cost_micro_usd=3))
    publish(b, new.started(), new.usage(cost_micro_usd=4))
    for each in (a, b):
        eventually(lambda each=each: worker(each, new).totals.cost_micro_usd == 7)
    [receipt] = a.stub.Publish(pb.PublishRequest(events=[old.result()])).receipts
    assert receipt.status == pb.RECEIPT_STATUS_SUPERSEDED
    publish(b, new.result())
    eventually(lambda: worker(a, new).state == state_pb2.WORKER_STATE_SUCCEEDED)


def test_supervise_answers_and_waits_for_another_pod_s_worker(node):
    a, b = node(), node()
    far = Sender("far")
    publish(b, far.started(), far.request(question={"text": "which?"}))
    asked = roundabout.supervise("r1/far", address=a.address, timeout=30)
    assert (asked.status, asked.request.text) == ("question", "which?")
    asked.answer("north")
    assert eventually(lambda: commands(b, far))[0].answer.value_json == '"north"'
    publish(b, far.result("done"))
    outcome = roundabout.supervise("r1/far", address=a.address, timeout=30)
    assert (outcome.status, outcome.value) == ("success", "done")


def test_the_largest_result_crosses_whole(node):
    a, b, console = node(), node(), node("--console", "*")
    parent, child = Sender("parent"), Sender("child")
    value = ("so long " * 100_000)[: (768 << 10) - 2]
    publish(a, parent.started())
    publish(b, child.started(parent_id="parent"), child.result(value))
    for each in (a, console):
        [ending] = eventually(lambda each=each: records(each, "worker_complete"))
        assert ending.event.result.value_json == f'"{value}"'


def test_a_pod_gets_nothing_of_another_owner_s_run_with_the_same_id(node):
    a, b = node(), node()
    ours, child, theirs = Sender("ours"), Sender("child"), Sender("theirs", owner="other")
    publish(a, ours.started())
    publish(b, theirs.started(), theirs.result())
    eventually(lambda: metric(b, "unforwarded_records") == 0)
    publish(b, child.started(parent_id="ours"))
    eventually(lambda: state(a, child) == "running")
    assert {record.owner for record in records(a)} == {"default"}


def test_a_pod_that_joins_late_does_not_act_on_a_cancel_that_was_revoked(node):
    a, b = node(), node()
    parent, child = Sender("parent"), Sender("child")
    publish(a, parent.started())
    for kind in ("cancel", "revoke"):
        a.stub.Command(pb.CommandRequest(target=parent.ref, **{kind: {}}))
        eventually(lambda: metric(a, "unforwarded_records") == 0)
    a.stub.Command(pb.CommandRequest(target=parent.ref, steer={"text": "the last record"}))

    frames = queue.SimpleQueue()
    frames.put(pb.WorkRequest(resume={}, events=[child.started(parent_id="parent")]))
    responses = b.stub.Work(iter(frames.get, None), timeout=60)
    eventually(lambda: any(r.command.HasField("steer") for r in records(b, "command")))
    frames.put(None)
    assert not [c for frame in responses for c in frame.commands if c.HasField("cancel")]
    assert not [c for c in commands(b, child) if c.HasField("cancel")]


def test_a_new_attempt_in_another_pod_gets_only_the_steers_that_were_not_applied(node):
    a, b = node(), node()
    old, new = Sender(attempt="old"), Sender(attempt="new")
    publish(a, old.started())
    a.stub.Command(pb.CommandRequest(target=old.ref, command_id="s1", steer={"text": "read"}))
    eventually(lambda: metric(a, "unforwarded_records") == 0)
    ack = pb.Ack(worker=old.ref, command_id="s1", state="COMMAND_STATE_APPLIED")
    a.stub.Publish(pb.PublishRequest(acks=[ack]))
    a.stub.Command(pb.CommandRequest(target=old.ref, steer={"text": "unread"}))
    publish(b, new.started())
    eventually(lambda: len(records(b, "command")) == 2)
    assert [command.steer.text for command in commands(b, new)] == ["unread"]
