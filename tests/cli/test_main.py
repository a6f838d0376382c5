import os
import socket
import subprocess
import sys
from importlib.metadata import version

import pytest


def test_version(launch):
    assert launch("--version").communicate()[0] == f"roundabout {version('roundabout-sidecar')}\n"


def test_help_lists_every_verb(launch):
    words = launch("--help").communicate()[0].split()
    assert {"serve", "demo", "ps", "watch", "peek", "cancel", "export", "import"} <= set(words)
    assert {"wait", "steer", "answer", "document", "config"} <= set(words)


@pytest.mark.parametrize(
    "verb", ["ps", "watch", "peek w", "cancel w", "wait w", "export", "import file"]
)
def test_no_sidecar_is_one_line_that_says_how_to_start_one(launch, verb):
    with socket.socket() as not_listening:
        not_listening.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{not_listening.getsockname()[1]}"
        process = launch(*verb.split(), "--address", address)
        out, err = process.communicate()
    assert (process.returncode, out, err.count("\n")) == (1, "", 1)
    assert f"no sidecar at {address}" in err
    assert "roundabout serve" in err


@pytest.mark.parametrize("address", ["http://127.0.0.1:7411", "127.0.0.1", "unix:"])
def test_a_malformed_address_is_named(launch, address):
    assert "neither HOST:PORT nor unix:PATH" in launch("ps", "--address", address).communicate()[1]


def test_the_entry_point_loads_no_verb():
    code = "import sys, roundabout_sidecar.cli.main; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"rich", "aiohttp", "roundabout_sidecar.cli.client"} & set(loaded)


@pytest.mark.parametrize("verb", ["export", "ps", "watch --from-start"])
def test_a_closed_pipe_is_quiet(sidecar, publish, launch, verb):
    publish("r/w", started={})
    reader, writer = os.pipe()
    os.close(reader)
    process = launch(*verb.split(), env=sidecar.env, stdout=writer)
    os.close(writer)
    assert process.communicate()[1] == ""
