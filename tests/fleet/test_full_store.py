"""JetStream is out of room, for one stream or for both."""

import asyncio
import contextlib

import nats as nats_py

import roundabout
from roundabout.v1 import service_pb2 as pb
from tests.fleet.probes import commands, logged, metric, notes, publish, records, state, worker
from tests.support.events import Sender
from tests.support.process import eventually

CONTROL, LOG = "ROUNDABOUT_CONTROL", "ROUNDABOUT_LOG"
BULK = "lorem ipsum " * 300


def flood(pod, sender, hundreds):
    for _ in range(hundreds):
        publish(pod, *(sender.note(BULK) for _ in range(100)))


def jam(nats, stream):
    nats.configure(stream, max_msg_size=1)


def age(node, lane):
    return metric(node, "unforwarded_age_seconds", f'lane="{lane}"')


def cancel(node, sender):
    return node.stub.Command(pb.CommandRequest(target=sender.ref, cancel={}))


def test_detail_gives_way_to_control_and_a_console_that_missed_some_says_so(nats, node):
    nats.limit_store("3MB")
    pod, console = node(), node("--console", "*")
    sender = Sender()
    publish(pod, sender.started())
    eventually(lambda: state(console, sender) == "running")
    console.stop()
    publish(pod, sender.request(question={"text": "which?"}))
    publish(pod, sender.usage(cost_micro_usd=5))
    flood(pod, sender, 15)
    publish(pod, sender.progress(withdrawn={"request_id": "q1"}), sender.note("last"))
    eventually(lambda: metric(pod, "unforwarded_records") == 0)
    assert logged(pod, "fleet_log_limited")
    assert 1 << 20 < nats.stream(LOG)["state"]["bytes"] < 3 << 20

    console.start("--nats", nats.url, "--console", "*")
    eventually(lambda: "last" in notes(console))
    assert [gap["reason"] for gap in logged(console, "fleet_gap")] == ["dropped"]
    assert metric(console, "fleet_gaps_total") == 1
    assert worker(console, sender).totals.cost_micro_usd == 5
    control = [record.type for record in records(console, "worker_request", "answer")]
    assert control == ["worker_request", "answer"]
    assert not cancel(console, sender).warning
    assert eventually(lambda: commands(pod, sender))[0].HasField("cancel")


def test_an_idle_node_makes_room_for_publishers_that_do_not(nats, node):
    async def fill():
        async with await nats_py.connect(nats.url) as client:
            with contextlib.suppress(nats_py.js.errors.ServiceUnavailableError):
                for _ in range(100):
                    await client.jetstream().publish("roundabout.log.o.r", bytes(100_000))
                raise AssertionError("the store did not fill")

    nats.limit_store("3MB")
    pod = node()
    eventually(lambda: nats.stream(LOG))
    asyncio.run(fill())
    eventually(lambda: logged(pod, "fleet_log_limited"))
    assert nats.stream(LOG)["state"]["bytes"] < 2.5 * 2**20


def test_a_console_supervises_while_detail_is_stuck_and_counts_it_once_later(nats, node):
    pod, console = node(), node("--console", "*")
    jam(nats, LOG)
    sender = Sender()
    publish(pod, sender.started(), sender.tool_started("open"), sender.usage(cost_micro_usd=5))
    publish(pod, sender.request(question={"text": "which?"}))
    eventually(lambda: worker(console, sender).open_requests)
    assert worker(console, sender).totals.cost_micro_usd == 5
    assert age(pod, "log") > 3
    assert age(pod, "control") == 0
    assert not cancel(console, sender).warning
    eventually(lambda: commands(pod, sender))
    publish(pod, sender.failed(cancelled=True))
    eventually(lambda: state(console, sender) == "cancelled")

    publish(pod, sender.usage(cost_micro_usd=2))
    nats.configure(LOG, max_msg_size=-1)
    eventually(lambda: len(records(console)) == len(records(pod)))
    assert state(console, sender) == "cancelled"
    assert worker(console, sender).totals == worker(pod, sender).totals
    eventually(lambda: age(pod, "log") == 0)


def test_whoever_issues_a_command_that_cannot_be_forwarded_is_told(nats, node, caplog):
    near, far = node(), node()
    parent, child = Sender("parent"), Sender("child")
    publish(near, parent.started())
    publish(far, child.started(parent_id="parent"))
    eventually(lambda: state(near, child) == "running")
    jam(nats, CONTROL)
    steer = pb.CommandRequest(command_id="once", target=child.ref, steer={"text": "left"})
    for _ in ("first", "repeat"):
        assert "NATS has not taken it" in near.stub.Command(steer).warning
    roundabout.steer("r1/child", "right", address=near.address)
    assert "has not reached r1/child" in caplog.text
    assert not near.stub.Command(pb.CommandRequest(target=parent.ref, steer={"text": "a"})).warning
    nats.kill()
    eventually(lambda: not metric(near, "fleet_connected"))
    assert "has not reached r1/child: NATS is out of reach" in near.cli("cancel", "parent").stderr

    waited = age(near, "control")
    near.kill()
    near.start("--nats", nats.url)
    assert age(near, "control") > waited > 2
    nats.start()
    nats.configure(CONTROL, max_msg_size=-1)
    eventually(lambda: len(commands(far, child)) == 3)
