import contextlib

import pytest

from tests.fleet.network import Link, NatsServer
from tests.support.process import SidecarProcess

QUICK = "[sidecar]\nheartbeat_seconds = 0.5\n[lost]\ngrace_seconds = 1\n"


@pytest.fixture
def nats(tmp_path):
    server = NatsServer(tmp_path / "nats")
    yield server.start()
    server.kill()


@pytest.fixture
def link(nats):
    with contextlib.closing(Link(nats)) as made:
        yield made


@pytest.fixture
def start_node(tmp_path):
    made = []

    def start(*flags, policy):
        made.append(SidecarProcess(tmp_path / f"node{len(made)}", policy))
        return made[-1].start(*flags)

    yield start
    for each in made:
        each.kill()
    for each in made:
        assert "traceback" not in each.log.read_text()


@pytest.fixture
def node(nats, start_node):
    def start(*flags, policy="", url=nats.url):
        return start_node("--nats", url, *flags, policy=policy)

    return start
