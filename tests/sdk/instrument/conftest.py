import sys

import anthropic
import openai
import pytest

import roundabout
from roundabout._instrument.model_request import settings
from roundabout._types import notices
from roundabout._worker import tool_definitions
from tests.sdk.integrations.frameworks import Log
from tests.support.process import SidecarProcess
from tests.support.provider import Provider

POLICY = """
[tools.deploy]
approval = "person"

[prices.m]
input = 1000
output = 1000
cache_read = 1000
cache_write = 1000
"""


@pytest.fixture(scope="session")
def instrument_sidecar(tmp_path_factory):
    sidecar = SidecarProcess(tmp_path_factory.mktemp("sidecar"), POLICY).start()
    yield sidecar
    sidecar.kill()


@pytest.fixture
def log(isolated, instrument_sidecar, patient, monkeypatch, request):
    run_id = f"r{abs(hash(request.node.nodeid))}"
    monkeypatch.setenv("ROUNDABOUT_ADDRESS", instrument_sidecar.address)
    monkeypatch.setenv("ROUNDABOUT_RUN_ID", run_id)
    return Log(instrument_sidecar, run_id)


@pytest.fixture
def provider(monkeypatch):
    with Provider() as provider:
        monkeypatch.setenv("OPENAI_BASE_URL", f"{provider.url}/v1")
        monkeypatch.setenv("ANTHROPIC_BASE_URL", provider.url)
        monkeypatch.setenv("OPENAI_API_KEY", "made-up")
        monkeypatch.setenv("ANTHROPIC_API_KEY", "made-up")
        monkeypatch.setenv("NO_PROXY", "127.0.0.1")
        yield provider


@pytest.fixture(autouse=True)
def instrumented(monkeypatch):
    """Undone afterwards, since other tests share the process."""
    for sdk in (openai._base_client, anthropic._base_client):
        for client in (sdk.SyncAPIClient, sdk.AsyncAPIClient):
            monkeypatch.setattr(client, "request", client.request)
    monkeypatch.setattr(sys, "meta_path", list(sys.meta_path))
    monkeypatch.setattr(settings, "store_prompts", False)
    monkeypatch.setattr(notices, "_said", {})
    monkeypatch.setattr(tool_definitions, "declared", {})
    roundabout.instrument()
