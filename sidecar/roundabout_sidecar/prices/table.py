"""Looking models up in genai-prices. Importing this takes 20 MB, so the daemon does not."""

import dataclasses
import json
import re
import zlib
from collections.abc import Iterator
from datetime import UTC, datetime, time, timedelta
from decimal import Decimal
from typing import NamedTuple

import pydantic
from genai_prices import data_snapshot, types
from genai_prices.units import UnitRegistry, _get_registry

from roundabout_sidecar.core.model_names import without_prefixes, without_suffixes
from roundabout_sidecar.prices import families
from roundabout_sidecar.prices.cards import Query, Rate, RateCard, TableError, TableFile

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_LAST_DAY = 100_000
_MAX_PRICE = 10**9
# In the order of Price's fields.
_KEYS = ("input_mtok", "output_mtok", "cache_read_mtok", "cache_write_mtok", "cache_write_1h_mtok")
_STANDARD_TIERS = ("", "standard", "default", "auto", "on_demand", "standard_only")
# These pass a call on, so the model's name says who served it.
_ROUTERS = ("", "litellm", "litellm_proxy")
_LOCAL_SERVER = re.compile(r"ollama|lm[_-]?studio|vllm|llama[._-]?cpp|llamafile|^local")
# Ollama's tags, and files of weights.
_LOCAL_NAME = re.compile(r":(latest|[\d.x]+b)\b|gguf")
_BEDROCK_NAME = re.compile(r"arn:aws|([a-z-]+\.)?[a-z]+\.[a-z]")
_ALIASES = {
    "fireworks_ai": "fireworks",
    "x_ai": "x-ai",
    "z-ai": "zai",
    "gcp.gen_ai": "google",
}


class _Match(NamedTuple):
    provider: types.Provider
    model: types.ModelInfo
    estimated: bool


class PriceTable:
    def __init__(self, file: TableFile | None = None) -> None:
        """Raises TableError, saying what is wrong with the file."""
        given = _parse(zlib.decompress(file.compressed)) if file else []
        built_in = [] if file and file.replace else data_snapshot.get_snapshot().providers
        merged = {provider.id: provider for provider in built_in}
        for provider in given:
            if older := merged.get(provider.id):
                set_here = {key: value for key, value in vars(provider).items() if value}
                set_here["models"] = provider.models + older.models
                provider = dataclasses.replace(older, **set_here)
            merged[provider.id] = provider
        self._providers = list(merged.values())

    def card(self, query: Query) -> RateCard | None:
        """None for a name like nothing known, or a model that is not priced by the token."""
        day = _EPOCH + timedelta(days=min(max(0, query.day), _LAST_DAY))
        found = self._find(query.provider.lower(), query.model.lower().strip(), day)
        if not found:
            return None
        provider, model, estimated = found
        tier, context = query.service_tier.lower(), None
        if tier not in _STANDARD_TIERS:
            context = {"service_tier": tier, "processing": tier, "speed": tier}
            variants = model.price_variants or ()
            listed = any(
                tier in each.when.values() and (not each.constraint or each.constraint.active(day))
                for each in variants
            )
            # A host that resells a maker's model may not have the maker's tiers.
            estimated |= not listed or not any(model is each for each in provider.models)
        rates: list[Rate] = []
        for since in _changes_in_a_day(model):
            prices = model.get_prices(day + timedelta(microseconds=since), context)
            if vars(prices) and prices.input_mtok is None and prices.output_mtok is None:
                return None
            rates += _rates(prices, since)
        return RateCard(tuple(rates), estimated)

    def _find(self, provider_id: str, name: str, day: datetime) -> _Match | None:
        names = without_prefixes(name)
        # Each host that the call went through, with the name that it knows the model by.
        route = [(provider_id, each) for each in names]
        for index, outer in enumerate(names[:-1]):
            host = outer.removesuffix(names[index + 1])[:-1]
            if not outer.startswith(f"{host}."):
                route += [(host, each) for each in names[index + 1 :]]
        route += [("aws", each) for each in names if _BEDROCK_NAME.match(each)]
        if "@" in names[-1]:
            route.append(("google", names[-1]))
        if any(_LOCAL_SERVER.search(host) for host, _ in route):
            return None
        hosts = [(found, each) for host, each in route if (found := self._provider(host))]
        for provider, each in hosts:
            if match := self._listed(provider, each):
                return match

        bare = names[-1]
        maker = self._maker(bare)
        if _LOCAL_NAME.search(bare):
            return None
        if maker and (match := self._listed(maker, bare)):
            # The maker's price is only a guess at another host's.
            elsewhere = hosts[0][0] is not maker if hosts else provider_id not in _ROUTERS
            return match._replace(estimated=match.estimated or elsewhere)
        # OpenRouter's names are a maker and a model.
        router = self._provider("openrouter")
        if router and "/" in name and (match := self._listed(router, name)):
            return match._replace(estimated=True)
        return _estimate(maker, without_suffixes(bare)[-1], day) if maker else None

    def _provider(self, host: str) -> types.Provider | None:
        if host in _ROUTERS:
            return None
        # Such as "azure.ai.openai", which the table would take for OpenAI.
        host = "azure" if host.startswith(("azure", "az.")) else _ALIASES.get(host, host)
        return data_snapshot.find_provider_by_id(self._providers, host)

    def _maker(self, name: str) -> types.Provider | None:
        makers = (p for p in self._providers if p.model_match and p.model_match.is_match(name))
        # OpenAI's patterns leave out its fine-tuned, embedding and future o-series models.
        return next(makers, None) or self._provider("openai")

    def _listed(self, provider: types.Provider, name: str) -> _Match | None:
        for form in without_suffixes(name):
            model = provider.find_model(form, all_providers=self._providers)
            # Some entries match by prefix, and so would claim their successors.
            if model and not _only_a_prefix(model, form):
                return _Match(provider, model, estimated=False)
        return None


def _only_a_prefix(model: types.ModelInfo, name: str) -> bool:
    bare, known = (without_suffixes(without_prefixes(each)[-1])[-1] for each in (name, model.id))
    return families.is_newer(bare, known) and model.is_match(f"{name}9")


def _estimate(maker: types.Provider, name: str, day: datetime) -> _Match | None:
    models = {model.id: model for model in reversed(maker.models)}
    closest = [models[each] for each in families.closest(name, list(models))]
    dearest = max(closest, key=lambda m: _at(m.get_prices(day).output_mtok, 0) or 0, default=None)
    return _Match(maker, dearest, estimated=True) if dearest else None


def _changes_in_a_day(model: types.ModelInfo) -> list[int]:
    """Midnight, and the times at which off-peak prices begin and end."""
    dated = model.prices if isinstance(model.prices, list) else []
    constraints = [each.constraint for each in dated]
    constraints += [each.constraint for each in model.price_variants or ()]
    times = {0}
    for each in constraints:
        if isinstance(each, types.TimeOfDateConstraint):
            times |= {_since_midnight(each.start_time), _since_midnight(each.end_time)}
    return sorted(times)


def _since_midnight(moment: time) -> int:
    instant = datetime.combine(_EPOCH, moment, moment.tzinfo or UTC)
    return (instant - _EPOCH).seconds * 1_000_000


def _rates(prices: types.ModelPrice, since: int) -> Iterator[Rate]:
    listed = [getattr(prices, key) for key in _KEYS]
    if prices.cache_write_5m_mtok is not None:
        listed[_KEYS.index("cache_write_mtok")] = prices.cache_write_5m_mtok
    tiered = (each for each in listed if isinstance(each, types.TieredPrices))
    for above in [-1, *sorted({tier.start for each in tiered for tier in each.tiers})]:
        input_, output, read, write, write_1h = (_at(each, above + 1) for each in listed)
        price = input_ or 0, output or 0, read, write, write_1h
        yield Rate(since, above, price, 1000 * (_at(prices.requests_kcount, above + 1) or 0))


def _at(price: Decimal | types.TieredPrices | None, tokens: int) -> float | None:
    if isinstance(price, types.TieredPrices):
        reached = [tier.price for tier in price.tiers if tier.start < tokens]
        return float(reached[-1] if reached else price.base)
    return None if price is None else float(price)


def _parse(content: bytes) -> list[types.Provider]:
    try:
        document, units = json.loads(content), None
    except (ValueError, RecursionError) as error:
        raise TableError(f"is not valid JSON: {error}") from None
    try:
        if isinstance(document, dict) and "providers" in document:
            units = UnitRegistry(document["units"]) if "units" in document else None
            document = document["providers"]
        if not isinstance(document, list):
            raise ValueError("expected a list of providers, or an object with one in `providers`")
        # The library's public way to load a table is to download it.
        providers = types._providers_from_raw(document, units)
    except pydantic.ValidationError as error:
        first = error.errors()[0]
        where = ".".join(map(str, first["loc"]))
        raise TableError(f"is not a genai-prices table: {where}: {first['msg']}") from None
    except (ValueError, TypeError, KeyError, AttributeError, RecursionError) as error:
        raise TableError(f"is not a genai-prices table: {error}") from None
    if not any(provider.models for provider in providers):
        raise TableError("lists no models")
    price_keys = {unit.price_key for unit in (units or _get_registry()).units.values()}
    for provider in providers:
        _check_patterns(provider.id, provider.model_match, provider.provider_match)
        for model in provider.models:
            _check_model(f"{provider.id}/{model.id}", model, price_keys)
    return providers


def _check_model(name: str, model: types.ModelInfo, price_keys: set[str]) -> None:
    _check_patterns(name, model.match)
    dated = [p.prices for p in model.prices] if isinstance(model.prices, list) else [model.prices]
    if not dated:
        raise TableError(f"has no prices for {name}")
    for prices in dated + [each.prices for each in model.price_variants or ()]:
        for key, price in vars(prices).items():
            if key not in price_keys:
                raise TableError(f"has an unknown price: {key} of {name}")
            tiered = isinstance(price, types.TieredPrices)
            amounts = [price.base, *(tier.price for tier in price.tiers)] if tiered else [price]
            if not all(each is None or 0 <= each <= _MAX_PRICE for each in amounts):
                raise TableError(f"has a price out of range: {key} of {name}")
            if tiered and any(tier.start < 0 for tier in price.tiers):
                raise TableError(f"has a tier that starts below 0: {key} of {name}")


def _check_patterns(name: str, *clauses: object) -> None:
    for clause in clauses:
        _check_patterns(name, *getattr(clause, "or_", ()), *getattr(clause, "and_", ()))
        try:
            re.compile(getattr(clause, "regex", ""))
        except re.error as error:
            raise TableError(f"has a bad regex for {name}: {error}") from None
