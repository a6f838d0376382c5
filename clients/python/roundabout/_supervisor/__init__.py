"""The supervisor's side of the SDK."""

from roundabout._supervisor.control import (
    Reached,
    answer,
    approve,
    cancel,
    deny,
    interrupt,
    limit,
    pause,
    peek,
    resume,
    revoke,
    steer,
)
from roundabout._supervisor.decisions import Cancel, Decision, Exit, Interrupt, Pause, Resume, Steer
from roundabout._supervisor.documents import (
    Document,
    Edit,
    Proposal,
    Revision,
    follow_document,
    read_document,
)
from roundabout._supervisor.outcome import Outcome, Outcomes
from roundabout._supervisor.problems import Problem
from roundabout._supervisor.reports import Activity, Alert, CheckIn, OpenCall, OpenRequest, Totals
from roundabout._supervisor.supervise import supervise, supervise_async
from roundabout._supervisor.writers import DocumentWriter, InOrderWriter
from roundabout._types.errors import Refused, Unreachable

__all__ = [
    "Activity",
    "Alert",
    "Cancel",
    "CheckIn",
    "Decision",
    "Document",
    "DocumentWriter",
    "Edit",
    "Exit",
    "InOrderWriter",
    "Interrupt",
    "OpenCall",
    "OpenRequest",
    "Outcome",
    "Outcomes",
    "Pause",
    "Problem",
    "Proposal",
    "Reached",
    "Refused",
    "Resume",
    "Revision",
    "Steer",
    "Totals",
    "Unreachable",
    "answer",
    "approve",
    "cancel",
    "deny",
    "follow_document",
    "interrupt",
    "limit",
    "pause",
    "peek",
    "read_document",
    "resume",
    "revoke",
    "steer",
    "supervise",
    "supervise_async",
]
