"""NATS loses its disk, and its streams are created again."""

import pytest

from roundabout.v1 import service_pb2 as pb
from tests.fleet.probes import commands, logged, metric, publish, records, worker
from tests.support.events import Sender
from tests.support.process import eventually


def finish_runs(pod, numbers):
    for number in numbers:
        sender = Sender(run_id=f"run{number}")
        publish(pod, sender.started(), sender.usage(cost_micro_usd=1), sender.result())
    forwarded(pod)


def forwarded(node):
    eventually(lambda: metric(node, "unforwarded_records") == 0)


@pytest.mark.parametrize("away", ["stopped", "cut off"])
def test_a_console_skips_nothing_of_a_new_stream_that_has_passed_its_place(nats, link, node, away):
    pod, console = node(), node("--console", "*", url=link.url)
    finish_runs(pod, range(5))
    eventually(lambda: len(records(console, "worker_complete")) == 5)
    console.stop() if away == "stopped" else link.cut()
    # Only the old stream ever acknowledged these.
    finish_runs(pod, range(5, 10))
    nats.lose_disk()
    finish_runs(pod, range(10, 30))
    console.start("--nats", nats.url, "--console", "*") if away == "stopped" else link.mend()
    eventually(lambda: len(records(console)) == len(records(pod)))
    assert len(records(console, "worker_complete")) == 30
    assert {gap["reason"] for gap in logged(console, "fleet_gap")} == {"replaced"}


def test_idle_nodes_send_again_what_their_runs_need(nats, link, node):
    near, far = node(), node(url=link.url)
    parent, child, late = Sender("parent"), Sender("child"), Sender("late")
    publish(near, parent.started())
    publish(far, child.started(parent_id="parent"), child.usage(cost_micro_usd=5))
    publish(far, child.request(question={"text": "which?"}))
    eventually(lambda: worker(near, child).open_requests and worker(far, parent).attempts)
    link.cut()
    near.stub.Command(pb.CommandRequest(target=parent.ref, cancel={}))
    forwarded(near)
    near.stop()
    nats.lose_disk()
    near.start("--nats", nats.url)
    link.mend()
    assert eventually(lambda: commands(far, child))[0].HasField("cancel")

    newcomer = node()
    publish(newcomer, late.started(parent_id="parent"))
    assert eventually(lambda: commands(newcomer, late))[0].HasField("cancel")
    eventually(lambda: worker(newcomer, child).open_requests)
    for each in (near, newcomer):
        assert worker(each, parent).subtree_totals.cost_micro_usd == 5


@pytest.mark.parametrize("target", ["parent", "child"])
def test_a_repeated_cancel_is_sent_again_until_it_is_delivered(nats, link, node, target):
    near, far = node(), node(url=link.url)
    parent, child = Sender("parent"), Sender("child")
    publish(near, parent.started())
    publish(far, child.started(parent_id="parent"))
    eventually(lambda: worker(near, child).attempts and worker(far, parent).attempts)

    def cancel():
        reply = near.stub.Command(pb.CommandRequest(target=Sender(target).ref, cancel={}))
        return [each.worker_id for each in reply.workers]

    link.cut()
    cancel()
    forwarded(near)
    nats.purge("ROUNDABOUT_CONTROL")
    assert cancel() == ["child"]
    link.mend()
    [command] = eventually(lambda: commands(far, child))
    assert [gap["reason"] for gap in logged(far, "fleet_gap")] == ["dropped"]
    ack = pb.Ack(worker=child.ref, command_id=command.command_id, state="COMMAND_STATE_DELIVERED")
    far.stub.Publish(pb.PublishRequest(acks=[ack]))
    eventually(lambda: records(near, "command_delivered"))
    assert cancel() == []
