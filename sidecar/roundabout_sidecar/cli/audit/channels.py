"""Reads or searches a run's records in two channels: decisions and activity."""

from dataclasses import dataclass, field

from roundabout.v1 import event_pb2, service_pb2
from roundabout.v1.record_pb2 import Record
from roundabout_sidecar.cli.client import CALL_SECONDS, connect
from roundabout_sidecar.cli.history import read_records
from roundabout_sidecar.errors import SetupError

DECISIONS, ACTIVITY = "decisions", "activity"
# Every other type is a lifecycle change or a decision, so each record is in one channel.
ACTIVITY_TYPES = (
    "worker_tool_started",
    "worker_tool_completed",
    "worker_tool_failed",
    "worker_omitted",
)
_SEARCH_PAGE = 500


@dataclass
class AuditResult:
    records: list[Record] = field(default_factory=list)
    # By channel.
    errors: dict[str, str] = field(default_factory=dict)
    unindexed: int = 0
    has_more: bool = False


def channel_of(record: Record) -> str:
    return ACTIVITY if record.type in ACTIVITY_TYPES else DECISIONS


def read_channels(address: str, scope: service_pb2.Scope, channels: list[str]) -> AuditResult:
    """If a channel fails, its records so far are kept and the other is still read."""
    found = AuditResult()
    for channel in channels:
        chosen = event_pb2.Filter(verbosity=event_pb2.VERBOSITY_DETAILED)
        types = chosen.include_types if channel == ACTIVITY else chosen.exclude_types
        types.extend(ACTIVITY_TYPES)
        try:
            with connect(address) as sidecar:
                found.records.extend(read_records(sidecar, scope, chosen))
        except SetupError as error:
            found.errors[channel] = str(error)
    return found


def search_channels(
    address: str, scope: service_pb2.Scope, channels: list[str], text: str, limit: int
) -> AuditResult:
    """One index serves both channels, so they fail together."""
    found = AuditResult()
    request = service_pb2.SearchRequest(text=text, owner=scope.owner, run_id=scope.run_id)
    keeps_all = len(channels) > 1
    request.page_size = min(limit, _SEARCH_PAGE) if limit and keeps_all else _SEARCH_PAGE
    try:
        with connect(address) as sidecar:
            while True:
                page = sidecar.Search(request, timeout=CALL_SECONDS)
                found.records += (r for r in page.records if channel_of(r) in channels)
                found.unindexed = max(found.unindexed, page.unindexed)
                found.has_more = bool(page.next_page_token)
                if not found.has_more or 0 < limit <= len(found.records):
                    break
                request.page_token = page.next_page_token
    except SetupError as error:
        found.errors = dict.fromkeys(channels, str(error))
    return found
