import secrets
import subprocess
import sys

import pytest

from roundabout_sidecar.errors import SetupError
from roundabout_sidecar.server.fleet_settings import Membership
from tests.fleet.probes import logged, metric, publish, trouble
from tests.support.events import Sender
from tests.support.process import SidecarProcess, eventually


@pytest.mark.parametrize("joined", [False, True])
def test_the_fleet_is_loaded_only_with_nats(nats, start_node, monkeypatch, joined):
    monkeypatch.setenv("PYTHONPROFILEIMPORTTIME", "1")
    pod = start_node(*(["--nats", nats.url] if joined else []), policy="")
    publish(pod, Sender().started())
    pod.stop()
    imported = {line.rpartition("|")[2].strip() for line in pod.log.read_text().splitlines()}
    assert ("nats" in imported, "roundabout_sidecar.fleet" in imported) == (joined, joined)
    # Python's own module of that name is no sign of trouble.
    pod.log.write_text("")


@pytest.mark.parametrize(
    ("flags", "named"),
    [
        ("--console *", "--console needs --nats"),
        ("--nats 127.0.0.1:1", "expected URLs"),
        ("--nats http://me:SECRET@127.0.0.1:1", "expected URLs"),
        ("--nats nats://me:SECRET@127.0.0.1:port", "expected URLs"),
        ("--nats nats://127.0.0.1:1 --console a/b", "--console"),
    ],
)
def test_a_bad_flag_gives_one_line(tmp_path, flags, named):
    sidecar, secret = SidecarProcess(tmp_path), secrets.token_hex(8)
    command = [*sidecar.serve_command(), *flags.replace("SECRET", secret).split()]
    done = subprocess.run(command, capture_output=True, text=True, timeout=60)
    [line] = done.stderr.splitlines()
    assert done.returncode
    assert named in line
    assert secret not in line
    assert not sidecar.data_dir.exists()


def test_a_missing_extra_is_named_with_its_command(monkeypatch):
    monkeypatch.setitem(sys.modules, "nats", None)
    with pytest.raises(SetupError, match=r"pip install '\.\[fleet\]'"):
        Membership.parse("nats://127.0.0.1:1", 1, "")


def test_a_password_is_never_logged(nats, node):
    right, wrong = secrets.token_hex(8), secrets.token_hex(8)
    nats.restart("--user", "me", "--pass", right)
    welcome, refused = (node(url=f"nats://me:{word}@{nats.address}") for word in (right, wrong))
    eventually(lambda: metric(welcome, "fleet_connected"))
    eventually(lambda: "Authorization" in trouble(refused))
    nats.kill()
    eventually(lambda: logged(welcome, "fleet_disconnected"))
    for each in (welcome, refused):
        shown = each.get("/metrics")
        assert each.stop() == 0
        shown += each.log.read_text()
        assert right not in shown
        assert wrong not in shown


def test_a_server_without_jetstream_is_named_as_the_trouble(nats, node):
    nats.restart("-js=false")
    pod = node()
    eventually(lambda: "JetStream is not answering" in trouble(pod))
    assert "-js" in trouble(pod)
