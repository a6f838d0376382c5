"""Interrupts, pauses and forced cancels, against a real sidecar."""

import asyncio
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

import roundabout
from tests.sdk.support import command, peek, records
from tests.support.process import SidecarProcess, eventually

POLICY = """
[budget]
ladder = ["pause"]
"""


@pytest.fixture(scope="module")
def shared(tmp_path_factory):
    sidecar = SidecarProcess(tmp_path_factory.mktemp("sidecar"), POLICY).start()
    yield sidecar
    sidecar.kill()


@pytest.fixture
def sidecar(shared, isolated, patient, monkeypatch):
    monkeypatch.setenv("ROUNDABOUT_ADDRESS", shared.address)
    return shared


@roundabout.tool
def ssh_exec():
    subprocess.run(["sleep", "60"], check=False)


@pytest.mark.parametrize("decorated", [True, False])
async def test_a_call_that_outlasts_its_worker_is_shown_until_a_forced_cancel(
    sidecar, decorated, caplog
):
    def cancel():
        eventually(lambda: records(sidecar, "worker_tool_started", w.worker_id))
        command(sidecar, w.worker_id, cancel={})

    @roundabout.tool
    async def in_thread():
        await asyncio.to_thread(ssh_exec.__wrapped__)

    with pytest.raises(roundabout.Cancelled):
        async with roundabout.worker("t") as w:
            threading.Thread(target=cancel).start()
            await (asyncio.to_thread(ssh_exec) if decorated else in_thread())
    assert roundabout.flush(20)
    assert len(peek(sidecar, w.worker_id).worker.still_running) == 1
    command(sidecar, w.worker_id, cancel={"force": True})
    eventually(lambda: not peek(sidecar, w.worker_id).worker.still_running)
    eventually(lambda: len(records(sidecar, "command_applied", w.worker_id)) == 2)
    assert (peek(sidecar, w.worker_id).worker.totals.calls, caplog.text) == (1, "")


def test_the_sidecar_is_told_why_a_call_cannot_be_interrupted(sidecar, monkeypatch):
    monkeypatch.setattr("roundabout._worker.interrupts.rescue.GIVE_UP_SECONDS", 0.03)
    release = threading.Event()
    with roundabout.worker("t") as w:
        thread = threading.Thread(target=roundabout.tool(release.wait))
        thread.start()
        try:
            eventually(lambda: records(sidecar, "worker_tool_started", w.worker_id))
            command(sidecar, w.worker_id, interrupt={})
            (unable,) = eventually(lambda: records(sidecar, "command_unable", w.worker_id))
        finally:
            release.set()
        thread.join()
    assert "threading.py" in unable.status.unable


def test_a_worker_at_its_limit_holds_across_a_restart_until_the_limit_is_raised(sidecar):
    turns = []

    def agent():
        with roundabout.worker("t", worker_id="spender", budget_usd=1) as w:
            for number in range(3):
                with w.model_call("m") as call:
                    call.usage(cost_usd=0.6)
                    turns.append(number)
            return w._reporter.meter.limits.cost_micro_usd

    with ThreadPoolExecutor() as pool:
        job = pool.submit(agent)
        try:
            eventually(lambda: records(sidecar, "worker_waiting", "spender"))
            sidecar.kill()
            sidecar.start()
            assert (turns, peek(sidecar, "spender").worker.HasField("paused")) == ([0, 1], True)
        finally:
            command(sidecar, "spender", limit={"limits": {"cost_micro_usd": 5_000_000}})
        assert (job.result(20), turns) == (5_000_000, [0, 1, 2])
