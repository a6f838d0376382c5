"""What a wait means for the worker that is doing the waiting, if it is one."""

import time
from collections.abc import Callable, Sequence
from typing import Self

from roundabout._supervisor.targets import acting_worker, label, names, to_ref
from roundabout._values import to_json
from roundabout.v1 import event_pb2, state_pb2
from roundabout.v1.record_pb2 import WorkerRef

# Time enough for a child that was just launched to appear.
_QUIET_SECONDS = 0.5
_NEVER_STUCK = event_pb2.ToolTraits(polling=True, timeout_ms=10**12)


class Waiter:
    """The sidecar knows that a worker with live children is waiting, and not stuck.

    A wait on anyone else is shown to it as an open call. Idle would do too, but an idle worker
    whose process dies is not reported as lost.
    """

    def __init__(self, wake: Callable[[], None]) -> None:
        self._me = acting_worker()
        self._wake = wake
        self._call_id = ""
        # When tick() should next be called, if nothing else happens.
        self.due = time.monotonic() + _QUIET_SECONDS if self._me else None

    def __enter__(self) -> Self:
        if self._me:
            self._me._reporter.cancellation.check()
            # Not on_cancel(), whose callbacks last as long as the worker.
            self._me._reporter.bell._sleepers.add(self._wake_if_cancelled)
        return self

    def __exit__(self, *error: object) -> None:
        if not self._me:
            return
        self._me._reporter.bell._sleepers.discard(self._wake_if_cancelled)
        if self._call_id:
            ended = event_pb2.ToolCompleted(call_id=self._call_id, tool="supervise")
            self._me._reporter.emit("tool_completed", ended)

    def _wake_if_cancelled(self) -> None:
        if self._me and self._me.cancelled:
            self._wake()

    def is_named(self, ref: WorkerRef) -> bool:
        return self._me is not None and names(ref, to_ref(self._me))

    def tick(self, awaited: Sequence[state_pb2.Worker]) -> None:
        """Raises Cancelled if the worker has been cancelled."""
        if not (me := self._me):
            return
        me._reporter.cancellation.check()
        if self._call_id or (self.due and time.monotonic() < self.due):
            return
        self.due = None
        mine = me.run_id, me.worker_id
        if awaited and not any((each.ref.run_id, each.parent_id) == mine for each in awaited):
            self._call_id = me._reporter.new_call_id()
            start = event_pb2.ToolStarted(
                call_id=self._call_id,
                tool="supervise",
                args_json=to_json({"workers": [label(each.ref) for each in awaited]}),
                traits=_NEVER_STUCK,
            )
            me._reporter.emit("tool_started", start)
