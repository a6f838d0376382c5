"""Requests, commands and limits while a pod is cut off from NATS."""

from roundabout.v1 import service_pb2 as pb
from tests.fleet.probes import logged, publish, worker
from tests.support.events import Sender
from tests.support.process import eventually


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
