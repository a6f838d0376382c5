"""What a gateway is started with."""

import os
import ssl
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from aiohttp import web

import roundabout
from roundabout._types.notices import warn_once
from roundabout_sidecar.wrappers.gateway.spend import Spend

DEFAULT_UPSTREAMS = {
    "openai": "https://api.openai.com/v1",
    "anthropic": "https://api.anthropic.com",
    "gemini": "https://generativelanguage.googleapis.com",
}

Handler = Callable[[web.BaseRequest], Awaitable[web.Response]]


class NotAdmitted(Exception):
    """Raised by `Settings.admit`. The client is shown the message."""

    def __init__(self, message: str, status: int = 401) -> None:
        super().__init__(message)
        self.status = status


def default_state_file() -> Path:
    base = os.environ.get("XDG_STATE_HOME", "")
    folder = base if os.path.isabs(base) else os.path.expanduser("~/.local/state")
    return Path(folder, "roundabout", "gateway.db")


@dataclass
class Settings:
    # Base URLs by name. A client's base URL is http://HOST:PORT[/SECRET][/w/WORKER]/NAME.
    upstreams: Mapping[str, str] = field(default_factory=DEFAULT_UPSTREAMS.copy)
    host: str = "127.0.0.1"
    port: int = 0
    tls: ssl.SSLContext | None = None
    # If set, every path must begin with it.
    secret: str = field(default="", repr=False)
    # An open worker, whose tree takes all the traffic. Without one, each session is a run.
    root: roundabout.Worker | None = None
    # For the worker at the top of each such run. By default it is named for its client.
    session_name: str = ""
    session_budget_usd: float | None = None
    store_prompts: bool = False
    # Returns the owner of the request's workers, or None for the default. Raises NotAdmitted.
    # It is given the path's SECRET too, if any. X-Roundabout-* headers are not forwarded.
    admit: Callable[[web.BaseRequest, str], str | None] | None = None
    spend: Spend | None = None
    # What to answer at paths of the gateway's own, after the secret.
    handlers: dict[str, Handler] = field(default_factory=dict)
    # Tells whoever runs it why requests are being held. It is called on a thread of its own.
    say: Callable[[str], None] = warn_once
    # Holds steers and cancels across restarts.
    state_file: Path = field(default_factory=default_state_file)
    max_body_bytes: int = 64 << 20
    max_sessions: int = 1000
    idle_seconds: float = 1800
    ping_seconds: float = 15
    # How long calls under way may go on once the gateway is told to stop.
    drain_seconds: float = 0.25
