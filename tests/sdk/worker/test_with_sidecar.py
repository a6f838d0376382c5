import asyncio
import datetime
import json
import math
import signal
import threading

import pytest

import roundabout
from roundabout.v1 import record_pb2, state_pb2
from tests.sdk.support import command, finish, notes, peek, records, start_script, wait_for_outage
from tests.support.process import eventually

pytestmark = pytest.mark.usefixtures("patient")


@roundabout.tool
def echo(value):
    return value


async def test_a_cancel_reaches_async_code_that_is_sending_nothing(connected):
    with pytest.raises(roundabout.Cancelled) as caught:
        async with roundabout.worker("t", worker_id="w"):
            command(connected, "w", cancel={}, reason="hung")
            await asyncio.sleep(60)
    assert (caught.value.reason, caught.value.actor) == ("hung", "ada")
    assert roundabout.flush()
    assert peek(connected, "w").worker.state == state_pb2.WORKER_STATE_CANCELLED


def test_a_cancel_is_delivered_before_it_is_applied(connected):
    with pytest.raises(roundabout.Cancelled), roundabout.worker("t", worker_id="w") as w:
        command(connected, "w", cancel={})
        eventually(lambda: records(connected, "command_delivered"))
        assert not records(connected, "command_applied")
        w.result("so far")
    assert roundabout.flush()
    assert len(records(connected, "command_applied")) == 1
    assert peek(connected, "w").ending.event.failed.partial_json == '"so far"'


def test_a_revoked_cancel_lets_the_worker_finish(connected):
    with roundabout.worker("t", worker_id="w") as w:
        command(connected, "w", cancel={})
        eventually(lambda: w.cancelled)
        command(connected, "w", revoke={})
        eventually(lambda: not w.cancelled)
        w.result(1)
    assert roundabout.flush()
    assert peek(connected, "w").worker.state == state_pb2.WORKER_STATE_SUCCEEDED


def test_a_later_attempt_gets_the_checkpoint_and_the_standing_cancel(connected):
    for expected in (None, 7):
        with roundabout.worker("t", run_id="r", worker_id="w") as w:
            assert w.last_checkpoint == expected
            w.checkpoint(7)
            w.suspend()
    assert roundabout.flush()
    assert peek(connected, "w").worker.state == state_pb2.WORKER_STATE_IDLE
    command(connected, "w", cancel={})
    with pytest.raises(roundabout.Cancelled), roundabout.worker("t", run_id="r", worker_id="w"):
        pytest.fail("the block ran")


def test_a_newer_attempt_stops_the_older(connected):
    def take_over():
        with roundabout.worker("t", run_id="r", worker_id="w") as newer:
            newer.result("newer")

    with (
        pytest.raises(roundabout.Cancelled) as caught,
        roundabout.worker("t", run_id="r", worker_id="w") as older,
    ):
        thread = threading.Thread(target=take_over)
        thread.start(), thread.join()
        eventually(lambda: older.progress("still here").status == "rejected")
    assert caught.value.superseded
    assert roundabout.flush()
    assert peek(connected, "w").ending.event.result.value_json == '"newer"'


def test_a_huge_result_is_redacted_and_cut_and_spares_its_neighbours(connected):
    secret = "ghp_" + "a1B2c3" * 6
    # A secret wherever the head may end.
    huge = f"😀 {secret} " * 2000 + "😀" * 2_500_000
    with roundabout.worker("t") as w:
        w.progress("before")
        with w.tool_call("read") as call:
            call.result(huge)
        w.progress("after")
    assert roundabout.flush(60)
    assert notes(connected) == ["before", "after"]
    (record,) = records(connected, "worker_tool_completed")
    kept = json.loads(record.event.progress.tool_completed.result_json)
    assert record.cuts[0].size_bytes > 10_000_000
    assert kept.endswith("😀") and "a1B2" not in kept


def test_awkward_values_are_readable_afterwards(connected, caplog):
    deep = []
    for _ in range(100):
        deep = [deep]
    with roundabout.worker("t\0\ud800") as w:
        with w.tool_call("n\0\ud800", {"k\0\ud800": "v\0\udc00"}):
            echo([math.nan, math.inf, b"\xff", datetime.date(2020, 1, 2), 10**30])
        echo(deep), echo(10**4000)
    assert roundabout.flush()
    assert "rejected" not in caplog.text
    args = [row["args"] for row in connected.export() if row["type"] == "worker_tool_started"]
    assert args[0] == {"k\0\ufffd": "v\0\ufffd"}
    assert args[1] == {"value": ["NaN", "Infinity", "\\xff", "2020-01-02", 10**30]}
    assert len(args) == 4


def test_a_bad_cost_keeps_its_tokens_and_budgets_still_work(connected, caplog):
    with roundabout.worker("t", worker_id="w", budget_usd=1) as w:
        for cost in (math.nan, -5, 0.25):
            w.usage(model="m", output_tokens=10, cost_usd=cost)
        assert roundabout.flush()
    totals = peek(connected, "w").worker.totals
    assert (totals.output_tokens, totals.cost_micro_usd, totals.unpriced_turns) == (30, 250_000, 2)
    assert caplog.text.count("Ignored cost_usd") == 2


def test_a_result_that_is_too_large_still_ends_the_worker(connected):
    with roundabout.worker("t", worker_id="w") as w:
        w.result("x" * (20 << 20))
    assert roundabout.flush()
    ending = peek(connected, "w").ending
    assert ending.ending.outcome == record_pb2.OUTCOME_FAILED
    assert ending.event.failed.error_type == "ResultTooLarge"


def test_killing_the_sidecar_under_load_loses_nothing_and_repeats_nothing(connected):
    stop, counts = threading.Event(), {}

    def work(worker_id):
        count = 0
        with roundabout.worker("t", worker_id=worker_id) as w:
            while not stop.wait(0.002):
                w.progress(str(count))
                count += 1
        counts[worker_id] = count

    threads = [threading.Thread(target=work, args=(f"w{n}",)) for n in range(4)]
    for thread in threads:
        thread.start()
    try:
        for _ in range(2):
            enough = len(notes(connected)) + 200
            eventually(lambda enough=enough: len(notes(connected)) > enough)
            connected.kill()
            connected.start()
    finally:
        stop.set()
        for thread in threads:
            thread.join()
    assert roundabout.flush(60)
    assert len(counts) == len(records(connected, "worker_complete")) == 4
    for worker_id, count in counts.items():
        assert notes(connected, worker_id) == [str(n) for n in range(count)]


def test_an_empty_sidecar_catches_up_and_totals_survive_a_full_buffer(connected, monkeypatch):
    monkeypatch.setenv("ROUNDABOUT_BUFFER_BYTES", "50000")
    with roundabout.worker("the task", worker_id="w") as w, w.tool_call("slow"):
        w.usage(model="m", cost_usd=1)
        assert roundabout.flush()
        connected.kill()
        connected.data_dir = connected.data_dir.with_name("empty")
        # What is sent down a stream that is not yet known to be broken cannot be shed.
        wait_for_outage(w)
        for number in range(500):
            echo(number), w.usage(model="m", cost_usd=0.01)
        connected.start()
        assert roundabout.flush(60)
        worker = peek(connected, "w").worker
        assert (worker.task, [call.tool for call in worker.open_calls]) == ("the task", ["slow"])
    assert roundabout.flush()
    totals = peek(connected, "w").worker.totals
    assert (totals.cost_micro_usd, totals.turns, totals.calls) == (6_000_000, 501, 501)
    assert len(records(connected, "worker_tool_started")) < 100


def test_a_revived_childs_question_is_offered_again(start_sidecar, monkeypatch, patient):
    sidecar = start_sidecar("[sidecar]\nheartbeat_seconds = 0.5\n[lost]\ngrace_seconds = 0.5")
    monkeypatch.setenv("ROUNDABOUT_ADDRESS", sidecar.address)

    def question():
        return next((each for each in lead.messages() if each.kind == "question"), None)

    with roundabout.worker("lead") as lead:
        child = lead.spawn("t")
        source = "with roundabout.worker('t') as w: print(w.ask('Which?'))"
        script = start_script(sidecar.address, source, **child.env(inherit=False))
        try:
            first = eventually(question)
            script.send_signal(signal.SIGSTOP)
            eventually(lambda: child.state == "failed")
            script.send_signal(signal.SIGCONT)
            assert eventually(question).request_id == first.request_id
            assert (child.state, child.outcome) == ("waiting", None)
            roundabout.supervise(child, timeout=20).answer("north")
            assert finish(script)[:2] == (0, "north\n")
        finally:
            script.kill()
