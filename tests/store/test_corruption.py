"""Damage is named in one line, and the damaged files keep every byte."""

import contextlib
import random
import shutil
import sqlite3
import subprocess

import grpc
import pytest

from roundabout.v1.service_pb2 import SearchRequest
from roundabout_sidecar.core.policy import parse_policy
from roundabout_sidecar.engine.clock import SystemClock
from roundabout_sidecar.engine.engine import open_engine
from roundabout_sidecar.errors import SetupError
from roundabout_sidecar.store.folder import DataFolder
from tests.server.support import (
    RETRY_LATER,
    STORED,
    log_events,
    log_lines,
    publish,
    stored_seqs,
)
from tests.support.events import Sender
from tests.support.process import SidecarProcess, eventually

DATABASE, WAL, KEY = "roundabout.db", "roundabout.db-wal", "fingerprint.key"
PAGE = 4096
FRAME = PAGE + 24
COMMITS, NOTES = 6, 10


@pytest.fixture(scope="module")
def folders(tmp_path_factory):
    """The data folder as a kill leaves it, with its commits in the WAL, and as a stop does."""
    root = tmp_path_factory.mktemp("sound")
    sidecar, worker = SidecarProcess(root).start(), Sender()
    try:
        assert publish(sidecar, worker.started()) == [STORED]
        for _ in range(COMMITS):
            notes = [worker.note("marrow " * 100) for _ in range(NOTES)]
            assert publish(sidecar, *notes) == [STORED] * NOTES
        sidecar.kill()
        ignored = shutil.ignore_patterns("index.db*", "reserve")
        shutil.copytree(sidecar.data_dir, root / "killed", ignore=ignored)
        assert sidecar.start().stop() == 0
        shutil.copytree(sidecar.data_dir, root / "stopped", ignore=ignored)
    finally:
        sidecar.kill()
    return root


def contents(folder):
    # The -shm file holds only locks and a cache, which SQLite makes afresh.
    return {path.name: path.read_bytes() for path in folder.iterdir() if "-shm" not in path.name}


def spoil(path, change):
    changed = change(path.read_bytes() if path.exists() else b"")
    path.unlink(missing_ok=True)
    if changed is not None:
        path.write_bytes(changed)


def put(data, at, patch):
    return data[:at] + patch + data[at + len(patch) :]


def flip(data, at):
    return put(data, at, bytes([data[at] ^ 0xFF]))


def zero_page_with(text):
    return lambda data: put(data, data.rindex(text) // PAGE * PAGE, bytes(PAGE))


async def start_and_stop(folder):
    async with open_engine(DataFolder(folder), parse_policy(""), SystemClock(), {}):
        pass


DAMAGE = {
    "a garbage header": ("stopped", DATABASE, lambda data: put(data, 0, b"?" * 100)),
    "a garbage header, with a WAL": ("killed", DATABASE, lambda data: put(data, 0, b"?" * 100)),
    "garbage after the first page": ("stopped", DATABASE, lambda d: d[:PAGE].ljust(len(d), b"?")),
    "no version": ("stopped", DATABASE, lambda data: put(data, 60, bytes(4))),
    "emptied": ("stopped", DATABASE, lambda data: b""),
    "emptied, with a WAL": ("killed", DATABASE, lambda data: b""),
    "deleted, with a WAL": ("killed", DATABASE, lambda data: None),
    "cut to a byte": ("stopped", DATABASE, lambda data: data[:1]),
    "cut by a page": ("stopped", DATABASE, lambda data: data[:-PAGE]),
    "cut by a byte": ("stopped", DATABASE, lambda data: data[:-1]),
    "a zeroed page of workers": ("stopped", DATABASE, zero_page_with(b'"run_id":"r1"')),
    "a zeroed page of new records": ("stopped", DATABASE, zero_page_with(b"marrow")),
    "a flipped state": ("stopped", DATABASE, lambda d: d.replace(b'"run_id":', b'"run_id"\xc5')),
    "a flipped schema": ("stopped", DATABASE, lambda d: d.replace(b"E TABLE r", b"E T\n\xffLE r")),
    "a garbage WAL": ("stopped", WAL, lambda data: b"?" * 10_000),
    "a flipped WAL header": ("killed", WAL, lambda data: flip(data, 17)),
    "a flipped WAL frame": ("killed", WAL, lambda data: flip(data, len(data) // 2)),
    "zeroed WAL frames": ("killed", WAL, lambda data: put(data, len(data) // 2, bytes(2 * FRAME))),
}


@pytest.mark.parametrize("name", DAMAGE)
async def test_damage_stops_the_start_and_is_left_alone(folders, tmp_path, name):
    state, file, change = DAMAGE[name]
    folder = shutil.copytree(folders / state, tmp_path / "data")
    spoil(folder / file, change)
    before = contents(folder)
    with pytest.raises(SetupError) as refused:
        await start_and_stop(folder)
    [line] = str(refused.value).splitlines()
    assert line.startswith(f"{folder / file} is damaged (")
    assert "restore a backup" in line
    assert contents(folder) == before


@pytest.mark.parametrize(
    ("script", "complaint"),
    [
        ("PRAGMA user_version = 99", "a newer Roundabout"),
        ("PRAGMA application_id = 7", "not a Roundabout database"),
        ("DROP TABLE forks", "is damaged"),
        ("UPDATE workers SET state = '[]'", "is damaged"),
    ],
)
async def test_a_wal_is_not_moved_into_a_refused_database(folders, tmp_path, script, complaint):
    edited = shutil.copytree(folders / "killed", tmp_path / "edited")
    with contextlib.closing(sqlite3.connect(edited / DATABASE)) as db:
        db.executescript(script)
        folder = shutil.copytree(edited, tmp_path / "data")
    before = contents(folder)
    with pytest.raises(SetupError, match=complaint):
        await start_and_stop(folder)
    assert contents(folder) == before


async def test_any_page_of_noise_is_refused_untouched_or_does_not_stop_the_start(folders, tmp_path):
    sound = (folders / "stopped" / DATABASE).read_bytes()
    refused = 0
    for at in range(0, len(sound), PAGE):
        folder = shutil.copytree(folders / "stopped", tmp_path / "data")
        noise = random.Random(at).randbytes(PAGE)
        (folder / DATABASE).write_bytes(put(sound, at, noise))
        before = contents(folder)
        try:
            await start_and_stop(folder)
        except SetupError as error:
            refused += 1
            assert "is damaged" in str(error)
            assert contents(folder) == before
        assert (folder / DATABASE).read_bytes()[at : at + PAGE] == noise
        shutil.rmtree(folder)
    assert 0 < refused < len(sound) // PAGE


@pytest.mark.parametrize("damage", [b"", b"0123abcd", bytes(64)])
async def test_a_damaged_key_is_not_replaced(folders, tmp_path, damage):
    folder = shutil.copytree(folders / "stopped", tmp_path / "data")
    (folder / KEY).write_bytes(damage)
    before = contents(folder)
    with pytest.raises(SetupError, match=f"{KEY} is damaged: restore it"):
        await start_and_stop(folder)
    assert contents(folder) == before
    (folder / KEY).unlink()
    await start_and_stop(folder)


def test_serve_says_so_in_one_line(folders, unstarted):
    shutil.copytree(folders / "killed", unstarted.data_dir)
    spoil(unstarted.data_dir / WAL, lambda data: flip(data, len(data) // 2))
    before = contents(unstarted.data_dir)
    done = subprocess.run(unstarted.serve_command(), capture_output=True, text=True, timeout=60)
    [line] = done.stderr.splitlines()
    assert (done.returncode, f"{WAL} is damaged" in line) == (1, True)
    assert contents(unstarted.data_dir) == before


@pytest.mark.parametrize(
    "tear", [lambda data: data[:-100], lambda data: flip(data, len(data) - FRAME - 100)]
)
def test_a_torn_last_commit_is_no_damage(folders, unstarted, tear):
    shutil.copytree(folders / "killed", unstarted.data_dir)
    spoil(unstarted.data_dir / WAL, tear)
    assert len(stored_seqs(unstarted.start())) == 1 + (COMMITS - 1) * NOTES


def test_a_damaged_index_is_built_again_from_the_log(folders, unstarted):
    shutil.copytree(folders / "stopped", unstarted.data_dir)
    index = unstarted.data_dir / "index.db"
    index.write_bytes(b"?" * 10_000)
    unstarted.start()
    found = unstarted.stub.Search(SearchRequest(text="marrow", page_size=100), timeout=30)
    assert len(found.records) == COMMITS * NOTES

    def rebuilt():
        with contextlib.suppress(FileNotFoundError):
            return index.read_bytes().startswith(b"SQLite")

    eventually(rebuilt, timeout=60)
    assert "index_damaged" in log_events(unstarted)


@pytest.mark.parametrize(
    "change",
    [
        lambda data, at: put(data, at // PAGE * PAGE, bytes(PAGE)),
        lambda data, at: put(data, at - 2, b"\xff" * 20),
    ],
)
def test_damage_met_while_running_is_told_once_and_ends_all_writing(folders, unstarted, change):
    folder = shutil.copytree(folders / "stopped", unstarted.data_dir)
    spoil(folder / DATABASE, lambda data: change(data, data.index(b"marrow", len(data) * 3 // 4)))
    database, worker = (folder / DATABASE).read_bytes(), Sender("w2")
    # This leaves a commit in the WAL, unless retention has met the damage already.
    publish(unstarted.start(), worker.started())
    for _ in range(2):
        with pytest.raises(grpc.RpcError, match=r"is damaged .* restore a backup"):
            stored_seqs(unstarted)
    wal = (folder / WAL).read_bytes()
    assert publish(unstarted, worker.note()) == [RETRY_LATER]
    assert "roundabout_storage_ok 0" in unstarted.get("/metrics")
    assert unstarted.stop() == 0
    [told] = [line for line in log_lines(unstarted) if line["event"] == "database_damaged"]
    assert "restore a backup" in told["error"]
    assert ((folder / DATABASE).read_bytes(), (folder / WAL).read_bytes()) == (database, wal)
