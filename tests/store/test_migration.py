import contextlib
import sqlite3

import pytest

from roundabout_sidecar.errors import SetupError
from roundabout_sidecar.store import schema
from roundabout_sidecar.store.folder import DataFolder
from roundabout_sidecar.store.log import Log
from tests.server.support import STORED, publish, stored_seqs
from tests.support.events import Sender

CURRENT = schema.MIGRATIONS
ADD_COLUMN = "ALTER TABLE records ADD COLUMN later TEXT DEFAULT 'new'"


@pytest.fixture
def folder(sidecar):
    worker = Sender()
    assert publish(sidecar, worker.started(), worker.note()) == [STORED] * 2
    sidecar.stop()
    return DataFolder(sidecar.data_dir)


async def open_with(folder, monkeypatch, *scripts):
    monkeypatch.setattr(schema, "MIGRATIONS", (*CURRENT, *scripts))
    try:
        await (await Log.open(folder)).close()
    finally:
        folder.unlock()


def rows(folder, sql):
    with contextlib.closing(sqlite3.connect(folder.database)) as db:
        return db.execute(sql).fetchall()


async def test_a_later_script_runs_once_and_keeps_the_data(folder, monkeypatch):
    before = rows(folder, "SELECT * FROM records")
    assert len(before) == 2
    for _ in range(2):
        await open_with(folder, monkeypatch, ADD_COLUMN)
    assert rows(folder, "SELECT * FROM records") == [(*row, "new") for row in before]
    assert rows(folder, "PRAGMA user_version") == [(len(CURRENT) + 1,)]


async def test_a_failed_upgrade_leaves_what_the_old_release_can_run(sidecar, folder, monkeypatch):
    before = folder.database.read_bytes()
    with pytest.raises(SetupError, match="no such table: absent"):
        await open_with(folder, monkeypatch, ADD_COLUMN, "DELETE FROM records; DROP TABLE absent")
    assert folder.database.read_bytes() == before
    assert stored_seqs(sidecar.start()) == [1, 2]
