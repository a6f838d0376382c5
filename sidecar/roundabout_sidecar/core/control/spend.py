"""Totals up the tree, and what is left of each limit."""

import fnmatch
from collections.abc import Iterable
from typing import NamedTuple

from roundabout.v1 import event_pb2
from roundabout_sidecar.core.policy import Policy, Price
from roundabout_sidecar.core.state import Measure
from roundabout_sidecar.core.tree import Owner, Worker
from roundabout_sidecar.core.world import World
from roundabout_sidecar.records.cost import Totals
from roundabout_sidecar.records.format import dollars

_DAY = 86_400_000_000
# Far above any real call, and low enough that a price times a count stays within 64 bits.
_MAX_PRICED_COST = 10**15


def amount_text(measure: Measure, amount: int) -> str:
    return dollars(amount) if measure == "cost" else f"{amount:,} {measure}"


def price(policy: Policy, usage: event_pb2.Usage) -> Totals:
    """Usage as totals. Fills in the usage's cost where policy knows the model's price."""
    totals = Totals(
        input_tokens=usage.input_tokens,
        cache_read_tokens=usage.cache_read_tokens,
        cache_write_tokens=usage.cache_write_tokens,
        output_tokens=usage.output_tokens,
    )
    if not usage.HasField("cost_micro_usd"):
        rates = _price_of(policy, usage.model)
        if rates is None:
            totals.unpriced_turns = int(totals.tokens > 0)
            return totals
        read = rates.input if rates.cache_read is None else rates.cache_read
        write = rates.input if rates.cache_write is None else rates.cache_write
        cost = totals.input_tokens * rates.input + totals.output_tokens * rates.output
        cost += totals.cache_read_tokens * read + totals.cache_write_tokens * write
        usage.cost_micro_usd = min(round(cost), _MAX_PRICED_COST)
    totals.cost = usage.cost_micro_usd
    return totals


def _price_of(policy: Policy, model: str) -> Price | None:
    # A name with brackets in it does not match itself as a glob.
    if model in policy.prices:
        return policy.prices[model]
    matches = [glob for glob in policy.prices if fnmatch.fnmatchcase(model, glob)]
    return policy.prices[max(matches, key=len)] if matches else None


def price_omitted(policy: Policy, dropped: event_pb2.Omitted) -> Totals:
    amount = Totals(calls=dropped.calls, failed_calls=dropped.failed_calls, turns=dropped.turns)
    for usage in dropped.usage:
        share = price(policy, usage)
        share.unpriced_turns *= max(1, usage.turns)
        amount.add(share)
    return amount


def charge(world: World, worker: Worker, amount: Totals) -> None:
    worker.state.totals.add(amount)
    add_to_subtrees(world, (worker, *worker.ancestors), amount)
    if amount.cost:
        owner = worker.run.owner
        owner.state.cost = spent_today(world, owner) + amount.cost
        owner.state.day = world.now.wall // _DAY
        world.changes.owners[owner] = None


def count_call(world: World, worker: Worker) -> None:
    """What `charge` does for one call, without adding eight zeros at every level."""
    worker.state.totals.calls += 1
    worker.state.subtree.calls += 1
    for ancestor in worker.ancestors:
        ancestor.state.subtree.calls += 1
        world.changes.workers[ancestor] = None


def add_to_subtrees(world: World, workers: Iterable[Worker], amount: Totals) -> None:
    for worker in workers:
        worker.state.subtree.add(amount)
        world.changes.workers[worker] = None


def spent_today(world: World, owner: Owner) -> int:
    return owner.state.cost if owner.state.day == world.now.wall // _DAY else 0


def over_for_day(world: World, owner: Owner) -> bool:
    limit = world.policy.daily_cost_for(owner.state.id)
    return limit is not None and spent_today(world, owner) > limit


class Headroom(NamedTuple):
    left: int
    rule: str
    whose: str


def room_for(world: World, worker: Worker, measure: Measure) -> Headroom | None:
    """The tightest limit over a worker, less what is spent, reserved or set aside under it."""
    rooms = []
    for node in (worker, *worker.ancestors):
        limit = getattr(node.state.limits, measure)
        if limit is not None:
            left = limit - getattr(node.state.subtree, measure) - _held_under(node, measure)
            whose = f"the limit of {amount_text(measure, limit)} on {node}"
            rooms.append(Headroom(left, f"budget.{measure}", whose))
        if measure == "cost" and _allowance(node) is not None:
            # Those above have set this money aside already.
            return min(rooms)
    owner = worker.run.owner
    daily = world.policy.daily_cost_for(owner.state.id) if measure == "cost" else None
    if daily is not None:
        workers = (each for run in owner.runs.values() for each in run.workers.values())
        held = sum(_claim(root, measure) for root in workers if not root.ancestors)
        whose = f"the daily limit of {dollars(daily)} for {owner.state.id}"
        rooms.append(Headroom(daily - spent_today(world, owner) - held, "budget.daily_cost", whose))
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
