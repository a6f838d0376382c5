"""A worker's standing cancel, pauses and set limits, and the commands that it has yet to apply."""

from roundabout.v1 import record_pb2
from roundabout_sidecar.core import limits
from roundabout_sidecar.core.changes import Entry
from roundabout_sidecar.core.projector import calls, requests
from roundabout_sidecar.core.state import MAX_OPEN_REQUESTS, Command
from roundabout_sidecar.core.tree import Worker
from roundabout_sidecar.core.world import World


def stored_command(world: World, entry: Entry) -> Command:
    command: record_pb2.Command = entry.message
    return Command(
        command.command_id,
        "force" if command.cancel.force else command.WhichOneof("kind") or "",
        entry.position,
        command.SerializeToString(),
        issued=world.now.monotonic,
        imported=bool(entry.origin and not entry.home),
    )


def issued(world: World, worker: Worker, entry: Entry) -> None:
    state, command = worker.state, stored_command(world, entry)
    match command.kind:
        case "cancel":
            command.timeout = bool(state.cancel and state.cancel.timeout)
            state.cancel = command
            # An older revoke, sent again after this cancel, would undo it.
            _drop_from_inbox(worker, "revoke")
        case "force" if state.has_process or not state.finished:
            _drop_from_inbox(worker, "force")
            state.inbox[command.id] = command
        case "revoke":
            _clear_cancel(world, worker)
            _add_to_inbox(worker, command)
        case "steer":
            _add_to_inbox(worker, command)
        case "interrupt" if entry.home == state.home:
            # Only the worker's home knows its calls. Another node's record is on its way there.
            _replace_interrupt(worker, command)
        case "pause":
            state.pauses[pause_key(entry.message)] = command
            _derive_subtree(world, worker)
        case "resume":
            only = entry.message.resume.alert_kind
            state.pauses = {
                key: kept for key, kept in state.pauses.items() if only not in ("", key)
            }
            _derive_subtree(world, worker)
        case "limit":
            _set_limits(world, worker, entry.message)
        case "answer" if not entry.origin:
            # On its way to the worker's home, which settles it. Here it is not offered again.
            requests.settled(worker, entry.message.answer)


def pause_key(command: record_pb2.Command) -> str:
    """An alert, each ancestor and the operators can each have one pause on a worker."""
    return command.pause.alert_kind or f"by:{command.issuer_id}"


def _replace_interrupt(worker: Worker, command: Command) -> None:
    """One is kept for each call."""
    state, wanted = worker.state, command.message().interrupt
    state.inbox = {
        key: kept
        for key, kept in state.inbox.items()
        if kept.kind != "interrupt" or kept.message().interrupt != wanted
    }
    _add_to_inbox(worker, command)


def _set_limits(world: World, worker: Worker, command: record_pb2.Command) -> None:
    state, given = worker.state, limits.limits_from(command.limit.limits)
    if command.issuer_id:
        state.ancestor_limits = state.ancestor_limits.replaced_by(given)
    else:
        state.operator_limits = state.operator_limits.replaced_by(given)
    # Deriving leaves alone the limits of a worker that has ended.
    state.limits = state.limits.replaced_by(given)
    limits.derive(world, worker)


def _derive_subtree(world: World, top: Worker) -> None:
    for worker in top.subtree():
        limits.derive(world, worker)


def _drop_from_inbox(worker: Worker, kind: str) -> None:
    state = worker.state
    state.inbox = {key: kept for key, kept in state.inbox.items() if kept.kind != kind}


def _clear_cancel(world: World, top: Worker) -> None:
    if revoked := top.state.cancel:
        for worker in top.subtree():
            if worker.state.cancel and worker.state.cancel.id == revoked.id:
                worker.state.cancel = None
                _drop_from_inbox(worker, "force")
                world.touch(worker)


def answered(world: World, worker: Worker, entry: Entry) -> None:
    state, answer = worker.state, entry.message.answer
    requests.settled(worker, answer)
    calls.restart_stuck_clocks(world, state, every_call=True)
    if answer.verdict != record_pb2.VERDICT_WITHDRAWN:
        _add_to_inbox(worker, stored_command(world, entry))
        # A worker that never acknowledges has had the older ones with its later receipts.
        answers = [
            key for key, kept in state.inbox.items() if kept.kind == "answer" and not kept.quiet
        ]
        for key in answers[:-MAX_OPEN_REQUESTS]:
            del state.inbox[key]


def _add_to_inbox(worker: Worker, command: Command) -> None:
    state = worker.state
    if state.live or (state.ending and state.ending.revivable):
        state.inbox[command.id] = command


def advanced(world: World, worker: Worker, entry: Entry) -> None:
    state = worker.state
    status: record_pb2.CommandStatus = entry.message
    if kept := state.command(status.command_id):
        kept.state, kept.overdue, kept.unable = status.state, status.overdue, status.unable
        if kept is not state.cancel and kept.state == record_pb2.COMMAND_STATE_APPLIED:
            del state.inbox[kept.id]
