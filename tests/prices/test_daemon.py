"""Prices in a real daemon, as the SDK and the verbs meet them."""

import json
import re
import signal
import subprocess
import sys

import pytest

from tests.server.support import log_events, log_lines, publish, timeline
from tests.support.events import Sender
from tests.support.process import SidecarProcess, eventually

AGENT = """
import sys, roundabout

with roundabout.worker("spend", worker_id="agent", run_id="r1", budget_usd=2) as worker:
    for turn in range(30):
        with worker.model_call(sys.argv[1]) as call:
            call.usage(input_tokens=60_000, output_tokens=2_000)
"""
# The table takes longer to load than the SDK waits for a silent sidecar.
SLOW_SIDECAR = """
import asyncio
from roundabout_sidecar.cli.main import main
from roundabout_sidecar.engine.price_process import PriceProcess

async def slowly(process, queries, ask=PriceProcess.ask):
    return (await asyncio.gather(ask(process, queries), asyncio.sleep(2.5)))[0]

PriceProcess.ask = slowly
main()
"""
TWO_DOLLARS = {"cost_micro_usd": 2_000_000}


@pytest.mark.parametrize("model, turn", [("gpt-4o", 170_000), ("claude-sonnet-4-5", 210_000)])
def test_a_budget_stops_an_agent_with_no_policy(sidecar, model, turn):
    assert_stopped_at_two_dollars(sidecar, model, turn)


def test_a_budget_holds_while_prices_are_slow_to_load(tmp_path):
    sidecar = SidecarProcess(tmp_path, command=[sys.executable, "-c", SLOW_SIDECAR])
    try:
        assert_stopped_at_two_dollars(sidecar.start(), "gpt-4o", 170_000)
    finally:
        sidecar.kill()


def assert_stopped_at_two_dollars(sidecar, model, turn):
    command = [sys.executable, "-c", AGENT, model]
    done = subprocess.run(command, env=sidecar.env, capture_output=True, text=True, timeout=60)
    assert "over the limit of $2.00" in done.stderr
    worker = json.loads(sidecar.cli("peek", "agent", "--json").stdout)["worker"]
    assert worker["state"] == "cancelled"
    assert 2_000_000 < worker["totals"]["cost_micro_usd"] <= 2_000_000 + turn


def test_the_verbs_and_metrics_mark_estimates_and_never_show_unmeasured_as_zero(sidecar):
    guessed, mixed, silent, unseen = map(Sender, ("guessed", "mixed", "silent", "unseen"))
    publish(
        sidecar,
        *(each.started(limits=TWO_DOLLARS) for each in (guessed, mixed, silent, unseen)),
        guessed.usage(model="gpt-4o-nightly", input_tokens=480_000),
        mixed.usage(model="gpt-4o", input_tokens=100_000),
        mixed.usage(model="gpt-4o"),
        silent.usage(model="gpt-4o"),
    )
    header, *rows = (re.split(r"  +", line) for line in sidecar.cli("ps").stdout.splitlines())
    assert {row[0]: row[header.index("COST")] for row in rows} == {
        "r1/guessed": "~$1.20 of $2.00",
        "r1/mixed": "$0.25+ of $2.00",
        "r1/silent": "not measured (limit $2.00)",
        "r1/unseen": "not measured (limit $2.00)",
    }
    peeked = sidecar.cli("peek", "unseen").stdout
    assert "no model call has been seen" in peeked and "tokens not measured" in peeked
    peeked = sidecar.cli("peek", "silent").stdout
    assert "tokens not measured, cost not measured" in peeked and "no usage reported" in peeked
    explained = sidecar.cli("explain", "r1").stdout
    assert "580,000+ tokens, cost ~$1.45+" in explained
    assert re.search(r"gpt-4o-nightly +~\$1.20 ", explained)
    metrics = sidecar.get("/metrics")
    assert "estimated_turns_total 1.0" in metrics and "unmeasured_turns_total 2.0" in metrics

    report = sidecar.cli(
        "query", "--report", "cost-by-model", "--data-dir", sidecar.data_dir, "--json"
    ).stdout
    counts = [
        (row["model"], row["estimated_turns"], row["unpriced_turns"], row["unmeasured_turns"])
        for row in map(json.loads, report.splitlines())
    ]
    assert counts == [("gpt-4o-nightly", 1, 0, 0), ("gpt-4o", 0, 2, 2)]


def test_a_table_is_followed_and_a_bad_one_leaves_the_last_good_one(start_sidecar):
    sidecar, worker = start_sidecar(), Sender()
    table = sidecar.config.with_name("prices.json")

    def write(price):
        model = {"id": "gpt-4o", "match": {"equals": "gpt-4o"}, "prices": {"input_mtok": price}}
        openai = {"id": "openai", "name": "OpenAI", "api_pattern": "x", "models": [model]}
        table.write_text(json.dumps([openai]))

    def cost_of(model):
        publish(sidecar, worker.usage(model=model, input_tokens=1000))
        return timeline(sidecar)[-1].event.progress.model_ended.usage.cost_micro_usd

    assert cost_of("gpt-4o") == 2500
    write(7)
    sidecar.config.write_text('[pricing]\ntable = "prices.json"')
    sidecar.process.send_signal(signal.SIGHUP)
    eventually(lambda: "price_table_loaded" in log_events(sidecar))
    assert cost_of("gpt-4o") == 7000

    write(-1)
    [rejected] = eventually(lambda: [e for e in log_lines(sidecar) if "rejected" in e["event"]])
    assert "out of range: input_mtok of openai/gpt-4o" in rejected["error"]
    checked = sidecar.cli("config", "check", sidecar.config, check=False)
    assert checked.returncode == 1 and rejected["error"] in checked.stderr
    # A name with no card yet, so that the table is read again.
    assert cost_of("openai/gpt-4o") == 7000
