"""Commands on their way to one worker: issued, delivered, applied."""

from roundabout.v1 import record_pb2
from roundabout_sidecar.core.changes import Entry
from roundabout_sidecar.core.state import Command
from roundabout_sidecar.core.tree import Worker
from roundabout_sidecar.core.views import command_view
from roundabout_sidecar.core.world import SIDECAR, World

ISSUED = record_pb2.COMMAND_STATE_ISSUED
DELIVERED = record_pb2.COMMAND_STATE_DELIVERED
APPLIED = record_pb2.COMMAND_STATE_APPLIED


def own_command(world: World, reason: str = "") -> record_pb2.Command:
    """The start of a command from the sidecar itself."""
    # With the time in it, the id is unique in a fleet too.
    command_id = f"sidecar-{world.position + 1}-{world.now.wall:x}"
    return record_pb2.Command(command_id=command_id, actor=SIDECAR, reason=reason)


def issue(
    world: World,
    worker: Worker,
    command: record_pb2.Command,
    *,
    cause: int = 0,
    record_type: str = "command",
    tool: str = "",
) -> Entry:
    """Record a command, keep it until it is applied, and push it if the worker is connected."""
    entry = world.append(
        worker, record_type, actor=command.actor, cause=cause, tool=tool, command=command
    )
    entry.record.command.worker.CopyFrom(worker.ref())
    keep(world, worker, entry)
    return entry


def keep(world: World, worker: Worker, entry: Entry) -> None:
    addressed = entry.record.command
    kind = addressed.WhichOneof("kind") or ""
    kept = Command(
        addressed.command_id,
        kind,
        entry.position,
        addressed.SerializeToString(),
        issued=world.now.monotonic,
        quiet=entry.type == "permit",
    )
    state = worker.state
    if kind == "cancel":
        state.cancel = kept
        # An older revoke, sent again after this cancel, would undo it.
        drop(worker, "revoke")
    elif state.live and addressed.answer.verdict != record_pb2.VERDICT_WITHDRAWN:
        state.inbox[kept.id] = kept
    else:
        return
    if worker.stream_id:
        world.changes.commands.append((worker.stream_id, addressed))


def drop(worker: Worker, *kinds: str) -> None:
    state = worker.state
    state.inbox = {key: kept for key, kept in state.inbox.items() if kept.kind not in kinds}


def pending(worker: Worker) -> list[record_pb2.Command]:
    state = worker.state
    if state.finished:
        return []
    return [kept.message() for kept in (state.cancel, *state.inbox.values()) if kept]


def acknowledge(world: World, worker: Worker, command_id: str, reached: int) -> None:
    state = worker.state
    if state.cancel and state.cancel.id == command_id:
        # Only the worker's ending applies a cancel.
        advance(world, worker, state.cancel, min(reached, DELIVERED))
    elif kept := state.inbox.get(command_id):
        advance(world, worker, kept, reached)
        if kept.state == APPLIED:
            del state.inbox[command_id]


def advance(world: World, worker: Worker, kept: Command, reached: int) -> None:
    for step, record_type in ((DELIVERED, "command_delivered"), (APPLIED, "command_applied")):
        if kept.state < step <= reached:
            kept.state = step
            world.touch(worker)
            if not kept.quiet:
                world.append(worker, record_type, cause=kept.position, status=command_view(kept))
