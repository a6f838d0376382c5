"""What a script is given and what it returns, whatever the format."""

from collections.abc import Callable
from dataclasses import astuple, dataclass, field


@dataclass(frozen=True)
class Usage:
    """The first four classes are disjoint, as Roundabout's are."""

    input: int = 50
    output: int = 7
    cache_read: int = 30
    # Gemini has no such class, and serves these as input.
    cache_write: int = 20
    # Of `cache_write`, in Anthropic's format and in Chat.
    cache_write_1h: int = 0
    # Of `output`.
    thinking: int = 0

    def __add__(self, other):
        return Usage(*map(sum, zip(astuple(self), astuple(other), strict=True)))

    @property
    def prompt(self):
        return self.input + self.cache_read + self.cache_write


NO_USAGE = Usage(0, 0, 0, 0)


@dataclass
class Call:
    name: str
    # Text makes it a custom tool call, which only Responses has.
    arguments: dict | str = field(default_factory=dict)
    # Unique by default.
    id: str = ""
    # For Responses.
    namespace: str = ""


@dataclass
class Turn:
    text: str = ""
    calls: list[Call] = field(default_factory=list)
    thinking: str = ""
    # None leaves it out of the reply, even when it is asked for.
    usage: Usage | None = field(default_factory=Usage)
    # The characters of text or arguments in each streamed event.
    piece: int = 8
    # Seconds before the reply, and between its events.
    delay: float = 0
    gap: float = 0
    # Called with each event's number before it is sent. It may block, to hold the stream.
    before_event: Callable[[int], object] | None = None
    # After so many events (of a whole body: bytes) the connection is closed, or with `stall` is
    # left silent until the client closes it.
    cut_after: int | None = None
    stall: bool = False
    # With a status, the reply is this error. With `cut_after`, it is the stream's last event.
    error: str = ""
    status: int = 200
    headers: dict[str, str] = field(default_factory=dict)
    # Sent in place of the reply, with `status` and `headers`.
    raw: bytes | None = None


@dataclass
class Prompt:
    """A request for a model call."""

    # "chat", "responses", "anthropic" or "gemini".
    format: str
    body: dict
    model: str
    streamed: bool
    # With the query.
    path: str = ""
    # By lower-case name.
    headers: dict[str, str] = field(default_factory=dict)
    # From 1, among this provider's model calls.
    number: int = 1
    # The names of the tools on offer.
    tools: list[str] = field(default_factory=list)
    # Oldest first: the texts of the user's messages, and of the tools' results.
    said: list[str] = field(default_factory=list)
    results: list[str] = field(default_factory=list)

    @property
    def heard(self):
        return "\n".join(self.said + self.results)


def turns(*replies):
    """A script that gives these in turn, then repeats the last. Each is a Turn, text or script."""

    def script(prompt):
        reply = replies[min(prompt.number, len(replies)) - 1]
        return reply(prompt) if callable(reply) else reply

    return script
