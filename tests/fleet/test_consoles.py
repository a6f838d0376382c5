import pytest

from tests.fleet.probes import metric, publish, records, state, worker
from tests.support.events import Sender
from tests.support.process import eventually


def test_restarts_count_nothing_twice(nats, node):
    pod, console = node(), node("--console", "*")
    sender = Sender()
    publish(pod, sender.started())
    for turn in range(1, 4):
        publish(pod, sender.usage(cost_micro_usd=10))
        eventually(lambda turn=turn: worker(console, sender).totals.turns == turn)
    # Killed, neither has saved its latest place, so records are both sent and read again.
    console.kill()
    pod.kill()
    pod.start("--nats", nats.url)
    publish(pod, sender.usage(cost_micro_usd=7), sender.result())
    console.start("--nats", nats.url, "--console", "*")
    eventually(lambda: state(console, sender) == "succeeded")
    assert worker(console, sender).totals.cost_micro_usd == 37
    assert metric(console, "cost_usd_total") == pytest.approx(7e-6)
    assert [r.origin_position for r in records(console)] == [r.position for r in records(pod)]


def test_consoles_split_by_owner(node):
    pod = node()
    shares = {node("--console", "red,team.blue"): {"red", "team.blue"}}
    shares[node("--console", "green")] = {"green"}
    for owner in ("red", "team.blue", "green", "unclaimed"):
        sender = Sender(owner=owner)
        publish(pod, sender.started(), sender.usage(cost_micro_usd=5), sender.result())
    for console, owners in shares.items():
        count = len(owners)
        eventually(lambda c=console, count=count: len(records(c, "worker_complete")) == count)
        assert {record.owner for record in records(console)} == owners
        assert metric(console, "cost_usd_total") == pytest.approx(5e-6 * count)
