"""What a check-in's callback may return."""

from dataclasses import KW_ONLY, dataclass
from typing import Literal, TypeAlias

from roundabout._supervisor import control
from roundabout._supervisor.reports import CheckIn, OpenCall
from roundabout._types.values import to_text
from roundabout.v1 import record_pb2


@dataclass(frozen=True)
class Steer:
    """Sends the worker a message for its next turn, and keeps waiting."""

    text: str


@dataclass(frozen=True)
class Cancel:
    """Cancels the worker and its descendants, and waits for it to stop."""

    reason: str = ""
    _: KW_ONLY
    # Interrupt their open calls too.
    force: bool = False


@dataclass(frozen=True)
class Interrupt:
    """Ends a call, by default the check-in's open_call, and keeps waiting."""

    reason: str = ""
    _: KW_ONLY
    call: str | OpenCall | None = None


@dataclass(frozen=True)
class Pause:
    """Holds the worker and its descendants before their next calls, and keeps waiting."""

    reason: str = ""


@dataclass(frozen=True)
class Resume:
    """Ends the worker's pause, and keeps waiting."""

    reason: str = ""


@dataclass(frozen=True)
class Exit:
    """Stops waiting for the worker, which is cancelled unless kept."""

    reason: str = ""
    _: KW_ONLY
    keep: bool = False


Decision: TypeAlias = (
    Literal["wait", "peek", "exit", "cancel", "interrupt", "pause", "resume"]
    | Steer
    | Cancel
    | Exit
    | Interrupt
    | Pause
    | Resume
    | None
)

_WORDS = {
    "exit": Exit(),
    "cancel": Cancel(),
    "interrupt": Interrupt(),
    "pause": Pause(),
    "resume": Resume(),
}


def spelled_out(decision: object) -> object:
    return _WORDS.get(decision, decision) if isinstance(decision, str) else decision


def command_for(decision: object, seen: CheckIn) -> tuple[control.Command, str] | None:
    """The command and its reason, for a decision that does not end the wait."""
    match decision:
        case None | "wait":
            return None
        case Steer(text):
            return record_pb2.Steer(text=to_text(text)), ""
        case Interrupt(reason):
            # By its id, so that a call which has begun since the check-in is left alone.
            if (call := seen.open_call if decision.call is None else decision.call) is None:
                return None
            return control.to_interrupt(call), reason or "the supervisor interrupted it"
        case Pause(reason):
            return record_pb2.Pause(), reason
        case Resume(reason):
            return record_pb2.Unpause(), reason
    raise ValueError(
        'on_checkin must return None, "wait", "peek", or Steer, Interrupt, Pause, Resume, Cancel '
        f"or Exit, the last five also as words in lower case, not {decision!r}"
    )
