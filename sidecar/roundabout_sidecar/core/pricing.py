"""The cost of a model call whose worker did not give one."""

import fnmatch

from roundabout.v1 import event_pb2
from roundabout_sidecar.core.policy import Policy, Price

# Far above any real call, and low enough that a price times a count stays within 64 bits.
_MAX_COST = 10**15


def fill_cost(policy: Policy, usage: event_pb2.Usage) -> None:
    """Leaves the cost unset if policy has no price for the model."""
    if usage.HasField("cost_micro_usd") or not (rates := _price_of(policy, usage.model)):
        return
    read = rates.input if rates.cache_read is None else rates.cache_read
    write = rates.input if rates.cache_write is None else rates.cache_write
    cost = usage.input_tokens * rates.input + usage.output_tokens * rates.output
    cost += usage.cache_read_tokens * read + usage.cache_write_tokens * write
    usage.cost_micro_usd = min(round(cost), _MAX_COST)


def _price_of(policy: Policy, model: str) -> Price | None:
    # A name with brackets in it does not match itself as a glob.
    if model in policy.prices:
        return policy.prices[model]
    matches = [glob for glob in policy.prices if fnmatch.fnmatchcase(model, glob)]
    return policy.prices[max(matches, key=len)] if matches else None
