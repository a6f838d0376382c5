"""The promise Enforced, as pure functions of a history. Each yields its breaches."""

import bisect
from collections import defaultdict

from tests.faults.enforced.history import MODEL, NEED_APPROVAL, QUESTION, Span

# The SDK's shortest wait for a silent sidecar. After a longer silence it may go on alone.
SILENCE_SECONDS = 0.5


def grants(history):
    for call in history.ran():
        for terms in history.lineage(call.worker):
            if call.tool != MODEL and terms.grants is not None and call.tool not in terms.grants:
                yield f"{call} ran outside the grants of {terms.worker}"


def approvals(history):
    approved_at = {
        answer.call: answer.sent_at
        for answer in reversed(history.answers)
        if answer.outcome == "ran"
    }
    for call in history.ran():
        if call.tool in NEED_APPROVAL and not approved_at.get(call.id, 1e99) < call.settled_at:
            yield f"{call} ran before anyone approved it"


def answers(history):
    accepted = {answer.call: answer for answer in history.answers if answer.accepted}
    for call in history.calls.values():
        answer = accepted.get(call.id)
        # A worker gives up on a permit if the request's receipt does not come.
        gave_up = call.outcome == "unavailable" and call.tool != QUESTION
        if answer and call.outcome != answer.outcome and not gave_up:
            yield f"{answer} was accepted and did not reach {call}"
        elif call.outcome == "waiting":
            yield f"{call} could not be answered"


def limits(history):
    spent = defaultdict(list)
    for call in history.ran():
        for terms in history.lineage(call.worker):
            if call.tool == MODEL and terms.limit is not None:
                spent[terms.worker].append(call)
    for worker, calls in spent.items():
        terms = history.terms[worker]
        excused = _overshoot(history, calls) | _wiped(history, terms, calls)
        if len(calls) - len(excused) > terms.limit:
            yield (
                f"{worker} made {len(calls)} calls under a limit of {terms.limit}, "
                f"and only {len(excused)} are excused"
            )


def requirement(history):
    for call in history.ran():
        terms = history.terms[call.worker]
        alone = any(death.covers(terms.opened_at, call.settled_at) for death in history.deaths)
        if terms.requires_sidecar and alone:
            yield f"{call} ran, though its worker requires a sidecar and never had one"


def blame(history):
    for worker, kind, seen_at in history.verdicts:
        if kind != "revived" and any(pause.covers(seen_at) for pause in history.pauses):
            yield f"{worker} was called {kind} for the sidecar's own pause"


CHECKS = grants, approvals, answers, limits, requirement, blame


def failed_checks(history):
    found = {check.__name__: sorted(check(history)) for check in CHECKS}
    return {name: breaches for name, breaches in found.items() if breaches}


def _by_thread(calls):
    threads = defaultdict(list)
    for call in sorted(calls, key=lambda call: call.asked_at):
        threads[call.worker, call.thread].append(call)
    return threads.values()


def _overshoot(history, calls):
    """Each thread's last call that had to wait for the sidecar, and those that came after it.

    That wait showed the thread's earlier calls to be within the limit, those of an outage too.
    """
    excused = set()
    for thread in _by_thread(call for call in calls if not call.permit):
        for call in reversed(thread):
            excused.add(call)
            if history.terms[call.worker].requires_sidecar or _in_contact(history, call):
                break
    return excused


def _in_contact(history, call):
    """Whether the probes before and after the call's start were answered promptly."""
    probes = history.probes[call.process]
    before = bisect.bisect_left(probes, call.asked_at, key=lambda probe: probe.end) - 1
    after = bisect.bisect_right(probes, call.settled_at, key=lambda probe: probe.start)
    if before < 0 or after == len(probes):
        return False
    span = Span(probes[before].start, probes[after].end)
    return span.end - span.start < SILENCE_SECONDS and not any(map(span.overlaps, history.outages))


def _wiped(history, terms, calls):
    """What a new log cannot learn from the limit's holder: descendants' spend, and reservations."""
    excused = set()
    life = Span(terms.opened_at, max(call.settled_at for call in calls))
    for wipe in filter(life.covers, history.wipes):
        earlier = [call for call in calls if call.asked_at < wipe]
        excused.update(call for call in earlier if call.worker != terms.worker)
        for thread in _by_thread(call for call in earlier if call.permit):
            # While one call waits for its permit, the end of the one before may be unreported.
            excused.update(thread[-2:] if thread[-1].settled_at > wipe else thread[-1:])
    return excused
