from types import SimpleNamespace

import aiohttp
import grpc
import pytest

from roundabout.v1 import service_pb2_grpc
from roundabout_sidecar.core.policy import Web
from roundabout_sidecar.rpc.server import RpcServer
from roundabout_sidecar.server.token_file import TokenFile
from roundabout_sidecar.web.listener import WebListener
from tests.auth.support import ROLES, new_token
from tests.support.process import SidecarProcess


@pytest.fixture
async def secured(daemon):
    """Edges with tokens, on the engine that `daemon` reaches without. Bound tokens are acme's."""
    tokens = {(role, owner): new_token() for role in ROLES for owner in ("", "acme")}
    entries = (f"the-{role} {role} {token} {owner}" for (role, owner), token in tokens.items())
    keyring = TokenFile(None, ";".join(entries)).keyring
    rpc = RpcServer(daemon.engine, keyring)
    port = await rpc.start("127.0.0.1:0")
    web = WebListener("127.0.0.1", 0, daemon.engine, Web, keyring)
    async with (
        grpc.aio.insecure_channel(f"127.0.0.1:{port}") as channel,
        aiohttp.ClientSession(f"http://127.0.0.1:{web.port}") as http,
    ):
        stub = service_pb2_grpc.EventServiceStub(channel)
        yield SimpleNamespace(
            tokens=tokens,
            keyring=keyring,
            address=f"127.0.0.1:{port}",
            channel=channel,
            stub=stub,
            http=http,
        )
    await web.close()
    await rpc.stop()


@pytest.fixture
def unstarted(tmp_path):
    sidecar = SidecarProcess(tmp_path)
    sidecar.tokens = tmp_path / "tokens"
    yield sidecar
    if sidecar.process:
        sidecar.kill()
