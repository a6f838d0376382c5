"""The supervisor's side of the SDK."""

from roundabout._supervisor.control import answer, approve, cancel, deny, peek, steer
from roundabout._supervisor.errors import Refused, Unreachable
from roundabout._supervisor.outcome import Outcome, Outcomes
from roundabout._supervisor.reports import CheckIn, OpenRequest

__all__ = [
    "CheckIn",
    "OpenRequest",
    "Outcome",
    "Outcomes",
    "Refused",
    "Unreachable",
    "answer",
    "approve",
    "cancel",
    "deny",
    "peek",
    "steer",
]
