"""What a check-in's callback may return."""

from dataclasses import KW_ONLY, dataclass
from typing import Literal, TypeAlias


@dataclass(frozen=True)
class Steer:
    """Sends the worker a message for its next turn, and keeps waiting."""

    text: str


@dataclass(frozen=True)
class Cancel:
    """Cancels the worker and its descendants, and waits for it to stop."""

    reason: str = ""


@dataclass(frozen=True)
class Exit:
    """Stops waiting for the worker, which is cancelled unless kept."""

    reason: str = ""
    _: KW_ONLY
    keep: bool = False


Decision: TypeAlias = Literal["wait", "peek", "exit", "cancel"] | Steer | Cancel | Exit | None
