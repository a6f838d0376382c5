import os

import pytest

from roundabout import testing


@pytest.fixture(autouse=True)
def isolated(monkeypatch):
    """Each test has no settings but its own."""
    for variable in [name for name in os.environ if name.startswith("ROUNDABOUT_")]:
        monkeypatch.delenv(variable)


@pytest.fixture
def captured():
    with testing.capture() as capture:
        yield capture


@pytest.fixture
def connected(sidecar, monkeypatch):
    """A real sidecar, which this process's workers report to."""
    monkeypatch.setenv("ROUNDABOUT_ADDRESS", sidecar.address)
    return sidecar


@pytest.fixture
def patient(monkeypatch):
    """On a busy machine a sidecar can take longer to answer than a worker waits at its start."""
    monkeypatch.setattr("roundabout._worker.reporter.OPEN_SECONDS", 20)
    monkeypatch.setattr("roundabout._worker.reporter.REPLY_SECONDS", 20)
