"""Reads a request's path: [/SECRET][/w/WORKER]/UPSTREAM, then the provider's own."""

from collections.abc import Collection
from typing import NamedTuple
from urllib.parse import unquote

WORKER_PREFIX = "w"


class Target(NamedTuple):
    secret: str
    worker: str
    # Empty if the path names none that is configured.
    upstream: str
    # Still percent-encoded.
    path: str

    @property
    def leaves_base(self) -> bool:
        """Whether a server might resolve the path to one outside the upstream's base URL."""
        return ".." in unquote(self.path).replace("\\", "/").replace(";", "/").split("/")


def read_target(raw_path: str, upstreams: Collection[str]) -> Target:
    parts = raw_path.split("/")[1:]
    secret = worker = upstream = ""
    if parts and parts[0] != WORKER_PREFIX and parts[0] not in upstreams:
        secret = unquote(parts.pop(0))
    if len(parts) > 1 and parts[0] == WORKER_PREFIX:
        worker, parts = unquote(parts[1]), parts[2:]
    if parts and parts[0] in upstreams:
        upstream = parts.pop(0)
    return Target(secret, worker, upstream, "/".join(["", *parts]))
