import itertools

import pytest

from tests.support.process import SidecarProcess

_POLICY = """
[control]
cancel_seconds = 0.1
[workers.late.deadline]
start_seconds = 0.2
[workers.held.budget]
ladder = ["pause"]
"""
_numbers = itertools.count()


@pytest.fixture(scope="package")
def _shared_sidecar(tmp_path_factory):
    sidecar = SidecarProcess(tmp_path_factory.mktemp("shared"), _POLICY).start()
    yield sidecar
    sidecar.kill()


@pytest.fixture
def shared(_shared_sidecar, monkeypatch, patient):
    """One sidecar for many tests. Each has a run of its own, which is `shared.run_id`."""
    monkeypatch.setenv("ROUNDABOUT_ADDRESS", _shared_sidecar.address)
    _shared_sidecar.run_id = f"r{next(_numbers)}"
    return _shared_sidecar
