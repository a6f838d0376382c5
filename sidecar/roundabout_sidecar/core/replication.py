"""Records that other nodes of a fleet are making now, and what they mean for this one.

A worker's home is the node that its current attempt reports to. Only the home runs its detectors,
delivers its commands and settles its requests. Every other node keeps a foreign copy.
"""

import contextlib

import msgspec

from roundabout.v1 import record_pb2
from roundabout_sidecar.core import mirror
from roundabout_sidecar.core.changes import Entry
from roundabout_sidecar.core.control import commands, inbox, requests, terms
from roundabout_sidecar.core.detectors import alerts, budget
from roundabout_sidecar.core.lifecycle import presence, starts
from roundabout_sidecar.core.state import Alert, Reservation
from roundabout_sidecar.core.tree import NEVER, Worker
from roundabout_sidecar.core.world import WORKER, World
from roundabout_sidecar.errors import Refused
from roundabout_sidecar.records.cost import Totals


def follow(world: World, record: record_pb2.Record) -> None:
    if (record.origin_log, record.origin_position) in world.origins:
        return
    run = world.run(record.owner, record.run_id)
    place = record.owner, record.run_id
    worker = world.worker((*place, record.worker_id)) if record.worker_id else None
    relative = world.worker((*place, name)) if (name := mirror.relative_of(record)) else None
    try:
        mirror.check_kinship(record, worker, relative)
    except Refused:
        relative = None
    entry = mirror.append(world, run, worker, record)
    with contextlib.suppress(Refused):
        mirror.project_run(world, run, entry.record)
    if worker is None:
        return
    if _is_takeover(worker, record):
        state = worker.state
        starts.retire_attempt(world, worker)
        state.past_attempts.pop(record.event.attempt, None)
        state.alerts, state.requests, state.reservations, state.remote = {}, {}, {}, True
    ours = worker.state.known and not worker.state.remote
    if _about_ours(world, worker, entry) if ours else _about_theirs(world, worker, relative, entry):
        world.route(worker, entry, news=record.actor != WORKER and not _is_command(record))


def _is_command(record: record_pb2.Record) -> bool:
    return record.WhichOneof("body") in ("command", "status")


def _is_takeover(worker: Worker, record: record_pb2.Record) -> bool:
    """No one node sees attempts arrive in order, so between nodes their clocks decide."""
    state, attempt = worker.state, record.event.attempt
    if record.type != "worker_started" or not state.known or attempt in state.past_attempts:
        return False
    if state.attempts and attempt == state.attempt:
        return state.home != record.origin_log
    return not state.attempts or record.received_at_us > state.homed_at


def _about_ours(world: World, worker: Worker, entry: Entry) -> bool:
    """Act on what another node says of a worker at home here. Returns whether it is news."""
    record, state = entry.record, worker.state
    if record.type == "command":
        _obey(world, worker, entry)
    elif record.type == "command_applied":
        # By an earlier attempt, on another node.
        if applied := state.inbox.pop(record.status.command_id, None):
            _hold_back(world, worker, applied.id)
    elif record.ending.inferred and record.event.attempt == state.attempt and state.live:
        # It took our silence for death.
        world.append(worker, "worker_revived", cause=entry.position)
    elif record.actor == WORKER:
        _count(world, worker, record)
    return record.type == "command" or record.HasField("revision")


def _obey(world: World, worker: Worker, entry: Entry) -> None:
    command, state = entry.record.command, worker.state
    match command.WhichOneof("kind"):
        case "answer" if command.answer.request_id in state.requests:
            requests.settle(
                world, worker, record_pb2.Command.FromString(command.SerializeToString())
            )
        case "cancel" if not state.cancel:
            inbox.keep(world, worker, entry)
            commands.cancel(world, worker, command, entry.position)
        case "revoke" if state.cancel:
            _revoke(world, worker, entry)
            inbox.keep(world, worker, entry)
        case "steer":
            inbox.keep(world, worker, entry)


def _revoke(world: World, top: Worker, entry: Entry) -> None:
    """Its issuer may not have known of the workers here that the cancel reached."""
    if not (revoked := top.state.cancel):
        return
    for worker in top.subtree():
        if worker.state.cancel and worker.state.cancel.id == revoked.id:
            worker.state.cancel = None
            world.touch(worker)
            _hold_back(world, worker, revoked.id)
            if worker is not top and not worker.state.remote:
                inbox.issue(world, worker, entry.record.command, cause=entry.position)


def _hold_back(world: World, worker: Worker, command_id: str) -> None:
    """A node that is catching up does not push a command that is already a thing of the past."""
    past = command_id, worker.ref()
    world.changes.commands[:] = [
        (stream_id, command)
        for stream_id, command in world.changes.commands
        if (command.command_id, command.worker) != past
    ]


def _about_theirs(world: World, worker: Worker, relative: Worker | None, entry: Entry) -> bool:
    """Bring a foreign copy up to date. Returns whether the record is news."""
    record, state = entry.record, worker.state
    attempt = record.event.attempt
    is_start = record.type == "worker_started" and attempt not in state.past_attempts
    is_start = is_start and record.received_at_us >= state.homed_at
    if state.attempts and attempt not in ("", state.attempt) and not is_start:
        _count(world, worker, record)
        return False
    if record.HasField("ending"):
        # A node may die having sent a start by one lane and not by the other.
        is_current = attempt == state.attempt or (state.known and not state.attempts)
        if record.ending.inferred and (state.ending or not is_current):
            # Marked so that it is not counted as a second ending.
            record.ending.corrects = state.ending.position if state.ending else record.position
            return False
        record.ending.corrects = state.inferred_ending
        state.inferred_ending = record.position if record.ending.inferred else 0
        record.cause = record.cause or state.spawn
    if record.HasField("event") or record.type == "worker_revived":
        _follow_life(world, worker, relative, entry)
    elif record.HasField("alert"):
        _follow_alert(world, worker, record)
    elif _is_command(record):
        _follow_command(world, worker, entry)
    elif record.type == "request_forwarded" and (
        request := state.requests.get(record.request.request_id)
    ):
        requests.hand_up(world, worker, request, entry)
    return True


def _follow_life(world: World, worker: Worker, relative: Worker | None, entry: Entry) -> None:
    record, state = entry.record, worker.state
    if record.type == "worker_revived" and state.finished:
        return
    if record.type == "worker_started" or not state.known:
        state.home, state.homed_at = record.origin_log, record.received_at_us
    if record.type == "worker_revived":
        worker.lost_from = NEVER
    mirror.project_life(world, worker, relative, record)
    mirror.project_work(world, worker, record)
    if record.type == "worker_request":
        _follow_request(world, worker, entry)
    elif record.HasField("ending"):
        state.alerts, state.requests, state.inbox = {}, {}, {}
        requests.forward_from(world, worker)
    elif placed := (worker if record.type == "worker_started" else relative):
        terms.push(world, placed)
        commands.inherit_cancel(world, placed)
    budget.check(world, worker, entry.position)


def _follow_request(world: World, worker: Worker, entry: Entry) -> None:
    asked = entry.record.event.request
    request = requests.describe(world, worker, asked)
    if asked.HasField("permit"):
        request.reservation = Reservation()
    requests.hold_open(world, worker, asked.request_id, request, entry)


def _follow_alert(world: World, worker: Worker, record: record_pb2.Record) -> None:
    said, standing = record.alert, worker.state.alerts
    raised = record.position if record.type == "alert" else record.cause
    key = "lost" if said.kind == "lost" else f"{said.kind}:{raised}"
    if record.type == "alert":
        standing[key] = Alert(
            said.kind, said.rule, "", said.raised_at_us, record.position, said.tool
        )
    if alert := standing.get(key):
        alert.message = said.message
        if record.type == "alert_cleared":
            del standing[key]
        else:
            alert.actions.append(said.action)
        if "block" in alert.actions:
            alerts.announce_block(world, worker, alert)


def _follow_command(world: World, worker: Worker, entry: Entry) -> None:
    record, state = entry.record, worker.state
    command, status = record.command, record.status
    if record.type == "answer":
        if request := requests.take(worker, command.answer):
            requests.tell_holder(world, worker, request, entry)
    elif command.HasField("cancel") and not state.cancel:
        inbox.keep(world, worker, entry)
        commands.cancel(world, worker, command, entry.position)
    elif command.HasField("revoke"):
        _revoke(world, worker, entry)
    elif state.cancel and status.command_id == state.cancel.id:
        state.cancel.state, state.cancel.overdue = status.state, status.overdue
    elif kept := state.inbox.get(status.command_id):
        kept.state = status.state
        if kept.state == inbox.APPLIED:
            del state.inbox[kept.id]


def _count(world: World, worker: Worker, record: record_pb2.Record) -> None:
    """An attempt that has been superseded still spent what it spent."""
    mirror.add_spend(world, worker, record.origin_log, mirror.spend_of(record, announced=True))


def take_totals(world: World, worker: Worker, origin: str, totals: Totals) -> None:
    """What a worker has spent on another node so far, for a node that does not follow detail."""
    before = worker.state.spent_elsewhere.get(origin) or Totals()
    pairs = zip(*map(msgspec.structs.astuple, (totals, before)), strict=True)
    more = Totals(*(max(0, now - then) for now, then in pairs))
    if more != Totals():
        mirror.add_spend(world, worker, origin, more)
        budget.check(world, worker)


def node_silent(world: World, node: str) -> None:
    """Its lease has lapsed, so its workers are lost."""
    for worker in _homed_at(world, node):
        if worker.lost_from == NEVER:
            # The parent's node speaks first. The others will usually hear it, and keep quiet.
            is_judge = worker.parent and worker.parent.state.live and not worker.parent.state.remote
            delay = 0 if is_judge else presence.silence_allowed(world.policy)
            worker.lost_from = world.now.monotonic + delay
            world.unreviewed[worker] = None


def node_heard(world: World, node: str) -> None:
    for worker in _homed_at(world, node):
        if worker.lost_from != NEVER:
            worker.lost_from = NEVER
            if (alert := worker.state.alerts.get("lost")) and alert.rule == "node":
                alerts.clear(world, worker, "lost")


def _homed_at(world: World, node: str) -> list[Worker]:
    return [
        worker
        for worker in world.workers.values()
        if worker.state.remote and worker.state.home == node and worker.state.live
    ]
