"""`roundabout gateway`: the flags of a gateway that stands alone."""

import os
from typing import Annotated

import typer

from roundabout._transport import grpc_runtime
from roundabout._types.options import check_id, check_limits
from roundabout_sidecar.cli import options


def gateway(
    listen: Annotated[
        str, typer.Option(envvar="ROUNDABOUT_LISTEN", help="For agents: HOST:PORT.")
    ] = "127.0.0.1:7414",
    upstreams: Annotated[
        list[str] | None,
        typer.Option(
            "--upstream",
            envvar="ROUNDABOUT_UPSTREAM",
            help="NAME=URL. May be repeated. openai, anthropic and gemini are the providers' own"
            " by default, and NAME= removes one.",
        ),
    ] = None,
    owner: Annotated[
        str,
        typer.Option(
            envvar="ROUNDABOUT_OWNER",
            show_default=False,
            help="Whose workers they are, unless the caller's token says.",
        ),
    ] = "",
    name: Annotated[
        str,
        typer.Option(
            envvar="ROUNDABOUT_NAME",
            callback=options.checked_text,
            show_default=False,
            help="The sort of worker that a session is, for policy. By default the agent's name.",
        ),
    ] = "",
    budget: Annotated[
        float | None,
        typer.Option(
            envvar="ROUNDABOUT_BUDGET", metavar="USD", help="The most that each session may spend."
        ),
    ] = None,
    store_prompts: Annotated[
        bool,
        typer.Option(
            "--store-prompts", envvar="ROUNDABOUT_STORE_PROMPTS", help="Record prompts and replies."
        ),
    ] = False,
    tokens_file: options.TokensFile = None,
    tls_server_cert: options.TlsServerCert = None,
    tls_server_key: options.TlsServerKey = None,
    tls_client_ca: options.TlsClientCa = None,
    drain_seconds: Annotated[
        float,
        typer.Option(
            envvar="ROUNDABOUT_DRAIN_SECONDS",
            min=0,
            help="How long calls under way get to finish once told to stop.",
        ),
    ] = 5,
    address: options.Address = "",
) -> None:
    """Run a proxy that reports and controls agents' model calls."""
    # Imported here so that --help does not load the whole gateway. gRPC comes first, since it
    # reads the SDK's settings only once.
    grpc_runtime.load()
    from roundabout_sidecar.cli import gateway_daemon
    from roundabout_sidecar.server.addresses import Address
    from roundabout_sidecar.server.tls import server_context
    from roundabout_sidecar.server.token_file import TOKENS_VARIABLE, TokenFile
    from roundabout_sidecar.wrappers.gateway.access import Access
    from roundabout_sidecar.wrappers.gateway.settings import DEFAULT_UPSTREAMS, Settings

    if address:
        os.environ["ROUNDABOUT_ADDRESS"] = address
    tokens = TokenFile(tokens_file, os.environ.get(TOKENS_VARIABLE, ""))
    bound = Address.parse("--listen", listen, loopback_only=not tokens.keyring.required)
    try:
        if owner:
            check_id(owner, "--owner")
        check_limits(budget, None, None, None, None)
        settings = Settings(
            _with_defaults(upstreams or [], DEFAULT_UPSTREAMS),
            bound.host,
            bound.port,
            tls=server_context(tls_server_cert, tls_server_key, tls_client_ca),
            store_prompts=store_prompts,
            admit=Access(tokens.keyring, bound.host, owner).admit,
            session_name=name,
            session_budget_usd=budget,
        )
        gateway_daemon.run(settings, bound, tokens, drain_seconds)
    except ValueError as error:
        raise typer.BadParameter(str(error).replace("budget_usd", "--budget")) from None


def _with_defaults(given: list[str], defaults: dict[str, str]) -> dict[str, str]:
    """No error quotes a URL, since it may hold a key."""
    named: dict[str, str] = {}
    for entry in given:
        name, equals, url = entry.partition("=")
        if not equals or "/" in name:
            raise ValueError("--upstream takes NAME=URL")
        if named.setdefault(name, url) != url:
            raise ValueError(f"--upstream names {name!r} twice")
        if not url and name not in defaults:
            raise ValueError(f"--upstream {name!r} has no URL")
    if not (upstreams := {name: url for name, url in (defaults | named).items() if url}):
        raise ValueError("--upstream has removed every upstream")
    return upstreams
