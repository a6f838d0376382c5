"""Runs the checks that depend on time, for each worker that has changed or is due."""

from roundabout.v1 import record_pb2
from roundabout_sidecar.core.control import requests, reservations
from roundabout_sidecar.core.detectors import deadline, escalation, lost, stuck
from roundabout_sidecar.core.detectors.due import Due
from roundabout_sidecar.core.lifecycle import endings
from roundabout_sidecar.core.policy import micros
from roundabout_sidecar.core.recording import record
from roundabout_sidecar.core.state import Command
from roundabout_sidecar.core.tree import Worker
from roundabout_sidecar.core.views import command_view
from roundabout_sidecar.core.world import World
from roundabout_sidecar.records import types

# A worker past its deadline gets this long to hand in partial work before its parent is told.
_TIMEOUT_GRACE = 1_000_000


def run_due_checks(world: World) -> None:
    """A check may change other workers, so this repeats until none is left."""
    world.unchecked.update(dict.fromkeys(world.due()))
    while world.unchecked:
        batch, world.unchecked = world.unchecked, {}
        for worker in batch:
            due = Due(world.now.monotonic)
            _check(world, worker, due)
            world.wake_by(worker, due.next)


def _check(world: World, worker: Worker, due: Due) -> None:
    state = worker.state
    if state.live and state.cancel and not state.remote:
        _check_cancel(world, worker, state.cancel, due)
    if not due.passed(world.grace_until):
        return
    if state.remote:
        if state.live:
            lost.check(world, worker, due)
        return
    if state.live and not worker.stream_id and not state.pending:
        lost.check(world, worker, due)
    if state.live and due.passed(worker.grace_until):
        if state.limits.timeout is not None or state.pending or state.alerts:
            deadline.check(world, worker, due)
        if not state.pending and (worker.stream_id or not state.streamed or state.idle):
            stuck.check(world, worker, due)
    if state.reservations or (state.live and state.requests):
        _expire(world, worker, due)
    for alert in list(state.alerts.values()) if state.alerts else ():
        if alert.next_step is not None and due.passed(max(alert.next_step, worker.grace_until)):
            escalation.escalate(world, worker, alert)


def _check_cancel(world: World, worker: Worker, cancel: Command, due: Due) -> None:
    state = worker.state
    has_no_process = state.pending or (state.idle and not worker.stream_id)
    if has_no_process or (cancel.timeout and due.passed(cancel.issued + _TIMEOUT_GRACE)):
        endings.infer(world, worker, endings.cancel_outcome(worker), cancel.message().reason)
    elif not cancel.overdue and due.passed(
        max(cancel.issued + micros(worker.rules.control.cancel_seconds), world.grace_until)
    ):
        status = command_view(cancel)
        status.overdue = True
        record(world, worker, types.COMMAND_OVERDUE, cause=cancel.position, status=status)


def _expire(world: World, worker: Worker, due: Due) -> None:
    state = worker.state
    for request_id, request in list(state.requests.items()):
        if due.passed(request.expires):
            why = "nobody answered in time"
            requests.close(world, worker, request_id, record_pb2.VERDICT_EXPIRED, why)
    for key, reservation in list(state.reservations.items()):
        # A call that is under way may yet spend what was reserved for it.
        under_way = state.live and reservation.call_id in state.calls
        if not under_way and due.passed(reservation.expires):
            reservations.expire(world, worker, key)
