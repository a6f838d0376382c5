"""A durable cursor reads each record at least once, across restarts and retention."""

import asyncio

import pytest

from roundabout_sidecar.store.backup import back_up
from roundabout_sidecar.store.folder import DataFolder
from tests.support.daemon import PATIENCE
from tests.support.events import Sender

YEAR = 365 * 86400 * 1_000_000


def notes(records):
    return [each.event.progress.note.text for each in records if each.type == "worker_note"]


async def write(daemon, run_id, *texts):
    """A finished run with these notes. Returns its last position."""
    sender = Sender(run_id=run_id)
    await daemon.store(sender.started(), *map(sender.note, texts), sender.result())
    return (await daemon.records())[-1].position


async def expire(daemon):
    await daemon.engine.retention.settled()
    daemon.clock.monotonic += YEAR
    daemon.engine.retention.wake()
    await daemon.engine.retention.settled()


@pytest.fixture
async def cursor(daemon):
    return await daemon.engine.cursors.open("sink")


async def test_a_commit_wakes_it_and_a_page_repeats_until_it_is_passed(daemon, cursor):
    waiting = asyncio.create_task(cursor.wait())
    await daemon.settle()
    assert not waiting.done()
    last = await write(daemon, "r1", "one")
    await asyncio.wait_for(waiting, PATIENCE)
    assert cursor.lag == last

    page = await cursor.read()
    assert notes(page.records) == notes((await cursor.read()).records) == ["one"]
    await cursor.advance(page.reached)
    assert (cursor.lag, (await cursor.read()).records) == (0, [])


async def test_pages_cover_a_long_log_in_order(daemon, cursor):
    texts = [str(number) for number in range(600)]
    await write(daemon, "r1", *texts)
    pages = []
    while cursor.lag:
        pages.append(await cursor.read())
        await cursor.advance(pages[-1].reached)
    assert len(pages) > 1
    assert [text for page in pages for text in notes(page.records)] == texts


async def test_each_name_resumes_at_its_own_position_after_a_restart(daemon, cursor):
    for text in ("one", "two"):
        await cursor.advance(await write(daemon, text, text))
    await write(daemon, "three", "three")
    await daemon.restart()
    for name, unread in {"sink": ["three"], "other": ["one", "two", "three"]}.items():
        reopened = await daemon.engine.cursors.open(name)
        assert notes((await reopened.read()).records) == unread


async def test_a_crash_repeats_only_what_was_passed_since_the_last_save(daemon, cursor, tmp_path):
    await cursor.advance(await write(daemon, "one", "one"))
    await daemon.advance(1)
    for text in ("two", "three"):
        await cursor.advance(await write(daemon, text, text))
    # A copy made now holds what a crash would leave.
    back_up(daemon.folder, tmp_path / "copy")
    daemon.folder = DataFolder(tmp_path / "copy")
    await daemon.restart()
    reopened = await daemon.engine.cursors.open("sink")
    assert notes((await reopened.read()).records) == ["three"]


async def test_retention_removes_only_what_every_open_cursor_has_passed(daemon, cursor):
    first, second = await write(daemon, "r1", "one"), await write(daemon, "r2", "two")
    await (await daemon.engine.cursors.open("ahead")).advance(second)
    await expire(daemon)
    assert notes(await daemon.records()) == ["one", "two"]

    await cursor.advance(first)
    await expire(daemon)
    kept = await daemon.records()
    assert ({record.run_id for record in kept}, notes(kept)) == ({"r2"}, ["two"])

    await daemon.engine.cursors.close(cursor)
    await expire(daemon)
    assert await daemon.records() == []


async def test_retention_waits_for_it_from_the_first_pass_after_a_restart(daemon, cursor):
    await cursor.advance(await write(daemon, "r1", "one"))
    await write(daemon, "r2", "two")
    daemon.cursor_names = ["sink"]
    daemon.clock.monotonic += YEAR
    await daemon.restart()
    await daemon.engine.retention.settled()
    assert notes(await daemon.records()) == ["two"]
