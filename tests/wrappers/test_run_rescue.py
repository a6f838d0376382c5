# ruff: noqa: F401, F811
"""Forced cancels, pauses and changed limits under `run`."""

import signal
import subprocess
import sys

from tests.support.process import eventually
from tests.wrappers.wrapped import shared_sidecar, wrapped

FORCE = {"force": True}
# As a released SDK, it obeys no force.
STUBBORN = """
import subprocess, sys, roundabout
worker = roundabout.worker("hang", worker_id=sys.argv[1], timeout=float(sys.argv[2]))
worker._reporter.obeys = ()
with worker:
    subprocess.run(["sh", "-c", "echo ready; exec sleep 60"], start_new_session=True)
"""
SPENDER = """
import roundabout
with roundabout.worker("spend", worker_id="inner") as worker:
    for _ in range(2):
        with worker.model_call("m") as call:
            call.usage(cost_usd=2)
"""


def test_a_forced_cancel_does_not_wait_out_the_grace(wrapped):
    hang = "setsid sh -c 'echo ready; exec sleep 60' & wait"
    process = wrapped.launch("run", "--grace", "60", "--", "sh", "-c", f"trap '' TERM; {hang}")
    assert process.stdout.readline() == b"ready\n"
    assert not wrapped.command(cancel=FORCE).unable
    # The pipe closes only once the process with a session of its own has gone too.
    assert process.communicate(timeout=20) == (b"", b"roundabout: stopped the command: enough\n")
    assert process.returncode == -signal.SIGKILL
    wrapped.shows("CANCELLED")


def test_a_force_ends_only_the_process_in_the_group_whose_worker_does_not_stop(wrapped):
    script = (
        'for each in "plain 600" "forced 600" "late 0.1"; '
        'do ("$0" -c "$1" $each; echo "$each: $?") & done; wait'
    )
    process = wrapped.launch("run", "--", "sh", "-c", script, sys.executable, STUBBORN)
    env = wrapped.env | {"ROUNDABOUT_PARENT_ID": "w"}
    idle = "import roundabout\nwith roundabout.worker('wait', worker_id='outside'): input()"
    pipes = {"stdin": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    with subprocess.Popen([sys.executable, "-c", idle], env=env, **pipes) as outside:
        assert [process.stdout.readline() for _ in range(3)] == [b"ready\n"] * 3
        wrapped.shows("TIMED_OUT", "late")
        wrapped.command("plain", cancel={})
        wrapped.command("outside", cancel=FORCE)
        assert "`run`" in wrapped.command("forced", cancel=FORCE).warning
        wrapped.command("late", cancel=FORCE)
        ended = {process.stdout.readline(), process.stdout.readline()}
        assert ended == {b"forced 600: 143\n", b"late 0.1: 143\n"}
        assert outside.poll() is None and process.poll() is None
    assert not wrapped.state("plain").HasField("ending")
    wrapped.command(cancel=FORCE)
    stderr = process.communicate(timeout=20)[1].decode()
    assert stderr.count("after a forced cancel of") == 2


def test_a_budget_pauses_the_workers_inside_and_the_wrapper_claims_no_pause(wrapped):
    script = 'read go; exec "$0" -c "$1"'
    command = ["sh", "-c", script, sys.executable, SPENDER]
    process = wrapped.launch("run", "--name", "patient", "--", *command)
    wrapped.command(limit={"limits": {"cost_micro_usd": 1_000_000}})
    process.stdin.write(b"go\n")
    process.stdin.flush()
    wrapped.shows('alert_kind: "budget"', "inner")
    wrapper = wrapped.state()
    assert not wrapper.HasField("paused") and wrapper.subtree_totals.turns == 1
    assert [(each.kind, "--gateway" in each.unable) for each in wrapper.commands] == [
        ("pause", True)
    ]
    wrapped.command(limit={"limits": {"cost_micro_usd": 9_000_000}})
    assert process.wait(20) == 0
    assert wrapped.state().subtree_totals.turns == 2


def test_behind_a_gateway_a_deadline_pauses_and_is_extended(wrapped):
    options = "--gateway", "--name", "patient", "--timeout", "0.1"
    process = wrapped.launch("run", *options, "--", "sh", "-c", "echo ready; read go")
    assert process.stdout.readline() == b"ready\n"
    wrapped.shows('alert_kind: "deadline"')
    eventually(lambda: wrapped.state().elapsed_us > 1_000_000)
    wrapped.command(limit={"limits": {"timeout_ms": 600_000}})
    eventually(lambda: not wrapped.state().HasField("paused"))
    process.communicate(b"go\n", timeout=20)
    assert process.returncode == 0
