"""How every Python client reaches a sidecar."""

import os
from collections.abc import Callable
from typing import Any

import grpc

MAX_MESSAGE_BYTES = 16 << 20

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
    """A channel that connects on first use, and sends ROUNDABOUT_TOKEN with every call."""
    channel = grpc.insecure_channel(address or default_address(), _OPTIONS)
    if token := os.environ.get("ROUNDABOUT_TOKEN", "").strip():
        return grpc.intercept_channel(channel, _Bearer(token))
    return channel


class _Bearer(
    grpc.UnaryUnaryClientInterceptor,
    grpc.UnaryStreamClientInterceptor,
    grpc.StreamStreamClientInterceptor,
):
    """gRPC's call credentials need TLS, which a sidecar on loopback does without."""

    def __init__(self, token: str) -> None:
        self._header = ("authorization", f"Bearer {token}")

    def _intercept(self, proceed: Callable[..., Any], details: Any, request: Any) -> Any:
        return proceed(
            details._replace(metadata=(*(details.metadata or ()), self._header)), request
        )

    intercept_unary_unary = intercept_unary_stream = intercept_stream_stream = _intercept  # type: ignore[assignment]
