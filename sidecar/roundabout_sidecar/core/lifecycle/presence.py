"""Which stream each worker is on. A later stream has a higher id."""

from roundabout_sidecar.core.control import alerts, inbox
from roundabout_sidecar.core.policy import Policy, micros
from roundabout_sidecar.core.tree import NEVER, Worker
from roundabout_sidecar.core.world import World

MISSED_HEARTBEATS = 3


def silence_allowed(policy: Policy) -> int:
    return MISSED_HEARTBEATS * micros(policy.sidecar.heartbeat_seconds)


def move(world: World, worker: Worker, stream_id: int) -> None:
    if worker.stream_id != stream_id:
        worker.stream_id = stream_id
        world.changes.moved[worker] = None


def attach(world: World, worker: Worker, stream_id: int) -> None:
    """Put the worker on this stream, unless it is on a later one."""
    if stream_id <= worker.stream_id or worker.state.finished:
        return
    move(world, worker, stream_id)
    worker.lost_from = NEVER
    worker.state.streamed = True
    world.touch(worker)
    alerts.clear(world, worker, "lost")
    world.changes.commands.extend((stream_id, command) for command in inbox.to_send(worker))


def detach(world: World, worker: Worker, stream_id: int) -> None:
    if worker.stream_id == stream_id:
        move(world, worker, 0)
        worker.lost_from = world.now.monotonic
        world.unchecked[worker] = None


def await_return(world: World, worker: Worker) -> None:
    """After a restart, give a worker time to reconnect before any alert."""
    worker.grace_until = world.now.monotonic + silence_allowed(world.policy)
    if not (worker.stream_id or worker.state.remote):
        worker.lost_from = worker.grace_until
    world.unchecked[worker] = None


def excuse_pause(world: World, pause: int) -> None:
    """The sidecar itself stood still. Run no timed check until workers have had time to report."""
    grace = min(pause, silence_allowed(world.policy))
    world.grace_until = max(world.grace_until, world.now.monotonic + grace)
    for worker in world.workers.values():
        if worker.lost_from != NEVER:
            worker.lost_from += pause
        # The worker may itself have been waiting for the sidecar.
        worker.state.active = min(worker.state.active + pause, world.now.monotonic)
