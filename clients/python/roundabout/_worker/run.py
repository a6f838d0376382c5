"""A run that the program opens and closes itself, with labels and metadata."""

import asyncio
import json
from collections.abc import Mapping
from typing import Any, Self

from roundabout._context import open_run
from roundabout._supervisor import control
from roundabout._transport import process
from roundabout._types.errors import Refused, Unreachable
from roundabout._types.options import (
    Identity,
    check_id,
    check_labels,
    id_from_environment,
    random_id,
)
from roundabout._types.values import log, to_text, to_whole_json
from roundabout.v1 import service_pb2

_OPEN_SECONDS = 0.5
# Closing takes a snapshot, which is slower.
_CLOSE_SECONDS = 5.0


def run(
    run_id: str | None = None,
    *,
    owner: str | None = None,
    labels: Mapping[str, str] | None = None,
    metadata: Mapping[str, Any] | None = None,
) -> "Run":
    """Opens a run for a `with` or `async with` block. Workers in the block belong to it.

    Leaving closes it with a snapshot. If the process dies first, it is reported as orphaned.
    """
    for option, value in (("run_id", run_id), ("owner", owner)):
        if value is not None:
            check_id(value, option)
    if not isinstance(metadata, Mapping | None):
        raise ValueError(f"metadata must be a mapping, not {metadata!r}")
    owner = owner or id_from_environment("ROUNDABOUT_OWNER") or "default"
    return Run(owner, run_id or random_id("r-"), check_labels(labels), metadata)


class Run:
    """Made by roundabout.run(). Metadata that could not be sent goes with the next update."""

    def __init__(
        self, owner: str, run_id: str, labels: dict[str, str], metadata: Mapping[str, Any] | None
    ) -> None:
        self.owner, self.run_id = owner, run_id
        self._labels = labels
        self._unsent: dict[str, Any] = self._copied(dict(metadata or {}))
        self._opened = False
        self._enclosing: Identity | None = None

    def set(self, **metadata: object) -> None:
        """Sets metadata, keeping each value's JSON type. None removes a key."""
        self._unsent |= self._copied(metadata)
        self._update(service_pb2.RUN_ACTION_OPEN, _OPEN_SECONDS)

    def __enter__(self) -> Self:
        self.set()
        return self._enter()

    async def __aenter__(self) -> Self:
        await asyncio.to_thread(self.set)
        return self._enter()

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        open_run.set(self._enclosing)
        self._close(error)

    async def __aexit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        open_run.set(self._enclosing)
        await asyncio.to_thread(self._close, error)

    def _copied(self, metadata: dict[str, Any]) -> Any:
        try:
            return json.loads(to_whole_json(metadata))
        except Refused as error:
            log.warning("Run %s was not updated: %s", self.run_id, error)
            return {}

    def _enter(self) -> Self:
        self._enclosing = open_run.get()
        open_run.set(Identity(self.owner, self.run_id, ""))
        return self

    def _close(self, error: BaseException | None) -> None:
        if not self._opened:
            self.set()
        if self._opened:
            # The snapshot should see the workers' last events.
            timeout = _CLOSE_SECONDS if process.flush(_CLOSE_SECONDS / 5) else _OPEN_SECONDS
            reason = to_text(f"{type(error).__name__}: {to_text(error)}") if error else ""
            self._update(service_pb2.RUN_ACTION_CLOSE, timeout, reason)

    def _update(
        self, action: service_pb2.RunAction.ValueType, timeout: float, reason: str = ""
    ) -> None:
        if process.captures:
            return
        request = service_pb2.UpdateRunRequest(
            owner=self.owner,
            run_id=self.run_id,
            action=action,
            labels=self._labels,
            metadata_json=json.dumps(self._unsent) if self._unsent else "",
            actor="program",
            reason=reason,
        )
        try:
            with control.connect(None) as client:
                client.call(client.stub.UpdateRun, request, timeout)
        except (Refused, Unreachable) as error:
            log.warning("Run %s was not updated: %s", self.run_id, error)
            if isinstance(error, Unreachable) or error.code == "unavailable":
                return
        else:
            self._opened = True
        self._unsent = {}
