"""Rotation, TLS and the SDK, against a real sidecar."""

import contextlib
import http.client
import signal
import ssl
import subprocess
import sys
import urllib.request

import grpc
import pytest

from roundabout.v1 import service_pb2 as pb
from roundabout_sidecar.cli.client import connect, require_sidecar
from roundabout_sidecar.errors import SetupError
from roundabout_sidecar.server.tls import Tls
from roundabout_sidecar.server.token_file import TokenFile
from tests.auth.support import certificate, metadata, new_token
from tests.support.process import eventually

WORKER = """
import logging, time, roundabout
logging.basicConfig()
with roundabout.run("r1"), roundabout.worker("wait", worker_id="w1") as me:
    for _ in range({checks}):
        if me.cancelled:
            print("cancelled")
            break
        time.sleep(0.05)
"""


@pytest.mark.parametrize(
    ("entry", "problem"),
    [
        ("{token}", "expected NAME ROLE TOKEN"),
        ("ann {token} viewer", "ROLE: must be one of"),
        ("ann viewer short", "TOKEN: must be 16"),
        ("ann viewer {token} a/b", "OWNER: must be"),
        ("ann viewer {token}\nbob worker {token}", "line 3: an earlier entry"),
        ("", "holds no tokens"),
    ],
)
def test_a_bad_entry_is_named_without_being_quoted(tmp_path, entry, problem):
    token, path = new_token(), tmp_path / "tokens"
    path.write_text("# A comment\n" + entry.format(token=token))
    with pytest.raises(SetupError, match=problem) as refused:
        TokenFile(path, "")
    assert token not in str(refused.value)


def test_tokens_rotate_without_a_restart(unstarted):
    old, kept, new = new_token(), new_token(), new_token()
    unstarted.tokens.write_text(f"ann supervisor {old}\nbob viewer {kept}  # stays\n")
    sidecar = unstarted.start("--tokens-file", unstarted.tokens)

    def monitor(token):
        subscribe = pb.MonitorRequest(subscribe={"check_in_ms": 50})
        call = sidecar.stub.Monitor(iter([subscribe]), metadata=metadata(token), timeout=20)
        assert next(call).picture.complete
        return call

    doomed, lasting = monitor(old), monitor(kept)
    work = sidecar.stub.Work(iter(lambda: doomed.code() and None, None), metadata=metadata(old))
    assert next(work).HasField("welcome")
    asked = urllib.request.Request(f"http://{sidecar.web}/api/events", headers=dict(metadata(old)))
    with urllib.request.urlopen(asked, timeout=20) as events:
        sidecar.tokens.write_text(f"ann {new}")
        sidecar.process.send_signal(signal.SIGHUP)
        eventually(lambda: "tokens_rejected" in sidecar.log.read_text())
        monitor(old).cancel()

        sidecar.tokens.write_text(f"ann supervisor {new}\nbob viewer {kept}\n")
        for call in (doomed, work):
            with pytest.raises(grpc.RpcError, match="revoked"):
                list(call)
            assert call.code() == grpc.StatusCode.UNAUTHENTICATED
        # A stream that stayed open would time out instead.
        with contextlib.suppress(http.client.IncompleteRead):
            events.read()
    monitor(new).cancel()
    with pytest.raises(grpc.RpcError, match="does not know"):
        monitor(old)
    assert lasting.is_active()
    log = sidecar.log.read_text()
    assert not any(secret in log for secret in (old, kept, new, "Traceback"))


def test_the_sdk_is_cancelled_under_a_bound_token_and_survives_a_wrong_one(unstarted):
    agent, boss = new_token(), new_token()
    unstarted.tokens.write_text(f"agents worker {agent} acme\nann supervisor {boss}\n")
    sidecar = unstarted.start("--tokens-file", unstarted.tokens)

    def launch(token, checks):
        command = [sys.executable, "-c", WORKER.format(checks=checks)]
        env = {**sidecar.env, "ROUNDABOUT_TOKEN": token}
        return subprocess.Popen(command, env=env, text=True, stdout=-1, stderr=-1)

    with launch(agent, 400) as known, launch(new_token(), 20) as stranger:
        listing = pb.ListWorkersRequest(owner="acme")
        eventually(lambda: sidecar.stub.ListWorkers(listing, metadata=metadata(boss)).workers)
        stop = pb.CommandRequest(target={"owner": "acme"}, extent="EXTENT_OWNER", cancel={})
        sidecar.stub.Command(stop, metadata=metadata(boss))
        assert known.communicate()[0] == "cancelled\n"
        assert stranger.communicate()[1].count("check ROUNDABOUT_TOKEN); buffering") == 1
        assert stranger.returncode == 0


@pytest.mark.parametrize("mutual", [False, True])
def test_tls(unstarted, tmp_path, monkeypatch, mutual):
    server, client, stranger = (certificate(tmp_path, name) for name in ("s", "c", "x"))
    token = new_token()
    monkeypatch.setenv("ROUNDABOUT_TOKENS", f"ann viewer {token}")
    flags = ("--tls-client-ca", client[0]) * mutual
    sidecar = unstarted.start("--tls-server-cert", server[0], "--tls-server-key", server[1], *flags)

    def reaches(ca="", pair=("", ""), token=token):
        for name, value in zip(
            ("TLS_CA", "TLS_CERT", "TLS_KEY", "TOKEN"), (ca, *pair, token), strict=True
        ):
            monkeypatch.setenv(f"ROUNDABOUT_{name}", str(value))
        try:
            with connect(sidecar.address) as stub:
                require_sidecar(stub)
        except SetupError as error:
            return str(error)
        return "yes"

    def browses(pair=None):
        context = ssl.create_default_context(cafile=server[0])
        if pair:
            context.load_cert_chain(*pair)
        with contextlib.suppress(OSError):
            return urllib.request.urlopen(f"https://{sidecar.web}/", context=context).read()

    assert reaches(server[0], client) == "yes"
    assert browses(client)
    assert "needs a token; check ROUNDABOUT_TOKEN" in reaches(server[0], client, token="")
    assert "no sidecar" in reaches()
    assert "no TLS connection" in reaches("system", client)
    assert "needs ROUNDABOUT_TLS_CA" in reaches("", client)
    assert (reaches(server[0]) == "yes") == bool(browses()) == (not mutual)
    assert (reaches(server[0], stranger) == "yes") == bool(browses(stranger)) == (not mutual)


def test_a_certificate_needs_its_own_key(tmp_path):
    (cert, _), (_, other_key) = certificate(tmp_path, "a"), certificate(tmp_path, "b")
    with pytest.raises(SetupError, match="both"):
        Tls.load(cert, None, None)
    with pytest.raises(SetupError, match="not a PEM certificate and its"):
        Tls.load(cert, other_key, None)


def test_a_wrapped_command_runs_but_says_that_its_token_was_refused(unstarted, monkeypatch):
    unstarted.tokens.write_text(f"ann worker {new_token()}")
    sidecar = unstarted.start("--tokens-file", unstarted.tokens)
    monkeypatch.setenv("ROUNDABOUT_EXIT_SECONDS", "2")
    done = sidecar.cli("run", "--", "echo", "hi")
    assert done.stdout == "hi\n"
    assert "UNAUTHENTICATED" in done.stderr
