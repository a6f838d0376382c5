"""Which stream carries which worker. Streams are known here only by their rising numbers."""

from roundabout_sidecar.core import alerts, inbox
from roundabout_sidecar.core.policy import Policy, micros
from roundabout_sidecar.core.tree import NEVER, Worker
from roundabout_sidecar.core.world import World

MISSED_HEARTBEATS = 3


def silence_allowed(policy: Policy) -> int:
    return MISSED_HEARTBEATS * micros(policy.sidecar.heartbeat_seconds)


def move(world: World, worker: Worker, link: int) -> None:
    if worker.link != link:
        worker.link = link
        world.changes.relinked[worker] = None


def attach(world: World, worker: Worker, link: int) -> None:
    """The worker was heard on this stream. Late events of an older stream do not win it back."""
    if link <= worker.link or worker.state.finished:
        return
    move(world, worker, link)
    worker.lost_from = NEVER
    worker.state.streamed = True
    world.touch(worker)
    alerts.clear(world, worker, "lost")
    world.changes.commands.extend((link, command) for command in inbox.pending(worker))


def detach(world: World, worker: Worker, link: int) -> None:
    if worker.link == link:
        move(world, worker, 0)
        worker.lost_from = world.now.steady
        world.unreviewed[worker] = None


def await_return(world: World, worker: Worker) -> None:
    """After the sidecar's own outage, give a worker time to come back before judging it."""
    worker.calm_until = world.now.steady + silence_allowed(world.policy)
    if not (worker.link or worker.state.foreign):
        worker.lost_from = worker.calm_until
    world.unreviewed[worker] = None
