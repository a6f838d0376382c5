"""Everything that happens because time has passed: stuck, lost, deadlines and expiry."""

from roundabout.v1 import record_pb2
from roundabout_sidecar.core.control import requests
from roundabout_sidecar.core.detectors import alerts, escalation
from roundabout_sidecar.core.lifecycle import endings
from roundabout_sidecar.core.policy import micros
from roundabout_sidecar.core.tree import NEVER, Worker
from roundabout_sidecar.core.views import command_view
from roundabout_sidecar.core.world import World
from roundabout_sidecar.records.format import duration

# A worker past its deadline gets this long to hand in partial work before its parent is told.
_TIMEOUT_GRACE = 1_000_000


def settle(world: World) -> None:
    """Review each worker that has changed or whose time has come, until all is quiet."""
    world.unreviewed.update(dict.fromkeys(world.due()))
    while world.unreviewed:
        batch, world.unreviewed = world.unreviewed, {}
        for worker in batch:
            _Review(world, worker).run()


class _Review:
    """Acts on the times that have passed, and sets a timer for the first that has not."""

    __slots__ = ("next", "now", "state", "worker", "world")

    def __init__(self, world: World, worker: Worker) -> None:
        self.world = world
        self.worker = worker
        self.state = worker.state
        self.now = world.now.monotonic
        self.next = NEVER

    def passed(self, when: int) -> bool:
        if self.now < when < self.next:
            self.next = when
        return when <= self.now

    def run(self) -> None:
        state, worker = self.state, self.worker
        if state.remote:
            if state.live and state.home and not state.idle:
                self.check_lost("node", "its sidecar has gone silent")
            elif state.live:
                self.check_presence()
            self.world.wake_by(worker, self.next)
            return
        if state.live and state.cancel:
            self.check_cancel()
        if state.live and not worker.stream_id and state.attempts:
            self.check_presence()
        if state.live and self.passed(max(worker.grace_until, self.world.grace_until)):
            if state.limits.timeout is not None or not state.attempts or state.alerts:
                self.check_deadline()
            if state.attempts and (worker.stream_id or not state.streamed or state.idle):
                self.check_stuck()
        if state.requests or state.reservations:
            self.expire()
        for alert in list(state.alerts.values()) if state.alerts else ():
            if alert.next_step is not None and self.passed(alert.next_step):
                escalation.climb(self.world, worker, alert)
        self.world.wake_by(worker, self.next)

    def check_cancel(self) -> None:
        state, worker, cancel = self.state, self.worker, self.state.cancel
        assert cancel
        nobody_to_confirm = not state.attempts or (state.idle and not worker.stream_id)
        if nobody_to_confirm or (cancel.timeout and self.passed(cancel.issued + _TIMEOUT_GRACE)):
            reason = cancel.message().reason
            endings.infer(self.world, worker, endings.cancel_outcome(worker), reason)
        elif not cancel.overdue and self.passed(
            cancel.issued + micros(worker.rules.control.cancel_seconds)
        ):
            cancel.overdue = True
            status = command_view(cancel)
            self.world.append(worker, "command_overdue", cause=cancel.position, status=status)

    def check_presence(self) -> None:
        state, worker, rules = self.state, self.worker, self.worker.rules.lost
        if state.streamed and not state.idle:
            self.check_lost(
                "stream", "its stream or heartbeats stopped before it reported an ending"
            )
        elif not (state.live_children or state.requests):
            silence = micros(rules.idle_seconds if state.idle else rules.abandoned_seconds)
            if self.passed(max(state.active + silence, worker.grace_until)):
                self.give_up(record_pb2.OUTCOME_ABANDONED, f"nothing heard for {duration(silence)}")

    def check_lost(self, rule: str, message: str) -> None:
        worker = self.worker
        if self.passed(worker.lost_from):
            escalation.raise_alert(self.world, worker, "lost", rule, f"{worker} is lost: {message}")
            if self.passed(worker.lost_from + micros(worker.rules.lost.grace_seconds)):
                self.give_up(record_pb2.OUTCOME_LOST, message)

    def give_up(self, outcome: endings.Outcome, message: str) -> None:
        if self.state.cancel:
            outcome = endings.cancel_outcome(self.worker)
        endings.infer(self.world, self.worker, outcome, message)

    def check_deadline(self) -> None:
        state, worker = self.state, self.worker
        if state.attempts:
            rule, allowed, failure = "timeout", state.limits.timeout, "finish"
        else:
            rule, allowed, failure = "start", micros(worker.rules.deadline.start_seconds), "start"
        if allowed is None or not self.passed(state.started + allowed):
            alerts.clear(self.world, worker, "deadline")
        elif not state.cancel:
            message = f"{worker} did not {failure} within {duration(allowed)}"
            if call := next(iter(state.calls.values()), None):
                name = call.tool or "a model call"
                message += f"; {name} has been running for {duration(self.now - call.opened)}"
            escalation.raise_alert(self.world, worker, "deadline", rule, message)

    def check_stuck(self) -> None:
        state = self.state
        standing = [] if state.idle or state.requests else self.raise_stuck()
        if state.alerts:
            for key, alert in list(state.alerts.items()):
                if alert.kind == "stuck" and key not in standing:
                    alerts.clear(self.world, self.worker, key)

    def raise_stuck(self) -> list[str]:
        world, worker, state, rules = self.world, self.worker, self.state, self.worker.rules.stuck
        standing = []
        for call in state.calls.values():
            default = rules.tool_seconds if call.tool else rules.model_seconds
            declared = world.policy.tools.get(call.tool)
            allowed = micros(declared.timeout_seconds or 0) if declared else 0
            if not call.delegating and self.passed(
                call.since + (allowed or call.timeout or micros(default))
            ):
                key = f"stuck:{call.position}"
                standing.append(key)
                name = call.tool or f"a call to {call.model or 'the model'}"
                escalation.raise_alert(
                    world,
                    worker,
                    key,
                    "tool_call" if call.tool else "model_call",
                    f"{name} has been running for {duration(self.now - call.opened)}",
                    tool=call.tool,
                    cause=call.position,
                )
        if not (state.calls or state.awaits_others) and self.passed(
            state.active + micros(rules.silent_seconds)
        ):
            standing.append("stuck")
            message = f"no activity and no open call for {duration(self.now - state.active)}"
            escalation.raise_alert(world, worker, "stuck", "silence", message)
        return standing

    def expire(self) -> None:
        world, worker, state = self.world, self.worker, self.state
        for request_id, request in list(state.requests.items()):
            if self.passed(request.expires):
                why = "nobody answered in time"
                requests.close(world, worker, request_id, record_pb2.VERDICT_EXPIRED, why)
        for call_id, reservation in list(state.reservations.items()):
            if self.passed(reservation.expires):
                del state.reservations[call_id]
                world.touch(worker)
