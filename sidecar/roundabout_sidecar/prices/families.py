"""Which known model stands in for a name that is newer than the table."""

import functools
import re
from collections.abc import Sequence
from typing import NamedTuple

_DATE = re.compile(r"20\d\d-?\d\d-?\d\d|\d{3,}")
# A count of parameters marks a model that anyone may host, at any price.
_OPEN_WEIGHTS = re.compile(r"\d[bm]\b")
_NUMBERED = re.compile(r"[a-z]+-?[a-z]?\d")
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
    if _OPEN_WEIGHTS.search(name):
        return []
    parsed = {each: _parse(each) for each in known if not _OPEN_WEIGHTS.search(each)}
    words, version = _parse(name)
    for length in range(len(words), 0, -1):
        family = {each: p for each, p in parsed.items() if p.words[:length] == words[:length]}
        # A variant of a known version, such as "gpt-4o-nightly", costs what that version does.
        bases = [each for each, p in family.items() if p.version == version > 0]
        if bases := [each for each in bases if name.startswith(f"{each}-")]:
            return [max(bases, key=len)]
        if length == 1:
            # One word in common is not enough for "gpt-2" or "gpt-neo".
            family = {each: p for each, p in family.items() if _NUMBERED.match(each)}
            if not _NUMBERED.match(name) or all(version < p.version for p in family.values()):
                return []
        if ranks := {each: (p.version, -len(p.words)) for each, p in family.items()}:
            best = max(ranks.values())
            return [each for each, rank in ranks.items() if rank == best]
    return []
