"""Waits that wake on trouble, and outcomes that name it."""

import json
import subprocess
import sys

import roundabout
from roundabout import SupervisorTools, supervise
from tests.sdk.supervisor.support import Puppet
from tests.support.process import eventually

WAKE = {"wake_on_trouble": True, "timeout": 30}
LOOK = {"wake_on_trouble": True, "timeout": 0}
DIES = "import os, roundabout\nwith roundabout.worker('dig'):\n roundabout.flush(20); os._exit(1)"


def kinds(outcome):
    return [(each.worker_id, each.kind) for each in outcome.problems]


def test_a_grandchilds_alert_wakes_the_wait_once(shared):
    top, other = Puppet(shared, "top"), Puppet(shared, "other")
    Puppet(shared, "child", "top")
    deep = Puppet(shared, "deep", "child")
    hangs = [lambda: deep.hang(timeout_ms=20)]

    def hang_once(check_in):
        return hangs.pop()() if hangs else None

    left, woken = supervise([other, top], on_checkin=hang_once, check_in_seconds=0.05, **WAKE)

    assert (left.status, woken.status, woken.finished) == ("left_early", "trouble", False)
    assert kinds(woken) == [("deep", "stuck")] and "fetch" in woken.render()
    again = supervise(woken, **LOOK)
    assert (again.status, kinds(again)) == ("timed_out", [("deep", "stuck")])
    assert supervise(again, **LOOK).status == "timed_out"
    assert supervise(top, **LOOK).status == "trouble"
    assert supervise(top, skip=[woken.problems[0].problem_id], **LOOK).status == "timed_out"

    deep.send(progress={"tool_completed": {"call_id": "1"}})
    assert not supervise(again, **LOOK).problems
    deep.hang(call_id="2", timeout_ms=20)
    assert supervise(again, **WAKE).status == "trouble"


def test_by_default_trouble_is_named_but_does_not_wake(shared):
    top, child = Puppet(shared, "top"), Puppet(shared, "child", "top")
    child.hang(timeout_ms=20)
    roundabout.cancel(child, "enough")
    eventually(lambda: len(roundabout.peek(child).problems) == 2)

    assert "Overdue: it has not acted on the cancel" in roundabout.peek(child).render()
    outcome = supervise(top, timeout=0.1)
    assert (outcome.status, kinds(outcome)) == (
        "timed_out",
        [("child", "stuck"), ("child", "overdue")],
    )
    top.finish()
    lines = supervise(top).render().splitlines()
    assert ["stuck" in lines[1], "overdue" in lines[2], lines[3]] == [True, True, "Result: done"]


def test_a_warning_that_a_limit_is_near_is_not_trouble(shared):
    worker = Puppet(shared, "w", limits={"cost_micro_usd": 100})
    worker.send(progress={"model_ended": {"usage": {"cost_micro_usd": 90}}})
    outcome = supervise(worker, **LOOK)
    assert (outcome.status, kinds(outcome)) == ("timed_out", [("w", "budget")])


def test_a_child_that_never_starts_wakes_the_wait_on_its_siblings_once(shared):
    with roundabout.worker("lead", run_id=shared.run_id) as lead:
        children = [lead.spawn("dig"), lead.spawn("sift", name="late")]
        Puppet(shared, children[0].worker_id)
        outcomes = supervise(children, **WAKE)
        assert [each.status for each in outcomes] == ["left_early", "timed_out"]
        assert "did not start" in outcomes.render().splitlines()[1]
        assert supervise(children, **LOOK)[0].status == "timed_out"


def test_so_does_a_descendant_that_never_starts(shared):
    top = Puppet(shared, "top")
    spawns = [lambda: top.send(progress={"spawned": {"child_id": "c", "name": "late"}})]

    def spawn_once(check_in):
        if spawns:
            spawns.pop()()

    outcome = supervise(top, on_checkin=spawn_once, check_in_seconds=0.05, **WAKE)
    assert (outcome.status, kinds(outcome)) == ("trouble", [("c", "deadline")])


def test_a_model_hears_first_of_the_few_among_twenty_that_hang_or_die(shared):
    def launch(child, arguments):
        children.append(child)
        if arguments["task"] == "die":
            subprocess.run([sys.executable, "-c", DIES], env=child.env(), timeout=60, check=False)
        elif arguments["task"] == "hang":
            Puppet(shared, child.worker_id).hang(timeout_ms=20)
        else:
            Puppet(shared, child.worker_id).finish(json.dumps("x" * 3000))

    children, tools = [], SupervisorTools(launch, wake_on_trouble=True, wait_seconds=30)
    with roundabout.worker("lead", run_id=shared.run_id):
        for task in [*["work"] * 17, "hang", "hang", "die"]:
            tools.call("spawn", {"task": task})
        eventually(lambda: all(roundabout.peek(each).alerts for each in children[17:]))

        head, *lines = tools.call("wait", {}).splitlines()
        assert head.startswith("20 workers: 17 success, 3 trouble")
        assert [line.split(": ")[1] for line in lines[:3]] == ["stuck", "stuck", "lost"]
        again = tools.call("wait", {"timeout_seconds": 0})
        assert "3 timed_out" in again and again.count(": stuck: ") == 2


def test_the_command_exits_with_a_status_of_its_own(shared):
    Puppet(shared, "w").hang(timeout_ms=20)
    wait = "wait", f"{shared.run_id}/w", "--wake-on-trouble"
    done = shared.cli(*wait, check=False)
    assert done.returncode == 7 and ": stuck: " in done.stdout

    skip = done.stdout.split()[-2:]
    done = shared.cli(*wait, *skip, "--timeout", "0.01", "--json", check=False)
    assert (done.returncode, json.loads(done.stdout)["problems"][0]["problem_id"]) == (124, skip[1])
