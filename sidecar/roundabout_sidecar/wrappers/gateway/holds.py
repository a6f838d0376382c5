"""Holds the requests of a paused worker before they go upstream."""

import contextlib
import shlex
from collections.abc import Callable
from typing import TypeVar

import roundabout
from roundabout._providers import routes
from roundabout._providers.base import Request
from roundabout._types.waiting import Steps
from roundabout.v1 import state_pb2
from roundabout_sidecar.core.tree import DEFAULT_OWNER
from roundabout_sidecar.wrappers import worker_process
from roundabout_sidecar.wrappers.gateway.downstream import Downstream
from roundabout_sidecar.wrappers.gateway.settings import Settings
from roundabout_sidecar.wrappers.process_group import in_background

T = TypeVar("T")

_MAX_ANNOUNCED = 1000


class Holds:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        # Each run's latest pause that has been announced, by its reason.
        self._announced: dict[tuple[str | None, str], str] = {}

    def keep_waiting(
        self,
        worker: roundabout.Worker,
        request: Request | None,
        client: Downstream,
        steps: Steps[T],
    ) -> Steps[T]:
        """Runs the steps. If they wait for a pause, it says why, and keeps the client waiting."""
        with contextlib.closing(steps):
            try:
                seconds = next(steps)
                while not worker._reporter.is_paused:
                    yield seconds
                    seconds = next(steps)
            except StopIteration as stop:
                return stop.value  # type: ignore[no-any-return]
            self._announce(worker)
            with self._pinging(request, client):
                yield seconds
                result = yield from steps
            self._announced.pop((worker.owner, worker.run_id), None)
            return result

    def _pinging(
        self, request: Request | None, client: Downstream
    ) -> contextlib.AbstractContextManager[None]:
        if request is None:
            return contextlib.nullcontext()  # The form of its reply is unknown.
        is_array = request.format is routes.GEMINI and client.request.query.get("alt") != "sse"
        return client.held(self._settings.ping_seconds, events=request.streamed and not is_array)

    def _announce(self, worker: roundabout.Worker) -> None:
        run, reason = (worker.owner, worker.run_id), worker._reporter.pause_reason or ""
        if self._announced.get(run) != reason:
            if len(self._announced) >= _MAX_ANNOUNCED:
                self._announced.clear()
            self._announced[run] = reason
            in_background(_say_how_to_go_on, worker, reason, self._settings.say)


def _say_how_to_go_on(worker: roundabout.Worker, reason: str, say: Callable[[str], None]) -> None:
    holder = _pause_holder(worker)
    target = shlex.quote(f"{worker.run_id}/{holder.ref.worker_id if holder else worker.worker_id}")
    if holder and holder.ref.owner != DEFAULT_OWNER:
        target += f" --owner {shlex.quote(holder.ref.owner)}"
    rules = [each.rule for each in holder.alerts if each.action == "pause"] if holder else []
    if holder is None:
        remedy = f"`roundabout peek {target}` has more"
    elif "daily_cost" in rules:
        remedy = "to go on, raise the daily limit in policy"
    elif holder.paused.alert_kind == "budget":
        remedy = f"to go on: roundabout limit {target} {_limit_flag(holder, rules)}"
    elif holder.paused.alert_kind == "deadline":
        remedy = f"to go on: roundabout limit {target} --timeout SPAN"
    else:
        remedy = f"to go on: roundabout resume {target}"
    say(f"paused: {reason}; {remedy}")


def _limit_flag(holder: state_pb2.Worker, rules: list[str]) -> str:
    """A call that would pass its limit has the rule `next_call`, whichever limit that is."""
    for measure in ("tokens", "turns", "calls"):
        limit, used = getattr(holder.limits, measure), getattr(holder.subtree_totals, measure, 0)
        if measure in rules or ("cost" not in rules and 0 < limit <= used):
            return f"--max-{measure} N"
    return "--budget USD"


def _pause_holder(worker: roundabout.Worker) -> state_pb2.Worker | None:
    """The worker that the pause was issued to."""
    peeked = worker_process.peek(worker, worker.worker_id)
    holder_id = peeked.report.worker.paused.worker_id if peeked else ""
    if not (peeked and holder_id):
        return None
    pause = peeked.report.worker.paused
    if holder_id != worker.worker_id and (peeked := worker_process.peek(worker, holder_id)):
        # A plain `run` holds a pause without being paused itself.
        peeked.report.worker.paused.CopyFrom(pause)
    return peeked.report.worker if peeked else None
