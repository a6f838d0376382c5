"""How every Python client reaches a sidecar."""

import os
import re
from collections.abc import Callable
from typing import Any

import grpc

from roundabout._transport import greenlets

MAX_MESSAGE_BYTES = 16 << 20

# gRPC would take a URL for a host's name, and a missing port for 443.
_ADDRESS = re.compile(r"unix(?:-abstract)?:.+|(?!https?://).+:[0-9]+")
_OPTIONS = (
    ("grpc.max_send_message_length", MAX_MESSAGE_BYTES),
    ("grpc.max_receive_message_length", MAX_MESSAGE_BYTES),
    ("grpc.keepalive_time_ms", 10_000),
    ("grpc.keepalive_timeout_ms", 20_000),
    ("grpc.http2.max_pings_without_data", 0),
    # gRPC's own backoff grows to two minutes, and a sidecar restarts in under a second.
    ("grpc.initial_reconnect_backoff_ms", 100),
    ("grpc.max_reconnect_backoff_ms", 1_000),
    # A new channel must not inherit the backoff of an old one, or a connection from before a fork.
    ("grpc.use_local_subchannel_pool", 1),
    # An agent's https_proxy is meant for the internet, not for the sidecar next to it.
    ("grpc.enable_http_proxy", 0),
)


def default_address() -> str:
    """HOST:PORT or unix:PATH."""
    return os.environ.get("ROUNDABOUT_ADDRESS") or "127.0.0.1:7411"


def open_channel(address: str | None = None) -> grpc.Channel:
    """A channel that connects on first use, and sends ROUNDABOUT_TOKEN with every call.

    Raises ValueError if the address or the ROUNDABOUT_TLS variables cannot be used.
    """
    address = address or default_address()
    if not _ADDRESS.fullmatch(address):
        raise ValueError(f"the address {address!r} is neither HOST:PORT nor unix:PATH")
    greenlets.adapt_grpc()
    if credentials := _tls():
        channel = grpc.secure_channel(address, credentials, _OPTIONS)
    else:
        channel = grpc.insecure_channel(address, _OPTIONS)
    if token := os.environ.get("ROUNDABOUT_TOKEN", "").strip():
        return grpc.intercept_channel(channel, _Bearer(token))
    return channel


def _tls() -> grpc.ChannelCredentials | None:
    cert, key = _pem("ROUNDABOUT_TLS_CERT"), _pem("ROUNDABOUT_TLS_KEY")
    if bool(cert) != bool(key):
        raise ValueError("set both ROUNDABOUT_TLS_CERT and ROUNDABOUT_TLS_KEY")
    if os.environ.get("ROUNDABOUT_TLS_CA") == "system":
        return grpc.ssl_channel_credentials(_system_roots(), key, cert)
    if roots := _pem("ROUNDABOUT_TLS_CA"):
        return grpc.ssl_channel_credentials(roots, key, cert)
    if cert:
        raise ValueError("ROUNDABOUT_TLS_CERT needs ROUNDABOUT_TLS_CA to turn TLS on")
    return None


def _pem(variable: str) -> bytes | None:
    if not (path := os.environ.get(variable)):
        return None
    try:
        with open(path, "rb") as file:
            pem = file.read()
    except OSError as error:
        raise ValueError(f"{variable}: cannot read {path}: {error.strerror}") from None
    if b"-----BEGIN " not in pem:
        raise ValueError(f"{variable}: {path} is not a PEM file")
    return pem


def _system_roots() -> bytes | None:
    """The system's root certificates. None makes gRPC use its bundled ones."""
    import ssl

    if not (path := ssl.get_default_verify_paths().cafile):
        return None
    with open(path, "rb") as file:
        return file.read()


class _Bearer(
    grpc.UnaryUnaryClientInterceptor,
    grpc.UnaryStreamClientInterceptor,
    grpc.StreamStreamClientInterceptor,
):
    """gRPC's call credentials need TLS, which a sidecar on loopback may not have."""

    def __init__(self, token: str) -> None:
        self._header = ("authorization", f"Bearer {token}")

    def _intercept(self, proceed: Callable[..., Any], details: Any, request: Any) -> Any:
        return proceed(
            details._replace(metadata=(*(details.metadata or ()), self._header)), request
        )

    intercept_unary_unary = intercept_unary_stream = intercept_stream_stream = _intercept  # type: ignore[assignment]
