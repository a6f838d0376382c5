"""Tells a worker's owner that a limit cannot be enforced."""

import logging
import re

log = logging.getLogger("roundabout.limits")

START_REJECTED = "the sidecar rejected its start"

# Control characters, line separators, surrogates, and the marks that reorder text.
_UNPRINTABLE = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")
_REMEMBERED = 1000
_said: dict[str, object] = {}


def printable(text: str) -> str:
    """One line, with terminal control characters written as backslash escapes."""
    return _UNPRINTABLE.sub(lambda found: found[0].encode("unicode_escape").decode(), text)


def warn_once(text: str) -> None:
    """Logs each text once a process. Do not call it under a lock: a handler may be slow."""
    if len(_said) > _REMEMBERED:
        _said.clear()
    mine = object()
    if _said.setdefault(text, mine) is mine:
        log.warning("%s", printable(text))


def not_enforced(why: str) -> str:
    return (
        f"A worker's limit is not being enforced: {why}. To refuse calls instead, "
        "pass require_sidecar=True or set ROUNDABOUT_REQUIRE_SIDECAR=1"
    )


def no_sidecar(address: str) -> str:
    return not_enforced(f"no sidecar answers at {address}")
