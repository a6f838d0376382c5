import contextlib
import os
import signal
import subprocess

import pytest

from tests.support.process import free_address, need_program


@pytest.fixture
def spawn(tmp_path):
    """Starts programs, with their output in `.log`, and ends them and their children afterwards."""
    started = []

    def start(*command, env=None):
        log = tmp_path / f"process{len(started)}.log"
        with log.open("w") as output:
            process = subprocess.Popen(
                command, env=env, cwd=tmp_path, stdout=output, stderr=output, process_group=0
            )
        process.log = log
        started.append(process)
        return process

    yield start
    for process in reversed(started):
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()
        print(process.args[0], process.log.read_text()[-2000:], sep="\n")


@pytest.fixture
def nats_url(spawn, tmp_path):
    host, port = free_address().split(":")
    spawn(need_program("nats-server"), "-js", "-a", host, "-p", port, "-sd", tmp_path / "nats")
    return f"nats://{host}:{port}"
