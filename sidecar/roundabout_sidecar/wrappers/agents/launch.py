"""A command and its environment, as each agent's set-up changes them."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

_VERSION = re.compile(r"/v1(beta)?$")


class SetupError(Exception):
    """The command's calls could not be sent through the gateway to where they would have gone."""


@dataclass
class Launch:
    command: list[str]
    environment: dict[str, str]
    gateway_url: str
    # Private to this user, and removed when the command has ended.
    folder: Path
    cwd: Path
    # Base URLs by name, for the gateway.
    upstreams: dict[str, str] = field(default_factory=dict)
    # The base URL that each of the gateway's stands for.
    originals: dict[str, str] = field(default_factory=dict)
    # The same, for the gateways of enclosing runs.
    enclosing: dict[str, str] = field(default_factory=dict)

    @property
    def home(self) -> Path:
        return Path(self.environment.get("HOME") or Path.home())

    def dotenv_setting(self, *variables: str) -> str:
        """Says which .env file sets which of these. Empty if none does."""
        setting = re.compile(rf"^\s*(?:export\s+)?({'|'.join(variables)})[ \t]*=[ \t\"']*\w", re.M)
        for path in (self.cwd / ".env", self.cwd / ".gemini/.env", self.home / ".gemini/.env"):
            if found := setting.search(read_text(path)):
                return f"{path} sets {found[1]}"
        return ""

    def original(self, url: str) -> str:
        return self.originals.get(url) or self.enclosing.get(url, url)

    def route(self, name: str, url: object, source: str) -> str:
        """Adds an upstream, and returns the base URL to use in its place.

        `source` says where the URL was set. An error leaves the URL out: it may hold a key.
        """
        if not (isinstance(url, str) and _is_base_url(url := self.original(url.strip()))):
            raise SetupError(f"{source} must be an http:// or https:// URL")
        # The version stays on the client's side, since some clients add one if they see none.
        base = _VERSION.sub("", url := url.rstrip("/"))
        unique, number = name, 1
        while self.upstreams.setdefault(unique, base) != base:
            number += 1
            unique = f"{name}.{number}"
        routed = f"{self.gateway_url}/{unique}{url.removeprefix(base)}"
        self.originals[routed] = url
        return routed


def _is_base_url(url: str) -> bool:
    try:
        parts = urlsplit(url)
        return parts.scheme in ("http", "https") and bool(parts.hostname) and parts.port != 0
    except ValueError:
        return False


def flag_values(arguments: list[str], *flags: str) -> Iterator[tuple[slice, str]]:
    """Each use of a flag before any `--`: the arguments that it takes up, and its value."""
    for at, argument in enumerate(arguments):
        if argument == "--":
            return
        for flag in flags:
            if argument == flag and at + 1 < len(arguments):
                yield slice(at, at + 2), arguments[at + 1]
            elif argument.startswith(f"{flag}="):
                yield slice(at, at + 1), argument.removeprefix(f"{flag}=")
            elif len(flag) == 2 and argument.startswith(flag) and argument != flag:
                yield slice(at, at + 1), argument.removeprefix(flag)


def read_text(path: Path) -> str:
    """Empty if the file cannot be read, in which case the agent cannot read it either."""
    try:
        return path.read_text(errors="replace") if path.is_file() else ""
    except OSError:
        return ""


def lookup(document: object, *keys: str) -> Any:
    for key in keys:
        document = document.get(key) if isinstance(document, dict) else None
    return document


def merged(base: object, over: object) -> Any:
    """Tables merge, and any other value replaces."""
    if isinstance(base, dict) and isinstance(over, dict):
        return base | {key: merged(base.get(key), value) for key, value in over.items()}
    return over
