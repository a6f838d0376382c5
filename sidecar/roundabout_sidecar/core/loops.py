"""The loop alert: raised on the meter's score, explained in a sentence, cleared by progress."""

import zlib

from roundabout_sidecar.core import alerts, ladder, progress
from roundabout_sidecar.core.admitted import Admitted
from roundabout_sidecar.core.changes import Entry
from roundabout_sidecar.core.policy import micros
from roundabout_sidecar.core.previews import preview, shorten, span
from roundabout_sidecar.core.progress import Seen, Step
from roundabout_sidecar.core.state import Alert, Call, Meter
from roundabout_sidecar.core.tree import Worker
from roundabout_sidecar.core.world import World

_LOOP = "loop"
_RECURRING = "recurring_failure"
_POLLS_KEPT = 8
# This many calls without a repeat end a loop, even when none of them went well.
_CALLS_TO_CLEAR = 3
_QUOTED_CHARS = 100


def call_started(worker: Worker, call: Call, admitted: Admitted, context_digest: str) -> None:
    call.fingerprint = admitted.fingerprint & 0xFFFFFFFF
    call.calls_before = worker.state.meter.calls
    if context_digest:
        call.context = zlib.crc32(context_digest.encode())


def call_ended(world: World, worker: Worker, call: Call, admitted: Admitted, entry: Entry) -> None:
    meter = worker.state.meter
    # Under a new context, even the same result is news.
    result = (admitted.fingerprint ^ call.context) & 0xFFFFFFFF
    if call.polling:
        _poll_ended(world, worker, call, result, entry)
        return
    marks = progress.short(call.fingerprint), progress.short(result)
    seen = progress.observe(meter, *marks, admitted.tone, call.calls_before)
    if seen is None:
        return
    meter.tools = [*meter.tools[1 - progress.LONGEST_NAMED_CYCLE :], call.tool]
    score = progress.weigh(meter, seen.step)
    alert = worker.state.alerts.get(_LOOP)

    if seen.step >= progress.FIRST_REPEAT:
        meter.since_repeat = 0
        meter.refuse_next = "" if seen.distance else call.tool
        if alert or score >= _threshold(world, worker, call.tool):
            rule, message = _evidence(meter, seen, call, marks, entry)
            if alert:
                alert.message = message
                _persist(world, worker, alert)
            else:
                tool = "" if rule == "cycle" else call.tool
                ladder.raise_alert(
                    world, worker, _LOOP, rule, message, tool=tool, cause=entry.position
                )
    elif alert:
        meter.since_repeat += 1
        # New results between its failures are part of a recurring failure, not the end of it.
        progressed = seen.step == Step.PROGRESS and alert.rule != _RECURRING
        if progressed or meter.since_repeat >= _CALLS_TO_CLEAR:
            meter.repeats = meter.stall = meter.hits = 0
            alerts.clear(world, worker, _LOOP)


def call_blocked(world: World, worker: Worker) -> None:
    """Asking again for a call that the alert blocks is one more repeat."""
    worker.state.meter.refuse_next = ""
    for alert in list(worker.state.alerts.values()):
        if alert.kind == _LOOP:
            _persist(world, worker, alert)


def _persist(world: World, worker: Worker, alert: Alert) -> None:
    # A loop climbs its ladder by repeating, not by time: a fast one would outrun any timer.
    alert.repeats += 1
    if alert.repeats % worker.rules.loop.step_repeats == 0:
        ladder.climb(world, worker, alert)


def _threshold(world: World, worker: Worker, tool: str) -> float:
    declared = world.policy.tools.get(tool)
    return (declared.loop_threshold if declared else None) or worker.rules.loop.alert_at


def _evidence(
    meter: Meter, seen: Seen, call: Call, marks: tuple[bytes, bytes], entry: Entry
) -> tuple[str, str]:
    outcome = shorten(preview(entry.record), _QUOTED_CHARS) or "nothing"
    if seen.step == Step.RECURRING_FAILURE:
        times = progress.times_seen(meter, marks[1])
        return _RECURRING, (
            f"{call.tool} has met the same failure {times} times, "
            f"whatever was tried in between: {outcome}"
        )
    period = seen.distance
    if 1 < period <= len(meter.tools) and progress.is_cycling(meter, period):
        cycle = " → ".join(meter.tools[-period:])
        return "cycle", (
            f"a cycle of {period} calls ({cycle}) is repeating with unchanged results; "
            f"{call.tool} last gave {outcome}"
        )
    if period:
        times = progress.times_seen(meter, marks[0] + marks[1])
        verb = "failed the same way" if seen.step != Step.REPEAT else "given the same result"
        arguments = shorten(call.preview, _QUOTED_CHARS)
        return "repeat", f"{call.tool} {arguments} has {verb} {times} times: {outcome}"
    times = progress.times_seen(meter, marks[1])
    if seen.step == Step.SAME_FAILURE:
        message = f"{times} recent calls, the last to {call.tool}, met the same failure: {outcome}"
        return "same_failure", message
    message = f"{times} recent calls, the last to {call.tool}, found nothing new: {outcome}"
    return "nothing_new", message


def _poll_ended(world: World, worker: Worker, call: Call, result: int, entry: Entry) -> None:
    """Polling is meant to repeat. It is a loop only once its answer has stood still too long."""
    meter, now = worker.state.meter, world.now.steady
    key = f"{_LOOP}:{call.fingerprint}"
    last_result, since = meter.polls.pop(key, (None, now))
    if result != last_result:
        since = now
        progress.weigh(meter, Step.PROGRESS)
        alerts.clear(world, worker, key)
    meter.polls[key] = result, since
    if len(meter.polls) > _POLLS_KEPT:
        oldest = next(iter(meter.polls))
        del meter.polls[oldest]
        alerts.clear(world, worker, oldest)

    declared = world.policy.tools.get(call.tool)
    limit = micros(declared.timeout_seconds or 0) if declared else 0
    if alert := worker.state.alerts.get(key):
        _persist(world, worker, alert)
    elif now - since >= (limit or call.timeout or micros(worker.rules.loop.polling_seconds)):
        outcome = shorten(preview(entry.record), _QUOTED_CHARS) or "nothing"
        message = (
            f"polling {call.tool} has given the same result for {span(now - since)}: {outcome}"
        )
        ladder.raise_alert(
            world, worker, key, "polling", message, tool=call.tool, cause=entry.position
        )
