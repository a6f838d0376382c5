"""What is left of each limit."""

from typing import NamedTuple

from roundabout_sidecar.core import claims
from roundabout_sidecar.core.state import MEASURES, Limits, Measure
from roundabout_sidecar.core.tree import Owner, Worker
from roundabout_sidecar.core.world import World
from roundabout_sidecar.records.format import dollars, duration


def amount_text(measure: Measure, amount: int) -> str:
    return dollars(amount) if measure == "cost" else f"{amount:,} {measure}"


def over_for_day(world: World, owner: Owner) -> bool:
    limit = world.policy.daily_cost_for(owner.state.id)
    return limit is not None and owner.state.cost_on(world.now) > limit


def passed_by(world: World, worker: Worker, limits: Limits) -> str:
    """In words, the first of these limits that the worker is past, if there is one."""
    state = worker.state
    for measure in MEASURES:
        limit, used = getattr(limits, measure), getattr(state.subtree, measure)
        if limit is not None and used > limit:
            return (
                f"{worker} has used {amount_text(measure, used)}, "
                f"over the limit of {amount_text(measure, limit)}"
            )
    elapsed = world.now.monotonic - state.started
    if (
        limits.timeout is not None
        and state.live
        and not state.pending
        and elapsed >= limits.timeout
    ):
        return f"{worker} has run for {duration(elapsed)}, past {duration(limits.timeout)}"
    return ""


def passed(world: World, worker: Worker) -> str:
    """The same for its own limits, which for a root include its owner's day."""
    if not worker.ancestors and over_for_day(world, worker.run.owner):
        return f"{worker.state.owner} is over its daily limit in policy"
    return passed_by(world, worker, worker.state.limits)


def passed_over(world: World, worker: Worker) -> str:
    """The same for its own limits and its ancestors'."""
    return next(filter(None, (passed(world, node) for node in (worker, *worker.ancestors))), "")


class Headroom(NamedTuple):
    left: int
    rule: str
    # The limit in words.
    limit: str


def headroom(world: World, worker: Worker, measure: Measure) -> Headroom | None:
    """The tightest limit over a worker, less what is spent, reserved or set aside under it."""
    found = []
    # Above a child with an allowance, the money that it asks for is set aside already, so only
    # spend and reservations count there.
    held: str = "set_aside" if measure == "cost" else measure
    for node in (worker, *worker.ancestors):
        limit = getattr(node.state.limits, measure)
        if limit is not None:
            left = limit - getattr(node.state.subtree, measure) - getattr(node.claims, held)
            words = f"the limit of {amount_text(measure, limit)} on {node}"
            found.append(Headroom(left, f"budget.{measure}", words))
        if claims.allowance(node) is not None:
            held = measure
    owner = worker.run.owner
    daily = world.policy.daily_cost_for(owner.state.id) if measure == "cost" else None
    if daily is not None:
        left = daily - owner.state.cost_on(world.now) - getattr(owner.claims, held)
        words = f"the daily limit of {dollars(daily)} for {owner.state.id}"
        found.append(Headroom(left, "budget.daily_cost", words))
    return min(found, default=None)
