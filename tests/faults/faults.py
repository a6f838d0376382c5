"""Each fault is injected into a running trial, and ends once other clients have made progress."""

import asyncio
import contextlib
import functools
import math
import os
import shutil
import signal
import sqlite3

from tests.faults.clients.producer import SAY_IT_TWICE
from tests.faults.rig import PATIENCE_SECONDS, until

_HOUR = 3600
# More than a stalled monitor's window and its queue in the sidecar can hold.
_BACKLOG_EVENTS = 4000


@contextlib.contextmanager
def stopped(process):
    process.send_signal(signal.SIGSTOP)
    try:
        yield
    finally:
        process.send_signal(signal.SIGCONT)


@contextlib.contextmanager
def _not_reading(client):
    client.reading.clear()
    try:
        yield
    finally:
        client.reading.set()


async def kill(trial):
    await trial.linger(0.3)
    await trial.kill()
    await trial.outlast(5, "a dead sidecar")
    await trial.start()


async def kill_twice(trial):
    """The second comes while it starts, or just after."""
    await trial.linger(0.3)
    await trial.kill()
    with trial.sidecar.log.open("a") as log:
        command = trial.sidecar.serve_command()
        starting = await asyncio.create_subprocess_exec(*command, stdout=log, stderr=log)
    try:
        await trial.linger(0.8)
    finally:
        starting.kill()
        await starting.wait()
    await trial.start()


async def terminate(trial):
    await trial.linger(0.3)
    assert await asyncio.to_thread(trial.sidecar.stop) == 0
    await trial.start()


async def freeze_sidecar(trial):
    with stopped(trial.sidecar.process):
        await asyncio.gather(trial.outlast(100, "a frozen sidecar"), _around_the_timeout(trial))


async def slow_sidecar(trial):
    for _ in range(10):
        with stopped(trial.sidecar.process):
            await trial.outlast(10, "a slow sidecar")
        await trial.linger(0.02)


async def freeze_clients(trial):
    """An agent's process stops, and a monitor and a raw worker stop reading."""
    agent, monitor = trial.random.choice(trial.agents), trial.random.choice(trial.monitors)
    with stopped(agent.process), _not_reading(monitor), _not_reading(trial.producers[-1]):
        storing = trial.store(_BACKLOG_EVENTS, "frozen clients")
        await asyncio.gather(storing, _around_the_timeout(trial))


async def _around_the_timeout(trial):
    """Sometimes long enough for a stream to be given up, and sometimes not."""
    await trial.linger(6 * trial.load.heartbeat_seconds)


async def cut_connections(trial):
    await _break_relay(trial, "offline")


async def lose_replies(trial):
    await _break_relay(trial, "muted")


async def _break_relay(trial, condition):
    await trial.linger(0.2)
    trial.relay.set(condition)
    await asyncio.gather(trial.outlast(50, f"{condition} links"), trial.store(1, "a cut link"))
    trial.relay.set("online")


async def ignore_a_command(trial):
    producer = trial.producers[0]
    steer = await trial.supervisor.steer(producer.lead.ref, SAY_IT_TWICE)
    await until(lambda: steer in producer.ignored)


async def jump_clock(trial):
    """Both ways, by more than any worker's time limit. A reload has retention check the date."""
    longest = 400 * 24 if trial.history.trimmed else 6 * 24
    for sign in trial.random.sample([1, -1], 2):
        await _shift_clock(trial, sign * trial.random.randint(2, longest) * _HOUR)
        trial.sidecar.process.send_signal(signal.SIGHUP)
        await trial.store(500, "a wrong clock")
    await _shift_clock(trial, 0)


async def kill_on_a_wrong_clock(trial):
    await _shift_clock(trial, 2 * _HOUR)
    await kill(trial)
    # Workers are judged only after a pause for them to come back.
    await trial.store(1, "a wrong clock")
    await asyncio.sleep(4 * trial.load.heartbeat_seconds)
    await _shift_clock(trial, 0)


async def _shift_clock(trial, seconds):
    trial.shift_clock(seconds)
    # Unless a commit follows it, a restart cannot tell the jump from time that passed.
    await trial.supervisor.steer(trial.producers[0].lead.ref)


async def outgrow_the_limit(trial):
    """Retention overtakes monitors that are cut off, and one that has stopped reading."""
    trial.relay.set("offline")
    with _not_reading(trial.monitors[-1]):
        await trial.store(_BACKLOG_EVENTS, "a monitor's pause")
        # A reload starts a pass without the wait between passes.
        reload = functools.partial(trial.sidecar.process.send_signal, signal.SIGHUP)
        await _until_it_logs(trial, "retention_removed", reload)
    trial.relay.set("online")


async def lock_database(trial):
    """Another program holds the write lock until a commit fails."""
    path = trial.sidecar.data_dir / "roundabout.db"
    with contextlib.closing(sqlite3.connect(path, timeout=0, isolation_level=None)) as db:

        def lock():
            with contextlib.suppress(sqlite3.OperationalError):
                return db.in_transaction or db.execute("BEGIN IMMEDIATE")

        assert await until(lock)
        await _until_it_logs(trial, "commit_failed")


async def _until_it_logs(trial, event, prod=lambda: None):
    before = trial.times_logged(event)
    async with asyncio.timeout(PATIENCE_SECONDS):
        while trial.times_logged(event) == before:
            prod()
            await asyncio.sleep(0.25)


async def fill_disk(trial):
    async with _full_disk(trial):
        await trial.outlast(100, "a full disk")


async def kill_on_full_disk(trial):
    async with _full_disk(trial):
        await kill(trial)


@contextlib.asynccontextmanager
async def _full_disk(trial):
    producer = trial.producers[0]
    victim = producer.hire(math.inf)
    await until(lambda: victim.id in producer.live)
    filler, reserve = trial.disk / "filler", trial.disk / "reserve"

    def fill():
        """Fills the disk until the sidecar releases its reserve, and leaves that space free."""
        free = shutil.disk_usage(trial.disk).free
        if held := reserve.exists():
            with contextlib.suppress(OSError), filler.open("ab") as file:
                os.posix_fallocate(file.fileno(), file.tell(), free)
        return not held

    assert await until(fill), "the sidecar never ran out of disk"
    yield
    cancel = await trial.supervisor.cancel(victim.ref, on_full_disk=True)
    await until(lambda: trial.history.obeyed[cancel] or not cancel)
    filler.unlink()
