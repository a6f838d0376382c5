from tests.fleet.conftest import QUICK
from tests.fleet.probes import logged, metric, notes, publish, records, state
from tests.support.events import Sender
from tests.support.process import eventually


def test_nothing_is_lost_while_nats_is_down_at_the_start_or_later(nats, node):
    nats.kill()
    pod, console = node(), node("--console", "*")
    sender, sent = Sender(), []
    publish(pod, sender.started())
    for outage in ("first", "second"):
        eventually(lambda: not metric(pod, "fleet_connected"))
        sent += [f"{outage} {number}" for number in range(50)]
        publish(pod, *map(sender.note, sent[-50:]))
        assert pod.get("/readyz")
        assert metric(pod, "unforwarded_records") >= 50
        nats.start()
        eventually(lambda sent=sent: notes(console) == sent)
        eventually(lambda: metric(pod, "unforwarded_records") == 0)
        nats.kill()


def test_retention_spares_what_is_yet_to_be_forwarded(nats, node):
    nats.kill()
    pod, console = node(), node("--console", "*")
    for number in range(12):
        sender = Sender(run_id=f"run{number}")
        publish(pod, sender.started(), sender.note("kept"), sender.result("so long " * 25_000))
    pod.config.write_text("[retention]\nmax_bytes = 1048576\n")
    eventually(lambda: logged(pod, "retention_blocked"))
    nats.start()
    eventually(lambda: len(records(console, "worker_complete")) == 12)
    assert notes(console) == ["kept"] * 12

    eventually(lambda: metric(pod, "unforwarded_records") == 0)
    pod.stop()
    pod.start("--nats", nats.url)
    eventually(lambda: len(records(pod, "worker_complete")) < 12)


def test_sigterm_drains_the_outbox(link, node):
    link.cut()
    pod, console = node("--drain-seconds", "20", url=link.url), node("--console", "*")
    sender = Sender()
    publish(pod, sender.started(), sender.note("last words"), sender.result())
    pod.process.terminate()
    eventually(lambda: logged(pod, "stopping"))
    link.mend()
    assert pod.process.wait(30) == 0
    assert logged(pod, "fleet_left")[0]["unforwarded"] == 0
    eventually(lambda: state(console, sender) == "succeeded")
    assert notes(console) == ["last words"]


def test_what_sigterm_leaves_is_logged_and_sent_after_a_restart(nats, link, node):
    link.cut()
    pod, console = node("--drain-seconds", "0.2", url=link.url), node("--console", "*")
    sender = Sender()
    publish(pod, sender.started(), sender.note(), sender.result())
    stored = len(records(pod))
    assert pod.stop() == 0
    [left] = logged(pod, "fleet_left")
    assert (left["level"], left["unforwarded"]) == ("warning", stored)
    pod.start("--nats", nats.url)
    eventually(lambda: len(records(console)) == stored)


def test_a_node_that_the_server_turns_out_joins_again(link, node):
    pod, console = node(url=link.url), node("--console", "*")
    sender = Sender()
    eventually(lambda: metric(pod, "fleet_connected"))
    link.say(b"-ERR 'Authorization Violation'\r\n")
    eventually(lambda: logged(pod, "fleet_disconnected"))
    publish(pod, sender.started(), sender.result())
    eventually(lambda: state(console, sender) == "succeeded")


def test_a_node_cut_off_past_the_grace_period_corrects_what_was_inferred(link, node):
    near, far = node(policy=QUICK), node(policy=QUICK, url=link.url)
    console = node("--console", "*", policy=QUICK)
    parent, done, busy = Sender("parent"), Sender("done"), Sender("busy")
    publish(near, parent.started())
    publish(far, done.started(parent_id="parent"), busy.started(parent_id="parent"))

    def everywhere(nodes, *states):
        eventually(lambda: all((state(n, done), state(n, busy)) == states for n in nodes))

    everywhere((near, console), "running", "running")
    link.cut()
    everywhere((near, console), "failed", "failed")
    publish(far, done.result("late"))
    link.mend()
    everywhere((near, far, console), "succeeded", "running")
    for each in (near, console):
        [real] = records(each, "worker_complete")
        inferred = next(r for r in records(each, "worker_failed") if r.worker_id == "done")
        assert inferred.ending.inferred
        assert real.ending.corrects == inferred.position
    # A node that is cut off does not mark the others' workers as lost.
    assert "parent" not in {record.worker_id for record in records(far, "worker_failed")}
    publish(far, busy.result())
    everywhere((near, far, console), "succeeded", "succeeded")
