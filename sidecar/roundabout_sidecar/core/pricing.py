"""The cost of a model call at a given price, and the prices that policy sets."""

import fnmatch
import functools

from roundabout.v1 import event_pb2
from roundabout_sidecar.core.model_names import without_prefixes, without_suffixes
from roundabout_sidecar.core.policy import Policy, Price
from roundabout_sidecar.records.cost import has_tokens

# Far above any real call, and low enough that a price times a count stays within 64 bits.
_MAX_COST = 10**15


def needs_price(usage: event_pb2.Usage) -> bool:
    """A call with no tokens gets no cost: it is unmeasured, not free."""
    return not usage.HasField("cost_micro_usd") and has_tokens(usage)


def fill_cost(policy: Policy, usage: event_pb2.Usage) -> None:
    """Leaves the cost unset if policy has no price for the model."""
    if needs_price(usage) and (price := policy_price(policy, usage.provider, usage.model)):
        charge(usage, price)


def charge(usage: event_pb2.Usage, price: Price, extra_micro_usd: float = 0) -> None:
    read = price.input if price.cache_read is None else price.cache_read
    write = price.input if price.cache_write is None else price.cache_write
    write_1h = 2 * price.input if price.cache_write_1h is None else price.cache_write_1h
    cost = usage.input_tokens * price.input + usage.output_tokens * price.output
    cost += usage.cache_read_tokens * read + usage.cache_write_1h_tokens * write_1h
    cost += (usage.cache_write_tokens - usage.cache_write_1h_tokens) * write
    usage.cost_micro_usd = min(round(cost + extra_micro_usd), _MAX_COST)


def policy_price(policy: Policy, provider: str, model: str) -> Price | None:
    if not policy.prices:
        return None
    if model in policy.prices and not provider:
        return policy.prices[model]
    key = _matching_key(tuple(policy.prices), provider, model)
    return None if key is None else policy.prices[key]


@functools.lru_cache(maxsize=256)
def _matching_key(keys: tuple[str, ...], provider: str, model: str) -> str | None:
    """An exact key for any form of the name, or else the longest glob."""
    names = [form for name in without_prefixes(model.lower()) for form in without_suffixes(name)]
    if provider:
        names = [f"{provider.lower()}/{name}" for name in names] + names
    lowered = {key.lower(): key for key in keys}
    for name in names:
        if name in lowered:
            return model if model in keys and name == model.lower() else lowered[name]
    globs = (key for key in keys if any(fnmatch.fnmatchcase(n, key.lower()) for n in names))
    return max(globs, key=len, default=None)
