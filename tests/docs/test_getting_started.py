import contextlib
import re
import subprocess
import sys

from tests.docs.console import blocks, examples
from tests.support.process import eventually

PAGE = "docs/getting-started.md"
WORKER, SUPERVISOR = blocks(PAGE, "python")


@contextlib.contextmanager
def running(program, sidecar):
    command = [sys.executable, "-c", program]
    with subprocess.Popen(command, env=sidecar.env, stdout=subprocess.PIPE, text=True) as process:
        try:
            yield lambda: process.communicate(timeout=30)[0]
        finally:
            process.kill()


def test_the_hung_call_is_stopped_by_hand_and_from_code(sidecar):
    with running(WORKER, sidecar) as printed:
        eventually(lambda: "stuck" in sidecar.cli("ps").stdout)
        for step in examples(PAGE):
            step.check(sidecar.env)
        assert printed() == "Stopped: the mirror is down\n"
    with running(WORKER.replace("m1", "m2"), sidecar), running(SUPERVISOR, sidecar) as printed:
        assert "fetch has been running" in printed()


def test_the_policy_stops_it(start_sidecar):
    (policy,) = blocks(PAGE, "toml")
    with running(WORKER, start_sidecar(policy)) as printed:
        assert "fetch has been running" in printed()


def test_its_cancel_does_not_reach_the_readme_s_run():
    (run_id,) = re.findall(r'run_id="\w+"', WORKER)
    assert run_id not in "".join(blocks("README.md", "python"))
