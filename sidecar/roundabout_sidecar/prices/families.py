"""Which known model stands in for a name that is newer than the table."""

import functools
import re
from collections.abc import Sequence
from typing import NamedTuple

_DATE = re.compile(r"20\d\d-?\d\d-?\d\d|\d{3,}")
_NOT_A_FAMILY = {"latest", "preview", "exp", "v"}


class _Name(NamedTuple):
    words: tuple[str, ...]
    version: float


@functools.lru_cache(maxsize=4096)
def _parse(name: str) -> _Name:
    """Both "claude-opus-4-6" and "claude-4.6-opus" are version 4.6 of ("claude", "opus")."""
    name = _DATE.sub("", name.lower())
    words = re.findall(r"(?<![a-z\d])[a-z]+", name)
    version = ".".join(re.findall(r"[0-9]+", name)[:2])
    return _Name(tuple(word for word in words if word not in _NOT_A_FAMILY), float(version or 0))


def is_newer(name: str, known: str) -> bool:
    """Whether the name is a later version of the same family."""
    ours, theirs = _parse(name), _parse(known)
    return ours.words == theirs.words and ours.version > theirs.version > 0


def closest(name: str, known: Sequence[str]) -> list[str]:
    """The latest models of the name's family. Empty if it is like none of them."""
    words, version = _parse(name)
    for length in range(len(words), 0, -1):
        family = {k: _parse(k) for k in known if _parse(k).words[:length] == words[:length]}
        if not family:
            continue
        # One word in common is not enough for "gpt-2" or "gpt-neo".
        oldest = min((each.version for each in family.values() if each.version), default=0)
        if length == 1 and not 0 < oldest <= version:
            return []
        # A variant of a known version, such as "gpt-4o-nightly", costs what that version does.
        same = {k: each for k, each in family.items() if each == (words[:length], version)}
        ranks = {k: (each.version, -len(each.words)) for k, each in (same or family).items()}
        best = max(ranks.values())
        return [k for k, rank in ranks.items() if rank == best]
    return []
