"""How workers end, by their own word or by the sidecar's inference."""

from typing import TypeAlias

from roundabout.v1 import event_pb2, record_pb2
from roundabout_sidecar.core.admitted import Admitted
from roundabout_sidecar.core.changes import Entry
from roundabout_sidecar.core.control import inbox, requests
from roundabout_sidecar.core.detectors import alerts
from roundabout_sidecar.core.lifecycle import presence
from roundabout_sidecar.core.records import record_event
from roundabout_sidecar.core.state import Ending, LoopState
from roundabout_sidecar.core.tree import Worker
from roundabout_sidecar.core.world import World
from roundabout_sidecar.errors import FINISHED, Refused

Outcome: TypeAlias = record_pb2.Outcome.ValueType

_ERROR_TYPES = {
    record_pb2.OUTCOME_CANCELLED: "Cancelled",
    record_pb2.OUTCOME_TIMED_OUT: "Timeout",
    record_pb2.OUTCOME_LOST: "Lost",
    record_pb2.OUTCOME_ABANDONED: "Abandoned",
}


def report(world: World, worker: Worker, admitted: Admitted) -> Entry:
    """The worker's own result or failure."""
    state, event = worker.state, admitted.event
    if state.finished:
        raise Refused(FINISHED, f"{worker} has already {state.status}", admitted.detail)
    if admitted.detail == "result":
        kind = "worker_complete"
        outcome = record_pb2.OUTCOME_PARTIAL if event.result.partial else record_pb2.OUTCOME_SUCCESS
    else:
        kind = "worker_failed"
        outcome = cancel_outcome(worker) if event.failed.cancelled else record_pb2.OUTCOME_FAILED
    unfinished = wind_down(world, worker)
    if state.cancel:
        inbox.advance(world, worker, state.cancel, inbox.APPLIED)
    entry = record_event(world, worker, admitted, kind, cause=state.spawn)
    _close(world, worker, entry, outcome, unfinished, inferred=False)
    presence.move(world, worker, 0)
    return entry


def infer(world: World, worker: Worker, outcome: Outcome, message: str) -> None:
    failed = event_pb2.Failed(
        error_type=_ERROR_TYPES[outcome],
        message=message,
        retryable=outcome == record_pb2.OUTCOME_LOST,
        cancelled=outcome == record_pb2.OUTCOME_CANCELLED,
    )
    unfinished = wind_down(world, worker)
    event = event_pb2.Event(attempt=worker.state.attempt, failed=failed)
    entry = world.append(worker, "worker_failed", cause=worker.state.spawn, event=event)
    _close(world, worker, entry, outcome, unfinished, inferred=True)


def cancel_outcome(worker: Worker) -> Outcome:
    cancel = worker.state.cancel
    timed_out = cancel and cancel.timeout
    return record_pb2.OUTCOME_TIMED_OUT if timed_out else record_pb2.OUTCOME_CANCELLED


def wind_down(world: World, worker: Worker) -> list[str]:
    """Close what an attempt leaves open. Returns the tools of its unfinished calls."""
    state = worker.state
    unfinished = [call.tool for call in state.calls.values() if call.tool]
    alerts.clear_all(world, worker)
    requests.withdraw_all(world, worker)
    inbox.drop(worker, "answer", "revoke")
    state.calls, state.reservations, state.selections, state.idle = {}, {}, {}, False
    state.loop_state, state.waits, state.untracked_calls = LoopState(), 0, 0
    return unfinished


def _close(
    world: World,
    worker: Worker,
    entry: Entry,
    outcome: Outcome,
    unfinished: list[str],
    *,
    inferred: bool,
) -> None:
    state, now = worker.state, world.now
    entry.record.ending.CopyFrom(
        record_pb2.Ending(
            outcome=outcome,
            inferred=inferred,
            corrects=state.inferred_ending,
            unfinished_tools=unfinished,
        )
    )
    state.inferred_ending = entry.position if inferred else 0
    was_live = state.live
    state.ending = Ending(outcome, entry.position, now.monotonic, entry.record.time_us, inferred)
    if was_live:
        count_live(world, worker, -1)
        requests.forward_from(world, worker)


def count_live(world: World, worker: Worker, change: int) -> None:
    world.live_workers += change
    if parent := worker.parent:
        count_child(world, parent, change)


def count_child(world: World, parent: Worker, change: int) -> None:
    parent.state.live_children += change
    requests.excuse_calls(world, parent.state, wait_began=change > 0)
    world.touch(parent)
