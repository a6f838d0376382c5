"""Which records a subscriber wants: by scope, depth, verbosity, type and tool."""

import fnmatch
import functools
import re
from collections.abc import Iterable, Sequence

from roundabout.v1 import event_pb2, record_pb2, service_pb2
from roundabout_sidecar.records.previews import abridge
from roundabout_sidecar.records.types import ANY_DEPTH_TYPES, DETAIL_TYPES

SUMMARY = event_pb2.VERBOSITY_SUMMARY
DETAILED = event_pb2.VERBOSITY_DETAILED
FULL = event_pb2.VERBOSITY_FULL
ALL_DEPTHS = -1


class _Globs:
    def __init__(self, include: Sequence[str], exclude: Sequence[str]) -> None:
        self._include, self._exclude = (
            re.compile("|".join(map(fnmatch.translate, globs))) if globs else None
            for globs in (include, exclude)
        )

    def admit(self, text: str) -> bool:
        if self._exclude and self._exclude.match(text):
            return False
        return not self._include or bool(self._include.match(text))


class Selection:
    """A Filter message with its defaults filled in."""

    def __init__(self, chosen: event_pb2.Filter, *, depth: int, verbosity: int) -> None:
        self.depth = chosen.depth if chosen.HasField("depth") else depth
        self.verbosity = chosen.verbosity or verbosity
        self._types = _Globs(chosen.include_types, chosen.exclude_types)
        self._tools = None
        if chosen.include_tools or chosen.exclude_tools:
            self._tools = _Globs(chosen.include_tools, chosen.exclude_tools)
        self._wanted_types: dict[str, bool] = {}

    def wants(self, kind: str, tool: str) -> bool:
        wanted = self._wanted_types.get(kind)
        if wanted is None:
            too_fine = self.verbosity == SUMMARY and kind in DETAIL_TYPES
            wanted = self._wanted_types[kind] = not too_fine and self._types.admit(kind)
        return wanted and (not self._tools or not tool or self._tools.admit(tool))

    def reaches(self, depth: int) -> bool:
        return self.depth < 0 or depth <= self.depth

    def shape(self, records: Iterable[record_pb2.Record]) -> None:
        """Cut the reader's own copies down to its verbosity."""
        if self.verbosity != FULL:
            for record in records:
                abridge(record)


@functools.lru_cache(maxsize=256)
def worker_selection(subscription: bytes) -> Selection:
    return Selection(event_pb2.Filter.FromString(subscription), depth=1, verbosity=SUMMARY)


class Viewpoint:
    """A scope and a selection: everything that decides whether a reader sees a record."""

    def __init__(self, scope: service_pb2.Scope, selection: Selection) -> None:
        self.owner = scope.owner
        self.run_id = scope.run_id
        self.selection = selection
        self.roots = [
            (ref.owner or scope.owner, ref.run_id or scope.run_id, ref.worker_id)
            for ref in scope.workers
        ]
        self.covers_all = not (self.roots or self.owner or self.run_id) and selection.depth < 0
        self._places: dict[str, list[tuple[str, str]]] = {}
        for owner, run_id, worker_id in self.roots:
            self._places.setdefault(worker_id, []).append((owner, run_id))

    @property
    def run_ids(self) -> set[str] | None:
        """The only runs that can match, or None if any can."""
        ids = {run_id for _, run_id, _ in self.roots} or {self.run_id}
        return None if "" in ids else ids

    def depth_of(self, owner: str, run_id: str, lineage: Sequence[str]) -> int | None:
        """How far a worker is below the scope's top, or None outside it. Lineage starts with it."""
        if self.owner not in ("", owner) or self.run_id not in ("", run_id):
            return None
        if not self._places:
            return len(lineage) - 1
        for depth, worker_id in enumerate(lineage):
            for root_owner, root_run in self._places.get(worker_id, ()):
                if root_owner in ("", owner) and root_run in ("", run_id):
                    return depth
        return None

    def sees(self, record: record_pb2.Record) -> bool:
        return self.selection.wants(record.type, record.tool) and self.covers(record)

    def covers(self, record: record_pb2.Record) -> bool:
        if self.covers_all:
            return True
        if not record.worker_id and self.roots:
            # A record about a whole run concerns whoever watches any part of it.
            place = record.owner, record.run_id
            return any(
                run_id and self.depth_of(*place, [id_]) == 0 for _, run_id, id_ in self.roots
            )
        depth = self.depth_of(record.owner, record.run_id, (record.worker_id, *record.ancestors))
        if depth is None:
            return False
        return self.selection.reaches(depth) or record.type in ANY_DEPTH_TYPES
