"""Sums up a run's records."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import asdict, dataclass

from roundabout.v1 import record_pb2
from roundabout_sidecar.records import types

_TOOLS_SHOWN = 200
_FILES_SHOWN = 1000


@dataclass
class _Tool:
    completed: int = 0
    failed: int = 0
    unfinished: int = 0
    total_duration_us: int = 0
    longest_duration_us: int = 0

    @property
    def calls(self) -> int:
        return self.completed + self.failed + self.unfinished


class Tally:
    def __init__(self) -> None:
        self._first = self._last = 0
        self._tools: defaultdict[str, _Tool] = defaultdict(_Tool)
        self._alerts: Counter[str] = Counter()
        self._outcomes: dict[str, str] = {}
        self._file_calls: Counter[str] = Counter()
        self._file_bytes: Counter[str] = Counter()
        # The tool and path of each open call, by the position of its start.
        self._open: dict[int, tuple[str, str]] = {}

    def add(self, records: Iterable[record_pb2.Record]) -> None:
        for record in records:
            if not record.worker_id:
                continue
            self._first = min(self._first or record.time_us, record.time_us)
            self._last = max(self._last, record.time_us)
            progress = record.event.progress
            match record.type:
                case types.TOOL_STARTED:
                    self._open[record.position] = record.tool, progress.tool_started.path
                    self._file_calls[progress.tool_started.path] += 1
                case types.TOOL_COMPLETED:
                    ended = progress.tool_completed
                    self._ended(record, ended.duration_us, ended.bytes_written).completed += 1
                case types.TOOL_FAILED:
                    self._ended(record, progress.tool_failed.duration_us, 0).failed += 1
                case types.ALERT:
                    self._alerts[record.alert.kind] += 1
                case types.SPAWNED:
                    self._outcomes.setdefault(progress.spawned.child_id, "live")
                case types.STARTED | types.REVIVED:
                    self._outcomes[record.worker_id] = "live"
                case types.COMPLETE | types.FAILED:
                    name = record_pb2.Outcome.Name(record.ending.outcome)
                    self._outcomes[record.worker_id] = name.removeprefix("OUTCOME_").lower()

    def _ended(self, record: record_pb2.Record, duration_us: int, bytes_written: int) -> _Tool:
        _, path = self._open.pop(record.cause, ("", ""))
        self._file_bytes[path] += bytes_written
        tool = self._tools[record.tool]
        tool.total_duration_us += duration_us
        tool.longest_duration_us = max(tool.longest_duration_us, duration_us)
        return tool

    def snapshot(self, totals: record_pb2.Totals) -> record_pb2.Snapshot:
        """Totals come from the workers, which also count events that were shed or trimmed."""
        for name, _ in self._open.values():
            self._tools[name].unfinished += 1
        self._open.clear()
        paths = [path for path in self._file_calls if path]
        snapshot = record_pb2.Snapshot(
            duration_us=self._last - self._first,
            workers=Counter(self._outcomes.values()),
            totals=totals,
            alerts=self._alerts,
            files_touched=len(paths),
            bytes_written=self._file_bytes.total(),
        )
        ranked = sorted(self._tools.items(), key=lambda item: -item[1].calls)
        for name, tool in ranked[:_TOOLS_SHOWN]:
            snapshot.tools.add(tool=name, **asdict(tool))
        if rest := [tool for _, tool in ranked[_TOOLS_SHOWN:]]:
            sums = {field: sum(getattr(tool, field) for tool in rest) for field in asdict(rest[0])}
            sums["longest_duration_us"] = max(tool.longest_duration_us for tool in rest)
            snapshot.tools.add(**sums)
        for path in paths[:_FILES_SHOWN]:
            calls, written = self._file_calls[path], self._file_bytes[path]
            snapshot.files.add(path=path, calls=calls, bytes_written=written)
        return snapshot
