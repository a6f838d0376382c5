"""Chooses what to drop from a full buffer. Only events that were never sent are dropped."""

from collections import Counter, defaultdict
from collections.abc import Iterable

from roundabout._transport.attempt import CALL_ENDS, CALL_STARTS, Attempt, Entry, Tally

_DETAIL = frozenset({"note", "model_ended", "omitted", "tool_selected"})


def shed(queue: Iterable[Entry], excess_bytes: int) -> tuple[list[Entry], int]:
    """Frees that many bytes, least important first. Returns the rest, and the number lost.

    Events summed in an Omitted do not count as lost, since their totals still arrive.
    """
    entries = list(queue)
    target = _size(entries) - excess_bytes
    entries = _fold(entries, excess_bytes, _DETAIL)
    entries = _strip_calls(entries, _size(entries) - target)
    entries, lost = _drop_finished_workers(entries, _size(entries) - target)
    return _fold(entries, _size(entries) - target, _DETAIL | {"document_proposal"}), lost


def _size(entries: list[Entry]) -> int:
    return sum(entry.size for entry in entries)


def _fold(entries: list[Entry], excess: int, kinds: frozenset[str]) -> list[Entry]:
    """Replaces the oldest whole calls and events of these kinds with one Omitted per attempt."""
    if excess <= 0:
        return entries
    end_of, needed = _pair_calls(entries, kinds)
    dropped: set[Entry] = set()
    for entry in entries:
        if excess <= 0:
            break
        if entry.sent or entry in needed or entry in dropped:
            continue
        for each in (entry, end_of[entry]) if entry in end_of else (entry,):
            dropped.add(each)
            excess -= each.size

    tallies: defaultdict[Attempt, Tally] = defaultdict(Tally)
    last: dict[Attempt, Entry] = {}
    for entry in entries:
        if entry in dropped:
            tallies[entry.attempt].add(entry)
            last[entry.attempt] = entry
    kept = []
    for entry in entries:
        if entry not in dropped:
            kept.append(entry)
        elif entry is last[entry.attempt]:
            total = tallies[entry.attempt].total
            kept.append(Entry(entry.attempt, entry.seq, entry.time_us, "omitted", total))
    return kept


def _pair_calls(
    entries: list[Entry], kinds: frozenset[str]
) -> tuple[dict[Entry, Entry], set[Entry]]:
    """Pairs calls' starts with their ends, and finds entries that may not be dropped alone."""
    end_of: dict[Entry, Entry] = {}
    needed: set[Entry] = set()
    open_calls: dict[tuple[Attempt, str], Entry] = {}
    # Only the latest checkpoint and the latest count of waits are needed.
    latest: dict[tuple[Attempt, str], Entry] = {}
    for entry in entries:
        kind, attempt = entry.kind, entry.attempt
        if kind in CALL_STARTS:
            open_calls[attempt, entry.detail.call_id] = entry
        elif kind in CALL_ENDS and entry.detail.call_id:
            needed.add(entry)
            if start := open_calls.pop((attempt, entry.detail.call_id), None):
                end_of[start] = entry
        elif kind == "waiting" or (kind == "note" and entry.detail.checkpoint_json):
            latest[attempt, kind] = entry
        elif kind == "idle":
            if entry.seq == attempt.last_seq:
                needed.add(entry)
        elif kind not in kinds:
            needed.add(entry)
    return end_of, needed.union(open_calls.values(), latest.values())


def _strip_calls(entries: list[Entry], excess: int) -> list[Entry]:
    """Removes payloads from call starts and ends that cannot be dropped."""
    for index, entry in enumerate(entries):
        if excess <= 0:
            break
        if not entry.sent and (entry.kind in CALL_STARTS or entry.kind in CALL_ENDS):
            entries[index] = entry.without_payloads()
            excess -= entry.size - entries[index].size
    return entries


def _drop_finished_workers(entries: list[Entry], excess: int) -> tuple[list[Entry], int]:
    """The last resort: drops the oldest finished workers whose start was never sent."""
    if excess <= 0:
        return entries, 0
    sizes: Counter[Attempt] = Counter()
    for entry in entries:
        sizes[entry.attempt] += entry.size
    dropped: set[Attempt] = set()
    for entry in entries:
        if excess > 0 and entry.kind == "started" and not entry.sent and entry.attempt.closed:
            dropped.add(entry.attempt)
            excess -= sizes[entry.attempt]
    lost = sum(count_events(entry) for entry in entries if entry.attempt in dropped)
    return [entry for entry in entries if entry.attempt not in dropped], lost


def count_events(entry: Entry) -> int:
    """How many of the worker's events this entry represents."""
    return int(entry.detail.events) if entry.kind == "omitted" else 1
