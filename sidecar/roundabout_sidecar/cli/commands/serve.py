"""`roundabout serve`: the daemon's flags."""

import os
from pathlib import Path
from typing import Annotated

import typer

from roundabout_sidecar.cli import options


def serve(
    data_dir: Annotated[
        Path, typer.Option(envvar="ROUNDABOUT_DATA_DIR", help="Where the log is kept.")
    ] = options.DEFAULT_DATA_DIR,
    grpc: Annotated[
        str, typer.Option(envvar="ROUNDABOUT_GRPC", help="For workers: HOST:PORT or unix:PATH.")
    ] = "127.0.0.1:7411",
    web: Annotated[
        str, typer.Option(envvar="ROUNDABOUT_WEB", help="For browsers: HOST:PORT.")
    ] = "127.0.0.1:7412",
    ops: Annotated[
        str, typer.Option(envvar="ROUNDABOUT_OPS", help="For metrics and probes: HOST:PORT.")
    ] = "127.0.0.1:7413",
    config: Annotated[
        Path | None, typer.Option(envvar="ROUNDABOUT_CONFIG", help="The policy file (TOML).")
    ] = None,
    tokens_file: options.TokensFile = None,
    tls_server_cert: options.TlsServerCert = None,
    tls_server_key: options.TlsServerKey = None,
    tls_client_ca: options.TlsClientCa = None,
    drain_seconds: Annotated[
        float,
        typer.Option(
            envvar="ROUNDABOUT_DRAIN_SECONDS",
            min=0,
            help="How long connected workers get to finish once told to stop.",
        ),
    ] = 5,
    nats: Annotated[
        str,
        typer.Option(
            envvar="ROUNDABOUT_NATS",
            show_default=False,
            help="Join a fleet through these NATS servers: URLs, separated by commas.",
        ),
    ] = "",
    nats_replicas: Annotated[
        int,
        typer.Option(
            envvar="ROUNDABOUT_NATS_REPLICAS", min=1, max=5, help="For streams that it creates."
        ),
    ] = 1,
    console: Annotated[
        str,
        typer.Option(
            envvar="ROUNDABOUT_CONSOLE",
            show_default=False,
            help="Keep every record in the fleet of these owners, separated by commas, or of '*'.",
        ),
    ] = "",
) -> None:
    """Run the sidecar."""
    # Imported here so that --help does not load the whole daemon.
    from roundabout_sidecar.server import daemon
    from roundabout_sidecar.server.addresses import Address
    from roundabout_sidecar.server.fleet_settings import Membership
    from roundabout_sidecar.server.tls import Tls
    from roundabout_sidecar.server.token_file import TOKENS_VARIABLE, TokenFile

    token_file = TokenFile(tokens_file, os.environ.get(TOKENS_VARIABLE, ""))
    no_tokens = not token_file.keyring.required
    daemon.run(
        daemon.Settings(
            data_dir,
            Address.parse("--grpc", grpc, unix=True, loopback_only=no_tokens),
            Address.parse("--web", web, loopback_only=no_tokens),
            Address.parse("--ops", ops),
            config,
            drain_seconds,
            Membership.parse(nats, nats_replicas, console),
            token_file,
            Tls.load(tls_server_cert, tls_server_key, tls_client_ca),
        )
    )
