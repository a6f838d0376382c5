"""The seven promises, as pure functions of a history. Each yields its breaches."""

import bisect
import itertools
from collections import Counter, defaultdict

from tests.faults.history import GAP, Entry, Fact

KEPT = {"stored", "duplicate"}
CALLS = {"worker_tool_completed", "worker_model_ended"}
ENDINGS = {"worker_complete", "worker_failed"}
DETAIL = CALLS | {
    "worker_tool_started",
    "worker_omitted",
    "command_delivered",
    "command_applied",
}


def receipted(history):
    settled = set()
    for batch, receipts, behind_refusal in history.replies:
        if len(batch) != len(receipts):
            yield f"{len(receipts)} receipts came for the {len(batch)} events from {batch[0]}"
        for fact, (status, _) in zip(batch, receipts, strict=False):
            if status == "retry_later":
                behind_refusal = True
                continue
            settled.add(fact)
            if behind_refusal:
                yield f"{fact} was {status} ahead of an event that was told to retry"
            if status not in (["rejected"] if fact in history.malformed else KEPT):
                yield f"{fact} was {status}"
    for fact in history.sent - settled:
        yield f"{fact} never got a final receipt"


def durable(history):
    log, stored = set(history.log), {entry.fact for entry in history.log}
    for entry in _witnessed(history) - log:
        if not _removable(history, entry.fact):
            yield f"{entry} was receipted or seen, and is not in the log"
    for fact in (_kept(history) | _commands(history)) - stored:
        if not _removable(history, fact):
            yield f"{fact} was acknowledged, and is not in the log"
    for worker, calls, total in _accounts(history):
        if total < calls:
            yield f"{worker} made {calls} calls, and its totals have {total}"
    for order in history.orders:
        if order.on_full_disk and not order.accepted:
            yield f"{order} was refused"


def once(history):
    entries = _known(history)
    for position, count in Counter(entry.position for entry in entries).items():
        if count > 1:
            yield f"position {position} was given to {count} records"
    for fact, count in Counter(entry.fact for entry in entries if entry.fact.label).items():
        if count > 1 and not _forgettable(history, fact.worker):
            yield f"{fact} was stored {count} times"
    for worker, calls, total in _accounts(history):
        if total > calls:
            yield f"{worker} made {calls} calls, and its totals have {total}"
    for command_id, count in history.obeyed.items():
        if count > 1:
            yield f"an agent was given {command_id} {count} times"


def resumable(history):
    known, with_receipts = _known(history), history.receipted()
    for name, view in history.views.items():
        positions = history.positions_for(name, known)
        # It was waited for up to the last receipt.
        end = history.positions_for(name, with_receipts)[-1]
        if GAP in view and not history.trimmed:
            yield f"{name} was told of a gap in a whole log"
        yield from _repeats(name, view)
        for before, after in itertools.pairwise([Entry(0, None), *view, Entry(end + 1, None)]):
            if before is not GAP and after is not GAP:
                following = bisect.bisect_right(positions, before.position)
                if following < len(positions) and positions[following] < after.position:
                    yield f"{name} missed position {positions[following]} and was not told"

    owed = defaultdict(set)
    for entry in known:
        if entry.fact.type in ENDINGS and entry.fact.worker in history.parents:
            owed[history.parents[entry.fact.worker]].add(entry)
    for parent, mailbox in history.mailboxes.items():
        yield from _repeats(parent, mailbox)
        for entry in owed[parent].difference(mailbox):
            yield f"{parent} was never sent its child's {entry}"


def isolated(history):
    for fault, wanted, done in history.stalls:
        if done < wanted:
            yield f"only {done} of {wanted} events were stored during: {fault}"


def pushed(history):
    stored = {entry.fact for entry in history.log}
    ended = {(fact.worker, fact.type) for fact in history.sent if fact.type in ENDINGS}
    for order in history.orders:
        # A worker may end before a command reaches it. It fails only by obeying a cancel.
        excuses = ["worker_complete"] if order.kind == "cancel" else ENDINGS
        applied = Fact(order.worker, "command_applied", order.id)
        if not history.obeyed[order.id] and applied in stored and order.kind == "steer":
            yield f"{order} is recorded as applied, and was not"
        if not order.accepted or any((order.worker, each) in ended for each in excuses):
            continue
        if not history.obeyed[order.id]:
            yield f"{order} was not sent until its worker acted on it"
        elif applied not in stored and not history.trimmed:
            yield f"{order} was applied, and the log does not say so"


def harmless(history):
    for fault, wanted, done in history.outages:
        if done < wanted:
            yield f"an agent made only {done} of {wanted} calls during: {fault}"
    for agent, status in history.exit_statuses.items():
        if status != 0:
            yield f"{agent} ended with status {status}"
    ordered = {order.id for order in history.orders}
    for entry in _known(history):
        _, kind, label = entry.fact
        if kind == "given_up" or (kind == "command" and label not in ordered):
            yield f"the sidecar stopped a healthy worker: {entry}"


PROMISES = receipted, durable, once, resumable, isolated, pushed, harmless


def broken_promises(history):
    found = {promise.__name__: sorted(promise(history)) for promise in PROMISES}
    return {name: breaches for name, breaches in found.items() if breaches}


def levels_off(samples, slack):
    """Whether the peak of the last third is within `slack` of the peak of the middle third."""
    third = len(samples) // 3
    return max(samples[-third:]) <= max(samples[third:-third]) + slack


def _kept(history):
    return {fact for fact, receipt in history.answers() if receipt.status in KEPT}


def _commands(history):
    return {Fact(order.worker, "command", order.id) for order in history.orders if order.accepted}


def _witnessed(history):
    return history.receipted().union(*history.views.values(), *history.mailboxes.values()) - {GAP}


def _known(history):
    return _witnessed(history).union(history.log)


def _forgettable(history, worker):
    return history.trimmed and worker in history.forgettable


def _removable(history, fact):
    return (history.trimmed and fact.type in DETAIL) or _forgettable(history, fact.worker)


def _accounts(history):
    """Totals outlast both retention and an SDK's shedding, so they must be exact."""
    made = history.calls_made + Counter(f.worker for f in _kept(history) if f.type in CALLS)
    for worker in made.keys() | history.totals.keys():
        if not _forgettable(history, worker):
            yield worker, made[worker], history.totals.get(worker, 0)


def _repeats(name, view):
    for before, after in itertools.pairwise(entry for entry in view if entry is not GAP):
        if after.position <= before.position:
            yield f"{name} was sent position {after.position} after {before.position}"
