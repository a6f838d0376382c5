"""Prices of real names, from the built-in table and from policy."""

import json
import zlib
from datetime import UTC, datetime

import genai_prices
import pytest

from roundabout.v1.event_pb2 import Usage
from roundabout_sidecar.core import pricing
from roundabout_sidecar.core.policy import parse_policy
from roundabout_sidecar.prices.cards import DAY, Query, TableError, TableFile
from roundabout_sidecar.prices.table import PriceTable
from roundabout_sidecar.prices.unpriced import Unpriced

NOON = datetime(2026, 12, 1, 12, tzinfo=UTC)
BUILT_IN = PriceTable()
SONNET = "claude-sonnet-4-5"


def priced(model, table=BUILT_IN, at=NOON, **fields):
    """Dollars, or None, and whether they are an estimate."""
    usage = Usage(model=model, **(fields or {"input_tokens": 100_000}))
    day, time_of_day = divmod(round(at.timestamp() * 1e6), DAY)
    query = Query(usage.provider, model, usage.service_tier, day)
    Unpriced(usage, query, time_of_day, max(1, usage.turns)).charge(table.card(query))
    known = usage.HasField("cost_micro_usd")
    return usage.cost_micro_usd / 1e6 if known else None, usage.estimated


def table_of(document, replace=False):
    content = document if isinstance(document, bytes) else json.dumps(document).encode()
    return PriceTable(TableFile(zlib.compress(content), replace))


def provider(model="gpt-4o", **fields):
    entry = {"id": model, "match": {"equals": model}, "prices": {"input_mtok": 7}} | fields
    return [{"id": "openai", "name": "OpenAI", "api_pattern": "x", "models": [entry]}]


@pytest.mark.parametrize(
    "dollars, names",
    [
        (0.25, "gpt-4o GPT-4o gpt-4o-2024-08-06 gpt-4o-20240806 azure/gpt-4o openai:gpt-4o"),
        (0.125, "gpt-5 openai/gpt-5 litellm/openai/gpt-5 openrouter/openai/gpt-5"),
        (0.075, "models/gemini-2.5-pro gemini/gemini-2.5-pro google-gla:gemini-2.5-pro"),
        (0.3, f"{SONNET} {SONNET}-20250929 {SONNET}[1m] anthropic/claude-sonnet-4.5"),
        (0.3, f"{SONNET}@20250929 vertex_ai/{SONNET} global.anthropic.{SONNET}-20250929-v1:0"),
        (0.33, f"us.anthropic.{SONNET}-20250929-v1:0 bedrock/eu.anthropic.{SONNET}-20250929-v1:0"),
        (0.002, "text-embedding-3-small"),
    ],
)
def test_each_form_of_a_name_has_the_models_price(dollars, names):
    assert {name: priced(name) for name in names.split()} == dict.fromkeys(
        names.split(), (dollars, False)
    )


@pytest.mark.parametrize(
    "name, like",
    [
        ("claude-opus-9-6", "claude-opus-5-5"),
        ("us.anthropic.claude-opus-9-20290101-v1:0", "claude-opus-5-5"),
        # The table's entry for Sonnet 4 matches by prefix.
        ("claude-sonnet-4-9", "claude-sonnet-5-5"),
        ("gpt-19", "gpt-6.3-astra"),
        ("openai/gpt-19-mini", "gpt-5.4-mini"),
        ("gpt-4o-nightly", "gpt-4o"),
        ("gemini-19-flash", "gemini-3.8-flash"),
    ],
)
def test_a_newer_name_is_estimated_at_its_familys_latest_price(name, like):
    assert priced(name) == (priced(like)[0], True)


@pytest.mark.parametrize(
    "name",
    [
        "m",
        "my-model",
        "llama3",
        "mistral",
        "qwen2.5-coder",
        "gpt-2",
        "gpt-j-6b",
        "gpt-oss:20b",
        "deepseek-r1:7b",
        "ollama/gpt-oss-20b",
        "hosted_vllm/deepseek-chat",
        "whisper-1",
        "/",
        ".",
        "@",
        "9",
    ],
)
def test_a_name_like_nothing_known_or_a_local_one_stays_unknown(name):
    assert priced(name) == (None, False)


def test_the_provider_decides_the_price():
    tokens = {"input_tokens": 100_000}
    assert priced("llama-3.3-70b-versatile", provider="groq", **tokens) == (0.059, False)
    assert priced("gpt-4o", provider="a-reseller", **tokens) == (0.25, True)
    assert priced("gpt-oss-20b", provider="ollama", **tokens) == (None, False)


def test_cache_writes_are_priced_by_how_long_they_are_kept():
    assert priced(SONNET, cache_write_tokens=100_000) == (0.375, False)
    assert priced(SONNET, cache_write_tokens=100_000, cache_write_1h_tokens=100_000)[0] == 0.60
    assert priced(SONNET, cache_write_tokens=100_000, cache_write_1h_tokens=40_000)[0] == 0.465


def test_a_long_context_counts_cached_tokens_and_a_sum_goes_by_its_average_call():
    assert priced(SONNET, input_tokens=200_000) == (0.6, False)
    assert priced(SONNET, input_tokens=100_000, cache_read_tokens=200_000) == (0.72, False)
    assert priced(SONNET, input_tokens=1_000_000, turns=20) == (3, True)
    assert priced(SONNET, input_tokens=1_000_000, turns=2) == (6, True)
    assert priced("gpt-4o", input_tokens=1_000_000, turns=20) == (2.5, False)


@pytest.mark.parametrize(
    "tier, expected",
    {
        "default": (0.25, False),
        "flex": (0.125, False),
        "BATCH": (0.125, False),
        "priority": (0.5, False),
        "platinum": (0.25, True),
    }.items(),
)
def test_service_tiers(tier, expected):
    assert priced("gpt-5.4", input_tokens=100_000, service_tier=tier) == expected


@pytest.mark.parametrize("at", [NOON, NOON.replace(hour=2), NOON.replace(year=2025, hour=20)])
def test_the_makers_models_cost_what_the_library_says(at):
    ours = {"input_tokens": 250_000, "cache_read_tokens": 30_000, "output_tokens": 7_000}
    theirs = genai_prices.Usage(**ours | {"input_tokens": 280_000})
    compared = 0
    for maker in genai_prices.data_snapshot.get_snapshot().providers:
        for model in maker.models if maker.id in ("anthropic", "openai", "deepseek") else ():
            dollars, _ = priced(model.id, at=at, provider=maker.id, **ours)
            if dollars is not None and maker.find_model(model.id) is model:
                expected = model.calc_price(theirs, maker, genai_request_timestamp=at).total_price
                assert dollars == pytest.approx(float(expected), abs=1e-6), model.id
                compared += 1
    assert compared > 100


def test_a_file_goes_over_the_built_in_table_or_replaces_it():
    over, alone = table_of({"providers": provider()}), table_of(provider(), replace=True)
    assert [priced("gpt-4o", table)[0] for table in (over, alone)] == [0.7, 0.7]
    assert [priced(SONNET, table)[0] for table in (over, alone)] == [0.3, None]
    assert priced("gpt-5", over) == (0.125, False)


@pytest.mark.parametrize(
    "document, cause",
    [
        (b"[{", "is not valid JSON"),
        (b"\xff\xfe\x00", "is not valid JSON"),
        ({"gpt-4o": 1}, "expected a list of providers"),
        ([], "lists no models"),
        ([{"id": "openai"}], "0.name: Field required"),
        (provider(prices={"input_mtok": "cheap"}), "input_mtok"),
        (provider(prices={"input_mtok": -1}), "out of range: input_mtok of openai/gpt-4o"),
        (provider(prices={"input_mtokens": 1}), "unknown price: input_mtokens of openai/gpt-4o"),
        (provider(prices=[]), "no prices for openai/gpt-4o"),
        (provider(match={"or": [{"regex": "("}]}), "bad regex for openai/gpt-4o"),
    ],
)
def test_a_bad_table_is_refused_with_its_cause(document, cause):
    with pytest.raises(TableError, match=cause):
        table_of(document)


def policy_cost(prices, model, **fields):
    usage = Usage(model=model, **(fields or {"input_tokens": 1}))
    pricing.fill_cost(parse_policy(prices), usage)
    return usage.cost_micro_usd if usage.HasField("cost_micro_usd") else None


def test_policys_price_for_one_hour_cache_writes_defaults_to_twice_its_input():
    price = "[prices.m]\ninput = 3\noutput = 15\ncache_write = 3.75\n"
    writes = {"cache_write_tokens": 100_000, "cache_write_1h_tokens": 100_000}
    assert policy_cost(price, "m", **writes) == 600_000
    assert policy_cost(price + "cache_write_1h = 5", "m", **writes) == 500_000


def test_policys_prices_match_prefixed_and_dated_names_and_the_most_exact_wins():
    keys = ["gpt-5", "azure/gpt-5", "gpt-*", SONNET, "gpt-5-2025-08-07"]
    prices = "".join(f'[prices."{k}"]\ninput = {n}\noutput = 0\n' for n, k in enumerate(keys, 1))
    expected = {
        "openai/GPT-5": 1,
        "gpt-5-2026-01-01": 1,
        "azure/gpt-5": 2,
        "openai/gpt-5-mini": 3,
        f"bedrock/us.anthropic.{SONNET}-20250929-v1:0": 4,
        f"{SONNET}@20250929": 4,
        "openai/gpt-5-2025-08-07": 5,
        f"{SONNET}-5": None,
    }
    assert {name: policy_cost(prices, name) for name in expected} == expected
    assert policy_cost(prices, "gpt-5", provider="azure", input_tokens=1) == 2
