import subprocess

import pytest

from tests.support.process import SidecarProcess, free_address, need_program

QUICK = "[sidecar]\nheartbeat_seconds = 0.3\n[lost]\ngrace_seconds = 1\n"


@pytest.fixture
def nats_url(tmp_path):
    host, port = free_address().split(":")
    command = [need_program("nats-server"), "-js", "-a", host, "-p", port, "-sd", tmp_path / "nats"]
    with subprocess.Popen(command, stderr=subprocess.DEVNULL) as server:
        yield f"nats://{host}:{port}"
        server.kill()


@pytest.fixture
def node(tmp_path, nats_url):
    made = []

    def start(*flags, policy=""):
        made.append(SidecarProcess(tmp_path / f"node{len(made)}", QUICK + policy))
        return made[-1].start("--nats", nats_url, *flags)

    yield start
    for each in made:
        each.kill()
        assert "traceback" not in each.log.read_text()
