import secrets

import pytest

from tests.auth.support import certificate
from tests.fleet.probes import logged, metric, publish, state, trouble
from tests.support.events import Sender
from tests.support.process import eventually


@pytest.fixture
def tls_flags(tmp_path):
    cert, key = certificate(tmp_path, "nats")
    return "--tls", "--tlscert", cert, "--tlskey", key


def test_records_cross_over_tls_and_after_a_restart(nats, node, tls_flags, monkeypatch):
    password = secrets.token_hex(8)
    flags = *tls_flags, "--user", "me", "--pass", password
    url = f"tls://me:{password}@{nats.address}"
    nats.restart(*flags)
    monkeypatch.setenv("SSL_CERT_FILE", str(tls_flags[2]))
    pod, console = node(url=url), node("--console", "*", url=url)
    sender = Sender()
    publish(pod, sender.started())
    eventually(lambda: state(console, sender) == "running")
    nats.restart(*flags)
    publish(pod, sender.result())
    eventually(lambda: state(console, sender) == "succeeded")


@pytest.mark.parametrize(
    ("encrypted", "cause"), [(True, "certificate verify failed"), (False, "secure connection")]
)
def test_a_server_that_is_untrusted_or_plain_is_not_joined(nats, node, tls_flags, encrypted, cause):
    if encrypted:
        nats.restart(*tls_flags)
    pod = node(url=f"tls://{nats.address}")
    eventually(lambda: cause in trouble(pod) or metric(pod, "fleet_connected"))
    assert not logged(pod, "fleet_connected")
