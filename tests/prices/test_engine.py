"""Events are priced before they are applied, by whichever way they come."""

import asyncio
import sys

import pytest

from roundabout_sidecar.core.policy import Policy, parse_policy
from roundabout_sidecar.engine import price_process, pricer
from roundabout_sidecar.engine.replay import Replayer
from tests.support.daemon import statuses
from tests.support.events import Sender

QUARTER = {"model": "gpt-4o", "input_tokens": 100_000}


async def costs(daemon):
    ended = [r.event.progress.model_ended for r in await daemon.records("worker_model_ended")]
    return [e.usage.cost_micro_usd if e.usage.HasField("cost_micro_usd") else None for e in ended]


async def test_the_worker_then_policy_then_the_table_then_an_estimate_then_unknown(start_daemon):
    daemon, worker = await start_daemon("[prices.gpt-5]\ninput = 9\noutput = 9"), Sender()
    names = "openai/gpt-5", "gpt-4o", "gpt-4o-nightly", "my-model"
    await daemon.store(
        worker.usage(model="gpt-5", input_tokens=100_000, cost_micro_usd=7),
        *(worker.usage(model=name, input_tokens=100_000) for name in names),
    )
    assert await costs(daemon) == [7, 900_000, 250_000, 250_000, None]
    totals = (await daemon.worker(worker)).totals
    assert (totals.estimated_turns, totals.unpriced_turns, totals.unmeasured_turns) == (1, 1, 0)


async def test_an_ending_that_names_no_model_is_priced_as_its_start(daemon):
    worker = Sender()

    def start(call_id):
        return worker.progress(model_started={"call_id": call_id, "model": "gpt-4o"})

    await daemon.store(start("a"), start("b"), worker.usage("a", model="", input_tokens=100_000))
    await daemon.restart()
    await daemon.store(worker.usage("b", model="", input_tokens=100_000))
    assert await costs(daemon) == [250_000] * 2


async def test_shed_usage_and_usage_from_before_a_wiped_folder_are_priced(daemon):
    worker, shed = Sender(), {"turns": 2, "usage": [QUARTER | {"turns": 2}]}
    await daemon.work(worker.resumed(worker.started(), earlier=shed))
    await daemon.store(worker.progress(omitted=shed))
    assert (await daemon.worker(worker)).totals.cost_micro_usd == 500_000


async def test_only_its_own_source_waits_for_the_table(daemon, monkeypatch):
    asked, loaded, ask = asyncio.Event(), asyncio.Event(), price_process.PriceProcess.ask

    async def held(process, queries):
        asked.set()
        await loaded.wait()
        return await ask(process, queries)

    monkeypatch.setattr(price_process.PriceProcess, "ask", held)
    waiting = asyncio.create_task(daemon.store(Sender("slow").usage(**QUARTER)))
    await asked.wait()
    await daemon.store(Sender("other").started())
    await daemon.cancel("other")
    assert await costs(daemon) == []
    loaded.set()
    await waiting
    assert await costs(daemon) == [250_000]


async def test_more_names_than_are_cached_are_all_priced(daemon, monkeypatch):
    monkeypatch.setattr(pricer, "_MAX_CARDS", 4)
    worker = Sender()
    names = (f"openai/route-{number}/gpt-4o" for number in range(70))
    await daemon.store(*(worker.usage(**QUARTER | {"model": name}) for name in names))
    assert await costs(daemon) == [250_000] * 70
    assert len(daemon.engine.pricer._cards) == 4


@pytest.mark.parametrize("program", ["/no/such/python", "false"])
async def test_calls_are_priced_even_if_no_child_process_runs(daemon, monkeypatch, program):
    monkeypatch.setattr(sys, "executable", program)
    await daemon.store(Sender().usage(**QUARTER))
    assert await costs(daemon) == [250_000]


@pytest.mark.parametrize(
    "field, value",
    [
        ("cache_write_1h_tokens", -1),
        ("cache_write_1h_tokens", 11),
        ("service_tier", "x" * 5000),
        ("provider", "x" * 5000),
    ],
    ids=lambda value: str(value)[:21],
)
async def test_bad_usage_is_rejected_by_its_field(daemon, field, value):
    [receipt] = (
        await daemon.publish(Sender().usage(cache_write_tokens=10, **{field: value}))
    ).receipts
    assert statuses([receipt]) == ["rejected"]
    assert receipt.refusal.field == f"progress.model_ended.usage.{field}"


def test_a_replay_prices_as_the_sidecar_does():
    worker = Sender()
    events = [worker.started(), *(worker.usage(**QUARTER) for _ in range(5))]
    assert Replayer(Policy(), {}).replay(events).alerts == []
    near, over = Replayer(parse_policy("[budget]\ncost_usd = 1"), {}).replay(events).alerts
    assert (near.rule, over.rule) == ("near_cost", "cost")
    assert "used $1.25" in over.message
