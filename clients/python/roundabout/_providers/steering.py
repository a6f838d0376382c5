"""Adds a supervisor's messages to a conversation that the agent keeps without them.

Prompt caches and thinking signatures depend on everything earlier staying the same. So a message
is only ever appended, and is put back in the same place on every later request.
"""

import hashlib
from collections import Counter
from collections.abc import Iterable
from typing import NamedTuple

from roundabout._providers.base import Request
from roundabout._providers.values import Json


class Steer(NamedTuple):
    # The conversation, and the item that the text follows.
    anchor: str
    text: str


def opening_text(request: Request) -> str:
    """The first thing that the user said."""
    texts = map(request.format.user_text, request.history)
    return next(filter(None, texts), "")


def anchor_at_end(request: Request) -> str:
    """Where a new message would go. Empty if the request ends with the model's own words."""
    anchors, history = _anchors(request), request.history
    if not anchors:
        return ""
    anchor, index = anchors.popitem()
    return "" if any(map(request.format.is_from_model, history[index:])) else anchor


def split_by_place(request: Request, steers: list[Steer]) -> tuple[list[Steer], list[Steer]]:
    """Those whose anchors are in the request, and the rest."""
    anchors = _anchors(request) if steers else {}
    placed = [each for each in steers if each.anchor in anchors]
    return placed, [each for each in steers if each.anchor not in anchors]


def of_other_conversations(request: Request, steers: list[Steer]) -> list[Steer]:
    own = _conversation(request)
    return [each for each in steers if not each.anchor.startswith(own)]


def apply(request: Request, steers: Iterable[Steer]) -> None:
    """Adds those whose anchors are in the request."""
    texts: dict[str, list[str]] = {}
    for anchor, text in steers:
        texts.setdefault(anchor, []).append(text)
    # From the end, so that the earlier indexes stay right.
    for anchor, index in reversed(_anchors(request).items()) if texts else ():
        if anchor in texts:
            request.format.add_message(request, index, "\n\n".join(texts[anchor]))
            request.changed = True


def _anchors(request: Request) -> dict[str, int]:
    """By anchor, the index of each user's message and tool result."""
    anchors: dict[str, int] = {}
    seen: Counter[str] = Counter()
    conversation = _conversation(request)
    for index, item in enumerate(request.history):
        if mark := _mark(request, item):
            seen[mark] += 1
            anchors[f"{conversation}:{mark}:{seen[mark]}"] = index
    return anchors


def _conversation(request: Request) -> str:
    return _digest(request.continues or opening_text(request))


def _mark(request: Request, item: Json) -> str:
    """Clients move cache marks, respell content and shorten old results, so none of that counts."""
    if results := request.format.results_in(item):
        return _digest(results[-1].call_id)
    text = request.format.user_text(item)
    return _digest(text) if text else ""


def _digest(text: str) -> str:
    # Without white space, which differs when a client joins blocks into one string.
    data = text.encode(errors="surrogatepass").translate(None, b" \t\r\n")
    return hashlib.blake2b(data, digest_size=8).hexdigest()
