import grpc
import pytest

from roundabout.v1 import service_pb2 as pb
from roundabout.v1 import state_pb2
from tests.support.events import Sender
from tests.support.process import eventually


def publish(node, *events):
    reply = node.stub.Publish(pb.PublishRequest(events=events))
    assert {receipt.status for receipt in reply.receipts} == {pb.RECEIPT_STATUS_STORED}
    return reply


def worker(node, sender):
    try:
        return node.stub.Peek(pb.PeekRequest(worker=sender.ref)).report.worker
    except grpc.RpcError:
        return state_pb2.Worker()


def records(node, *types):
    pages = node.stub.Timeline(pb.TimelineRequest(filter={"include_types": types}))
    return [record for page in pages for record in page.records]


def commands(node, sender):
    return list(publish(node, sender.note()).commands)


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


def test_a_vanished_pod_s_workers_are_lost_once(node):
    a, b, console = node(), node(), node("--console", "*")
    parent, child = Sender("parent"), Sender("child")
    publish(a, parent.started())
    publish(b, child.started(parent_id="parent"))
    eventually(lambda: worker(a, child).attempts)
    b.kill()
    for each in (a, console):
        eventually(lambda each=each: worker(each, child).state == state_pb2.WORKER_STATE_FAILED)
        assert len(records(each, "worker_failed")) == 1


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
