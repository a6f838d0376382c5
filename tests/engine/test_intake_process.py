"""In a flood, a second process does intake. Nothing that is stored may depend on which did."""

import asyncio
import math
import os
import signal

import pytest

from roundabout_sidecar.core.policy import parse_policy
from roundabout_sidecar.engine import intake_process
from roundabout_sidecar.intake.intake import Intake
from tests.intake.helpers import TOKEN
from tests.support.daemon import PATIENCE, RARE_HEARTBEATS, statuses
from tests.support.events import Sender


@pytest.fixture
def processes(monkeypatch):
    """The intake processes. They stay however slow the machine is."""
    made, create = [], asyncio.create_subprocess_exec

    async def noting(*command, **options):
        process = await create(*command, **options)
        made.extend([process] if command[-1].endswith(".child_process") else [])
        return process

    monkeypatch.setattr(asyncio, "create_subprocess_exec", noting)
    monkeypatch.setattr(intake_process, "_cores", lambda: 2)
    monkeypatch.setattr(intake_process, "_SILENT_SECONDS", 600)
    return made


@pytest.fixture
def admitted_here(monkeypatch):
    seen, admit = [], Intake.admit
    monkeypatch.setattr(Intake, "admit", lambda *given: seen.append(given[1].seq) or admit(*given))
    return seen


@pytest.fixture
async def flooded(processes, start_daemon):
    daemon = await start_daemon()
    daemon.engine._writer.last_backed_up = math.inf
    async with asyncio.timeout(PATIENCE):
        while not (asked := daemon.engine.intake_process.ask([])):
            await asyncio.sleep(0.02)
        await asked
    return daemon


def all_sorts(worker):
    keyed = worker.note()
    keyed.idempotency_key = TOKEN
    return [
        worker.started(labels={"token": TOKEN}),
        worker.progress(tool_started={"call_id": "c0", "tool": "t", "args_json": "{"}),
        worker.note("long " * 14_000),
        keyed,
        worker.spawned("kid"),
        worker.tool_started(args={"password": "hunter22", "n": 1}, traits={"preview_fields": "n"}),
        worker.tool_completed(result={"ok": False, "message": "no"}),
        worker.tool_started("c2"),
        worker.tool_completed("c2", result="not found at 12:00:01"),
        worker.request(question={"text": "Which?"}),
        worker.result({"free": "12G"}),
    ]


async def test_what_is_stored_is_the_same_with_and_without_it(flooded, admitted_here):
    helped = await flooded.publish(*all_sorts(Sender(run_id="helped")))
    assert admitted_here == [3, 4], "only what is refused or cut is done over"
    flooded.engine._writer.last_backed_up = -math.inf
    alone = await flooded.publish(*all_sorts(Sender(run_id="alone")))
    assert len(admitted_here) == 2 + len(alone.receipts)

    assert statuses(helped.receipts) == statuses(alone.receipts)
    stored = [await flooded.records(run_id=run_id) for run_id in ("helped", "alone")]
    for record in (*stored[0], *stored[1]):
        for field in ("run_id", "position", "cause", "origin_position", "origin_cause"):
            record.ClearField(field)
    assert [each for each in stored[0] if each.actor == "worker"] == [
        each for each in stored[1] if each.actor == "worker"
    ]
    assert "[REDACTED]" in str(stored[0])
    assert TOKEN not in str(stored[0])


async def test_events_that_it_held_when_it_died_are_stored_in_order(
    flooded, processes, monkeypatch
):
    worker, held, ask = Sender(), asyncio.Event(), flooded.engine.intake_process.ask
    monkeypatch.setattr(flooded.engine.intake_process, "ask", lambda sent: held.set() or ask(sent))
    os.kill(processes[0].pid, signal.SIGSTOP)
    storing = asyncio.create_task(flooded.store(*(worker.note(str(n)) for n in range(500))))
    await asyncio.wait_for(held.wait(), PATIENCE)
    processes[0].kill()
    await storing
    notes = await flooded.records("worker_note")
    assert [each.event.progress.note.text for each in notes] == [str(n) for n in range(500)]


async def test_it_is_ended_when_it_falls_silent(flooded, processes, monkeypatch):
    worker = Sender()
    monkeypatch.setattr(intake_process, "_SILENT_SECONDS", 0.05)
    await flooded.store(worker.started())
    assert await asyncio.wait_for(processes[0].wait(), PATIENCE) == -signal.SIGKILL
    await flooded.store(worker.result())


async def test_a_new_policy_holds_at_once(flooded):
    policy = parse_policy(f'{RARE_HEARTBEATS}[redaction]\npatterns = ["ticket-[0-9]+"]')
    await flooded.engine.set_policy(policy)
    await flooded.store(Sender().note("see ticket-12"))
    [note] = await flooded.records("worker_note")
    assert note.event.progress.note.text == "see [REDACTED]"
