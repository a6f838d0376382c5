import pytest

from conformance import clients, runner
from tests.support.process import SidecarProcess, missing

# The first scenario of a language waits for its build, perhaps with empty caches.
pytestmark = pytest.mark.timeout(400)


@pytest.fixture(scope="module", params=clients.LANGUAGES)
def driver_and_sidecar(request, tmp_path_factory):
    if toolchain := clients.lacking(request.param):
        missing(toolchain)
    driver = clients.driver(request.param)
    sidecar = SidecarProcess(tmp_path_factory.mktemp("sidecar"))
    try:
        yield driver, sidecar.start()
    finally:
        sidecar.kill()


@pytest.mark.parametrize("name", runner.SCENARIOS)
def test_the_client_conforms(driver_and_sidecar, name):
    runner.run(name, runner.load(name), *driver_and_sidecar)
