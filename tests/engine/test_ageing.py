"""Records age with the time that passes, whatever the date says."""

import sqlite3
from contextlib import closing

import pytest

from tests.support.daemon import RARE_HEARTBEATS
from tests.support.events import Sender

DAY = 86400 * 1_000_000


@pytest.fixture
async def daemon(start_daemon):
    daemon = await start_daemon(RARE_HEARTBEATS)
    await finish_run(daemon, "first")
    return daemon


async def finish_run(daemon, run_id):
    sender = Sender(run_id=run_id)
    await daemon.store(sender.started(), sender.note(), sender.result())


async def kept_after(daemon, days):
    """How many records each run has, once that much more time has passed."""
    await daemon.engine.retention.settled()
    daemon.clock.monotonic += round(days * DAY)
    daemon.engine.retention.wake()
    await daemon.engine.retention.settled()
    runs = [record.run_id for record in await daemon.records()]
    return {run: runs.count(run) for run in runs}


@pytest.mark.parametrize("restarts", [False, True])
@pytest.mark.parametrize("jumps", [[15], [400], [-400], [400, -400], [-400, 400], [20] * 12])
async def test_jumps_while_running_neither_hasten_nor_delay_removal(daemon, jumps, restarts):
    for days in jumps:
        daemon.clock.wall_offset += days * DAY
        if restarts:
            await daemon.restart()
        assert await kept_after(daemon, 0) == {"first": 3}
    await kept_after(daemon, 1)
    await finish_run(daemon, "second")
    assert await kept_after(daemon, 12.9) == {"first": 3, "second": 3}
    assert await kept_after(daemon, 0.2) == {"second": 3}
    assert await kept_after(daemon, 1) == {}


async def test_what_was_stored_under_a_wrong_date_ages_like_the_rest(daemon):
    for run_id, days in ("ahead", 400), ("behind", -800), ("right", 400):
        daemon.clock.wall_offset += days * DAY
        await finish_run(daemon, run_id)
    assert await kept_after(daemon, 13.9) == dict.fromkeys(["first", "ahead", "behind", "right"], 3)
    assert await kept_after(daemon, 0.2) == {}


@pytest.mark.parametrize(("days", "counted"), [(1, 1), (15, 1.4), (400, 1.4), (-400, 0)])
async def test_a_stop_counts_for_at_most_a_tenth_of_the_time(daemon, days, counted):
    await kept_after(daemon, 5)
    await daemon.stop()
    daemon.clock.wall_offset += days * DAY
    await daemon.start()
    assert await kept_after(daemon, 8.9 - counted) == {"first": 3}
    assert await kept_after(daemon, 0.2) == {}


async def test_a_log_without_a_saved_clock_goes_by_its_newest_record(daemon):
    await daemon.stop()
    with closing(sqlite3.connect(daemon.folder.database)) as db, db:
        assert db.execute("DELETE FROM meta WHERE name LIKE 'age%'").rowcount
    daemon.clock.wall_offset += 400 * DAY
    await daemon.start()
    assert await kept_after(daemon, 12.5) == {"first": 3}
    assert await kept_after(daemon, 0.2) == {}
