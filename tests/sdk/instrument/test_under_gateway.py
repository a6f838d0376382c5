"""A process that reports its own calls, behind a gateway."""

import roundabout
from roundabout._types.gateway import REPORTED_HEADER, URL_VARIABLE
from roundabout_sidecar.wrappers.gateway.server import Settings, running_in_thread
from tests.sdk.instrument.agents_by_hand import client_for, create, tokens

TURN = (50, 30, 20, 7)


def test_the_header_goes_only_to_the_gateway(provider, log, monkeypatch):
    monkeypatch.setenv(URL_VARIABLE, f"{provider.url}/secret")
    with roundabout.worker("Ask"):
        create(client_for("chat"), "chat")
        create(client_for("chat", base_url=f"{provider.url}/secret/openai"), "chat")
    assert [REPORTED_HEADER in each.headers for each in provider.requests] == [False, True]


def test_a_gateway_that_stands_alone_ignores_the_header(provider, log):
    with running_in_thread(Settings({"openai": provider.url})) as gateway:
        url = gateway.base_url("openai", log.run_id)
        create(client_for("chat", base_url=url), "chat", extra_headers={REPORTED_HEADER: "1"})
    assert tokens(log) == [TURN]
