"""Judges whether a worker's calls are getting anywhere, from their fingerprints alone.

Two sums are kept. `repeats` grows when a call brings back what the worker had already seen.
`stall` grows on weaker signs, such as a new error, and is capped, so that it can hasten an alert
but never raise one. A new, good result shrinks both.
"""

import enum
from typing import NamedTuple

import msgspec

from roundabout_sidecar.core.admitted import Tone
from roundabout_sidecar.core.state import Meter

# A call is compared with this many before it; an exact repeat amid nothing new reaches further.
RECENT_CALLS = 12
REMEMBERED_CALLS = 48
LONGEST_NAMED_CYCLE = 8
# A call that fails alike this often within so many calls is a loop, whatever came in between.
RECURRING_TIMES = 6
RECURRING_CALLS = 18
_HASH_BYTES = 4
_ENTRY_BYTES = 2 * _HASH_BYTES


class Step(enum.IntEnum):
    """What a finished call amounted to."""

    PROGRESS = enum.auto()
    NEW_FAILURE = enum.auto()
    # Another call with a familiar result, as when batch work is answered "ok".
    ROUTINE = enum.auto()
    # The same call and good result, after something new had happened.
    RERUN = enum.auto()
    # The rest are repeats.
    NOTHING_NEW = enum.auto()
    SAME_FAILURE = enum.auto()
    FAILED_RERUN = enum.auto()
    REPEAT = enum.auto()
    FAILED_REPEAT = enum.auto()
    RECURRING_FAILURE = enum.auto()


FIRST_REPEAT = Step.NOTHING_NEW


class Weights(NamedTuple):
    """What each step adds. benchmarks/loops.py fits and cross-validates these."""

    new_failure: float = 3
    rerun: float = 1
    nothing_new: float = 1
    same_failure: float = 2
    failed_rerun: float = 3
    repeat: float = 3
    failed_repeat: float = 7
    recurring_failure: float = 12
    stall_cap: float = 8
    # The share of both sums that is left afterwards.
    after_progress: float = 0.2
    after_routine: float = 0.7


WEIGHTS = Weights()
_WEIGHT_NAMES = {step: step.name.lower() for step in Step}


class Seen(msgspec.Struct, gc=False):
    step: Step
    # How many calls back the same call and result last came, or 0.
    distance: int = 0


def short(fingerprint: int) -> bytes:
    return (fingerprint & 0xFFFFFFFF).to_bytes(_HASH_BYTES)


def observe(meter: Meter, call: bytes, result: bytes, tone: Tone, began: int) -> Seen | None:
    """Classify a finished call, which started when `meter.calls` was `began`, and remember it."""
    history, pair = meter.history, call + result
    # What came back while the call was open was not known when it was made.
    known = max(0, len(history) - (meter.calls - began) * _ENTRY_BYTES)
    at = history.rfind(pair)
    if at >= known:
        return None
    distance = (len(history) - at) // _ENTRY_BYTES if at >= 0 else 0
    failed = tone == Tone.FAILED
    recent = max(0, known - RECENT_CALLS * _ENTRY_BYTES)

    if distance and distance <= meter.since_new + 1:
        step = Step.FAILED_REPEAT if failed else Step.REPEAT
    elif at >= recent and failed:
        times = 1 + history.count(pair, (1 - RECURRING_CALLS) * _ENTRY_BYTES)
        step = Step.RECURRING_FAILURE if times >= RECURRING_TIMES else Step.FAILED_RERUN
    elif at >= recent:
        step = Step.RERUN
    elif history.find(result, recent, known) >= 0:
        step = _FAMILIAR[tone]
    elif distance or history.find(result, known) >= 0:
        step = Step.ROUTINE
    else:
        step = Step.NEW_FAILURE if failed else Step.PROGRESS
    meter.since_new = meter.since_new + 1 if distance else 0
    meter.history = history[_ENTRY_BYTES - REMEMBERED_CALLS * _ENTRY_BYTES :] + pair
    meter.calls += 1
    return Seen(step, distance)


_FAMILIAR = {
    Tone.FAILED: Step.SAME_FAILURE,
    Tone.FINDINGS: Step.NOTHING_NEW,
    Tone.PLAIN: Step.ROUTINE,
}


def weigh(meter: Meter, step: Step, weights: Weights = WEIGHTS) -> float:
    """Update the sums. Returns the score, which is 0 unless this is a repeat and not the first."""
    if step == Step.PROGRESS or step == Step.ROUTINE:
        kept = weights.after_progress if step == Step.PROGRESS else weights.after_routine
        if meter.hits or meter.stall:
            meter.repeats, meter.hits = _shrunk(meter.repeats, kept), _shrunk(meter.hits, kept)
            meter.stall = _shrunk(meter.stall, kept)
        return 0
    weight: float = getattr(weights, _WEIGHT_NAMES[step])
    if step < FIRST_REPEAT:
        meter.stall = min(meter.stall + weight, weights.stall_cap)
        return 0
    meter.repeats += weight
    meter.hits += 1
    return meter.repeats + meter.stall if meter.hits > 1 else 0


def _shrunk(total: float, kept: float) -> float:
    return round(total * kept, 3) if total > 0.01 else 0


def is_part_of_loop(meter: Meter, call: bytes) -> bool:
    """Whether it was made as part of the loop: more than once, or to the latest result."""
    recent = meter.history[-RECENT_CALLS * _ENTRY_BYTES :]
    latest_result = recent[-_HASH_BYTES:]
    return call in recent and (meter.history.count(call) > 1 or call + latest_result in recent)


def times_seen(meter: Meter, mark: bytes) -> int:
    return meter.history.count(mark)


def is_cycling(meter: Meter, period: int) -> bool:
    """Whether the call before the last was also a repeat from `period` calls back."""
    history, back = meter.history, period * _ENTRY_BYTES
    tail = 2 * _ENTRY_BYTES
    return history[-tail:] == history[-tail - back : -back]
