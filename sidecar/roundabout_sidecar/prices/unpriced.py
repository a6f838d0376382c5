"""Finding the usage in an event that needs the price table, and charging it."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

from roundabout.v1.event_pb2 import Usage
from roundabout_sidecar.core import pricing
from roundabout_sidecar.core.admitted import Admitted
from roundabout_sidecar.core.policy import Policy, Price
from roundabout_sidecar.core.world import World
from roundabout_sidecar.prices.cards import DAY, Query, RateCard


class Unpriced(NamedTuple):
    """Usage that neither its worker nor policy has priced."""

    usage: Usage
    query: Query
    time_of_day: int
    turns: int

    def charge(self, card: RateCard | None) -> None:
        if card is None:
            return
        usage, turns = self.usage, self.turns
        context = usage.input_tokens + usage.cache_read_tokens + usage.cache_write_tokens
        rates = [rate for rate in card.rates if rate.since <= self.time_of_day]
        rate = [rate for rate in rates if rate.above_tokens * turns < context][-1]
        pricing.charge(usage, Price(*rate.price), rate.micro_usd_per_call * turns)
        # A sum is priced by its average call, though some may have been in another context tier.
        if card.estimated or (turns > 1 and any(0 < r.above_tokens < context for r in rates)):
            usage.estimated = True


def unpriced_in(
    item: Admitted, policy: Policy, now: int, started_model: Callable[[Admitted], str]
) -> Iterator[Unpriced]:
    """`started_model` names the model of an ending that does not."""
    if item.detail == "model_ended":
        usages = [item.body.usage]
    else:
        usages = item.body.usage if item.detail == "omitted" else []
    for usage in usages:
        if pricing.needs_price(usage):
            model = usage.model or ("" if item.detail == "omitted" else started_model(item))
            if model and not pricing.policy_price(policy, usage.provider, model):
                day, time_of_day = divmod(item.sent_at or now, DAY)
                query = Query(usage.provider, model, usage.service_tier, day)
                yield Unpriced(usage, query, time_of_day, max(1, usage.turns))


def open_model(world: World, ending: Admitted) -> str:
    """The model of the open call that an event ends."""
    worker = world.workers.get(ending.sender)
    call = worker.state.calls.get(ending.body.call_id) if worker else None
    return call.model if call else ""
