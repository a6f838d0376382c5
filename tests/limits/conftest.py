import pytest

from tests.limits.client import Client
from tests.limits.memory import cap_memory
from tests.support.process import SidecarProcess

# No alerts come between a probe's records, however slow the machine.
POLICY = "[stuck]\nsilent_seconds = 3600\ntool_seconds = 3600"


@pytest.fixture(scope="module")
def capped_sidecar(tmp_path_factory):
    sidecar = SidecarProcess(tmp_path_factory.mktemp("sidecar"), POLICY).start()
    cap_memory(sidecar.process)
    yield sidecar
    sidecar.kill()


@pytest.fixture
def new_client(capped_sidecar):
    """Afterwards, the same process must still be ready, storing, and free of complaints."""
    logged = len(capped_sidecar.log.read_text())
    yield lambda: Client(capped_sidecar)
    assert capped_sidecar.get("/readyz")
    Client(capped_sidecar).start()
    assert '"level":"error"' not in capped_sidecar.log.read_text()[logged:].replace(" ", "")
