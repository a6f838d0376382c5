"""What is left of each limit."""

from typing import NamedTuple

from roundabout_sidecar.core.state import Measure
from roundabout_sidecar.core.tree import Owner, Worker
from roundabout_sidecar.core.world import World
from roundabout_sidecar.records.format import dollars


def amount_text(measure: Measure, amount: int) -> str:
    return dollars(amount) if measure == "cost" else f"{amount:,} {measure}"


def over_for_day(world: World, owner: Owner) -> bool:
    limit = world.policy.daily_cost_for(owner.state.id)
    return limit is not None and owner.state.cost_on(world.now) > limit


class Headroom(NamedTuple):
    left: int
    rule: str
    # The limit in words.
    limit: str


def headroom(world: World, worker: Worker, measure: Measure) -> Headroom | None:
    """The tightest limit over a worker, less what is spent, reserved or set aside under it."""
    rooms = []
    for node in (worker, *worker.ancestors):
        limit = getattr(node.state.limits, measure)
        if limit is not None:
            left = limit - getattr(node.state.subtree, measure) - _held_under(node, measure)
            words = f"the limit of {amount_text(measure, limit)} on {node}"
            rooms.append(Headroom(left, f"budget.{measure}", words))
        if measure == "cost" and _allowance(node) is not None:
            # Its ancestors have set the whole allowance aside already.
            return min(rooms)
    owner = worker.run.owner
    daily = world.policy.daily_cost_for(owner.state.id) if measure == "cost" else None
    if daily is not None:
        workers = (each for run in owner.runs.values() for each in run.workers.values())
        held = sum(_claim(root, measure) for root in workers if not root.ancestors)
        words = f"the daily limit of {dollars(daily)} for {owner.state.id}"
        rooms.append(
            Headroom(daily - owner.state.cost_on(world.now) - held, "budget.daily_cost", words)
        )
    return min(rooms, default=None)


def _allowance(worker: Worker) -> int | None:
    state = worker.state
    return state.limits.cost if state.spawn_limits.cost is not None and state.live else None


def _held_under(worker: Worker, measure: Measure) -> int:
    own: int = sum(
        getattr(reservation, measure) for reservation in worker.state.reservations.values()
    )
    return own + sum(_claim(child, measure) for child in worker.children.values())


def _claim(worker: Worker, measure: Measure) -> int:
    """What a worker's subtree may still spend without asking again."""
    held = _held_under(worker, measure)
    allowance = _allowance(worker) if measure == "cost" else None
    return held if allowance is None else max(held, allowance - worker.state.subtree.cost)
