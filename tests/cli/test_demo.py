import json
import os
import re
import signal
import sys
import urllib.request
from pathlib import Path

import pytest

from tests.cli.terminal import Terminal
from tests.support.process import eventually


@pytest.fixture
def demo(launch, tmp_path):
    settings = {"TMPDIR": str(tmp_path), "ROUNDABOUT_PARENT_ID": "not/for/the/demo"}
    return launch("demo", env=os.environ | settings, cwd=tmp_path)


def test_the_hung_worker_is_rescued_the_looping_one_cancelled_and_the_healthy_one_returns(
    demo, tmp_path
):
    out, err = demo.communicate()
    told = " ".join(out.split())

    assert (demo.returncode, err) == (0, "")
    steps = ["hung ALERT stuck", "hung has its call interrupted by policy", "hung returns"]
    assert sorted(steps, key=told.index) == steps
    steps = ["looping ALERT loop", "supervisor cancels looping", "looping stops: cancelled"]
    assert sorted(steps, key=told.index) == steps
    assert "healthy returns" in told
    assert 'roundabout_workers_finished_total{outcome="cancelled"} 1' in told
    assert 'roundabout_alerts_total{kind="stuck"} 1' in told
    assert not list(tmp_path.iterdir())


def runs_at(notice):
    address = re.search(r"stays at (http://127.0.0.1:\d+)", notice)[1]
    with urllib.request.urlopen(f"{address}/api/runs") as response:
        return [run["run_id"] for run in json.load(response)["runs"]]


def test_linger_keeps_the_run_on_show_until_ctrl_c(launch):
    demo = launch("demo", "--linger", 100)
    assert runs_at(next(line for line in demo.stdout if "stays at" in line)) == ["demo"]
    demo.send_signal(signal.SIGINT)
    assert (demo.communicate()[1], demo.returncode) == ("", 0)


def test_on_a_terminal_it_gives_the_address_first_and_stays_until_enter(launch):
    with Terminal(launch) as terminal:
        demo = terminal.run("demo", env=dict(os.environ))
        eventually(lambda: "press Enter" in terminal.output())
        assert "Watch in a browser:  http://127.0.0.1:" in terminal.output()
        terminal.type("\n")
        eventually(lambda: "ends the demo" in terminal.output(), timeout=60)
        assert runs_at(terminal.output()) == ["demo"]
        terminal.type("\n")
        assert demo.wait(20) == 0


def is_running(pid):
    try:
        return "State:\tZ" not in Path(f"/proc/{pid}/status").read_text()
    except OSError:
        return False


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_no_process_outlives_it(demo, how):
    assert any("calls ssh_exec" in line for line in demo.stdout)
    children = Path(f"/proc/{demo.pid}/task/{demo.pid}/children").read_text().split()
    assert len(children) == 4

    demo.send_signal(how)

    assert "Traceback" not in demo.communicate()[1]
    assert demo.returncode != 0
    eventually(lambda: not any(map(is_running, children)))
