"""Lets a source with no stream wait for a permit's answer, which nothing can push to it."""

import asyncio
import contextlib
import secrets
from collections.abc import Iterator, Sequence

from roundabout.v1 import record_pb2
from roundabout_sidecar.core.changes import Entry
from roundabout_sidecar.core.tree import Identity
from roundabout_sidecar.engine.engine import Engine
from roundabout_sidecar.records import types

_CLOSE_SECONDS = 5


class Approval:
    """One request for a permit, followed in the log, since another reply may take its answer."""

    def __init__(self, asker: Identity) -> None:
        self.asker = asker
        self.request_id = secrets.token_hex(8)
        # From the rule that requires it, if one does.
        self.rule_reason = ""
        self.answer: record_pb2.Command | None = None
        # It was answered, its worker was cancelled, or the sidecar is stopping.
        self.over = asyncio.Event()


class Approvals:
    def __init__(self, engine: Engine) -> None:
        self._followed: dict[str, Approval] = {}
        self._none_left = asyncio.Event()
        self._closed = False
        engine.observe(self._on_commit)

    @contextlib.contextmanager
    def follow(self, asker: Identity) -> Iterator[Approval]:
        approval = Approval(asker)
        if self._closed:
            approval.over.set()
        self._followed[approval.request_id] = approval
        self._none_left.clear()
        try:
            yield approval
        finally:
            del self._followed[approval.request_id]
            if not self._followed:
                self._none_left.set()

    async def close(self) -> None:
        """End every wait, and give each waiter the time to tell its source."""
        self._closed = True
        for approval in self._followed.values():
            approval.over.set()
        if self._followed:
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(self._none_left.wait(), _CLOSE_SECONDS)

    def _on_commit(self, entries: Sequence[Entry], _: float) -> None:
        for entry in entries if self._followed else ():
            worker, message = entry.worker, entry.message
            if worker is None:
                continue
            if entry.type == types.REQUEST:
                request = worker.state.requests.get(message.request_id)
                if request and (approval := self._followed.get(message.request_id)):
                    approval.rule_reason = request.rule_reason
            elif entry.type == types.ANSWER:
                approval = self._followed.get(message.answer.request_id)
                # Any worker can read a request's id, and use it for one of its own.
                if approval and approval.asker == worker.identity:
                    approval.answer = message
                    approval.over.set()
            elif entry.type == types.COMMAND and message.HasField("cancel"):
                for approval in self._followed.values():
                    if approval.asker == worker.identity:
                        approval.over.set()
