"""How workers enter the tree: spawned, started, started again, or back from the dead."""

import msgspec

from roundabout.v1 import event_pb2, record_pb2
from roundabout_sidecar.core.admitted import Admitted
from roundabout_sidecar.core.changes import Entry
from roundabout_sidecar.core.control import commands, inbox, spend, terms
from roundabout_sidecar.core.detectors import budget
from roundabout_sidecar.core.lifecycle import endings, presence
from roundabout_sidecar.core.records import record_event
from roundabout_sidecar.core.tree import NEVER, Run, Worker
from roundabout_sidecar.core.world import SIDECAR, World
from roundabout_sidecar.errors import CYCLE, INVALID, LIMIT, Refused
from roundabout_sidecar.records.selection import worker_selection

MAX_DEPTH = 64
_ATTEMPTS_KEPT = 32
_TASK_CHARS = 1000


def start(world: World, worker: Worker, admitted: Admitted, *, new_attempt: bool) -> Entry:
    state, started = worker.state, admitted.event.progress.started
    parent = None
    if started.parent_id:
        parent = world.worker((state.owner, state.run_id, started.parent_id))
        check_parent(worker, parent, "progress.started.parent_id")
    if new_attempt:
        _begin_attempt(world, worker, admitted)
    state.start_limits = terms.limits_from(started.limits)
    state.start_grants = terms.grants_from(started)
    state.subscription = started.subscription.SerializeToString()
    worker.selection = worker_selection(state.subscription)
    describe(worker, started)
    place(world, worker, parent)
    entry = record_event(world, worker, admitted, "worker_started", cause=state.spawn)
    _enforce(world, worker, entry)
    return entry


def start_unannounced(world: World, worker: Worker, first: Admitted) -> None:
    """Open an attempt whose first event is not its start."""
    _begin_attempt(world, worker, first)
    place(world, worker, None)
    stand_in = event_pb2.Event(attempt=first.attempt)
    stand_in.progress.started.SetInParent()
    entry = world.append(
        worker, "worker_started", cause=worker.state.spawn, time_us=first.sent_at, event=stand_in
    )
    _enforce(world, worker, entry)


def spawn(world: World, parent: Worker, admitted: Admitted) -> Entry:
    spawned = admitted.event.progress.spawned
    child = world.worker((parent.state.owner, parent.state.run_id, spawned.child_id))
    state = child.state
    check_parent(child, parent, "progress.spawned.child_id")
    if not state.known:
        _check_capacity(world)
    limits = terms.limits_from(spawned.limits)
    if state.spawn:
        # A parent's later attempt may spawn the same child; its allowance is carved only once.
        limits = limits.stricter(state.spawn_limits)
    elif limits.cost and (room := spend.room_for(world, parent, "cost")):
        if room.left <= 0:
            message = f"{room.whose} leaves nothing for {spawned.child_id}"
            guard = record_pb2.Guard(rule=room.rule, refused=True, message=message)
            world.append(parent, "guard", guard=guard)
            raise Refused(LIMIT, message, "progress.spawned.limits.cost_micro_usd", room.rule)
        limits = msgspec.structs.replace(limits, cost=min(limits.cost, room.left))

    entry = record_event(world, parent, admitted, "worker_spawned", cause=parent.state.last_turn)
    if not state.known:
        state.started, state.started_at = world.now.monotonic, entry.record.time_us
        endings.count_live(world, child, +1)
    state.spawn = entry.position
    state.spawn_limits, state.spawn_grants = limits, terms.grants_from(spawned)
    describe(child, spawned)
    place(world, child, parent)
    terms.push(world, child)
    _enforce(world, child, entry)
    return entry


def revive(world: World, worker: Worker) -> None:
    """Take back an ending that was inferred from silence, now that the worker has spoken."""
    ending = worker.state.ending
    if ending and ending.outcome in (record_pb2.OUTCOME_LOST, record_pb2.OUTCOME_ABANDONED):
        worker.state.ending = None
        worker.state.active = worker.lost_from = world.now.monotonic
        endings.count_live(world, worker, +1)
        reopen(world, worker.run)
        terms.derive(world, worker)
        world.append(worker, "worker_revived", cause=ending.position)
        commands.inherit_cancel(world, worker)


def reopen(world: World, run: Run) -> None:
    if run.state.closing:
        # Nobody has undertaken to close it this time, so its workers decide.
        run.state.declared, run.state.closing = "", 0
        world.changes.runs[run] = None
        world.append_to_run(run, "run_reopened", actor=SIDECAR, run=record_pb2.RunChange())


def _check_capacity(world: World) -> None:
    most = world.policy.sidecar.max_live_workers
    if world.live_workers >= most:
        raise Refused(LIMIT, f"there are {most:,} live workers already (sidecar.max_live_workers)")


def check_parent(child: Worker, parent: Worker, field: str) -> None:
    if child is parent or child in parent.ancestors:
        raise Refused(CYCLE, f"{child} would be its own ancestor", field)
    if child.state.parent_id not in ("", parent.state.id):
        raise Refused(INVALID, f"{child} is already a child of {child.state.parent_id}", field)
    if len(parent.ancestors) + 2 + child.state.height > MAX_DEPTH:
        raise Refused(LIMIT, f"a tree may be {MAX_DEPTH} workers deep", field)


def retire_attempt(world: World, worker: Worker) -> None:
    state = worker.state
    if state.attempt:
        state.past_attempts[state.attempt] = state.seq
        if len(state.past_attempts) >= _ATTEMPTS_KEPT:
            del state.past_attempts[next(iter(state.past_attempts))]
        if worker.stream_id:
            world.changes.terms.append((worker.stream_id, terms.superseded(worker, state.attempt)))
    presence.move(world, worker, 0)
    worker.lost_from, worker.grace_until = NEVER, 0


def _begin_attempt(world: World, worker: Worker, first: Admitted) -> None:
    state = worker.state
    if not state.live:
        _check_capacity(world)
        endings.count_live(world, worker, +1)
    endings.wind_down(world, worker)
    reopen(world, worker.run)
    state.remote = False
    if state.attempts:
        state.inferred_ending = 0
    retire_attempt(world, worker)
    state.past_attempts.pop(first.attempt, None)
    state.home, state.homed_at = "", world.now.wall
    state.attempts += 1
    state.attempt, state.seq, state.streamed, state.ending = first.attempt, 0, False, None
    state.started = state.active = world.now.monotonic
    state.started_at = first.sent_at or world.now.wall
    for kept in (state.cancel, *state.inbox.values()):
        if kept:
            kept.state, kept.issued, kept.overdue = inbox.ISSUED, world.now.monotonic, False


def describe(worker: Worker, given: event_pb2.Started | event_pb2.Spawned) -> None:
    state = worker.state
    state.task = given.task[:_TASK_CHARS] or state.task
    # Policy goes by name, so a child cannot shed the name that it was spawned under.
    keeps_name = state.spawn and isinstance(given, event_pb2.Started)
    state.name = (state.name or given.name) if keeps_name else (given.name or state.name)
    state.labels.update(given.labels)


def place(world: World, worker: Worker, parent: Worker | None) -> None:
    """Join the worker, with any descendants that came before it, to its parent's tree."""
    state = worker.state
    world.touch(worker)
    if parent and not state.parent_id:
        state.parent_id = parent.state.id
        worker.hang_from(parent)
        spend.add_to_subtrees(world, worker.ancestors, state.subtree)
        for distance, ancestor in enumerate(worker.ancestors, 1):
            ancestor.state.height = max(ancestor.state.height, state.height + distance)
        if state.live:
            endings.count_child(world, parent, +1)
    for each in worker.subtree():
        terms.derive(world, each)
        if each is not worker:
            terms.push(world, each)


def _enforce(world: World, worker: Worker, entry: Entry) -> None:
    if worker.state.live:
        commands.inherit_cancel(world, worker)
    budget.check(world, worker, entry.position)
