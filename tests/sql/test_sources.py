import gzip
import sqlite3
from contextlib import closing

import pytest

from roundabout.v1 import service_pb2
from tests.support.events import Sender


def change(database, script):
    with closing(sqlite3.connect(database)) as db:
        db.executescript(script)


@pytest.fixture
def copy(recorded, indexed, tmp_path):
    """The recorded data folder, as a sidecar leaves it when it stops."""
    for name in ("roundabout.db", "index.db"):
        with (
            closing(sqlite3.connect(recorded.data_dir / name)) as source,
            closing(sqlite3.connect(tmp_path / name)) as target,
        ):
            source.backup(target)
    return tmp_path


def test_a_folder_at_rest_is_left_as_it_was(query, copy):
    before = {path: path.read_bytes() for path in copy.iterdir()}
    assert query.on("--data-dir", copy).everything() == query.everything()
    assert {path: path.read_bytes() for path in copy.iterdir()} == before


def test_indexed_records_are_not_decoded(query, copy):
    change(copy / "roundabout.db", "UPDATE records SET body = x''")
    assert query.on("--data-dir", copy).everything() == query.everything()


@pytest.mark.parametrize(
    "script",
    [
        "DELETE FROM facts WHERE position > 6; UPDATE meta SET value = 6 WHERE name = 'through'",
        "DELETE FROM facts; UPDATE meta SET value = 'other' WHERE name = 'log_id'",
        "DELETE FROM facts; UPDATE meta SET value = 0 WHERE name = 'version'",
        "DELETE FROM facts; UPDATE meta SET value = 9999 WHERE name = 'through'",
    ],
    ids=["behind", "foreign", "outdated", "ahead"],
)
def test_the_log_stands_in_for_the_index(query, copy, script):
    change(copy / "index.db", script)
    assert query.on("--data-dir", copy).everything() == query.everything()


def test_a_damaged_or_missing_index_changes_nothing(query, copy):
    expected = query.everything()
    (copy / "index.db").write_bytes(b"junk" * 999)
    assert query.on("--data-dir", copy).everything() == expected
    (copy / "index.db").unlink()
    assert query.on("--data-dir", copy).everything() == expected


def test_an_unusable_folder_gets_one_line(query, copy):
    assert "there is no log in" in query.on("--data-dir", copy / "absent").failure("FROM calls")
    change(copy / "roundabout.db", "PRAGMA user_version = 999")
    assert "newer Roundabout" in query.on("--data-dir", copy).failure("FROM calls")
    (copy / "roundabout.db").write_bytes(b"junk" * 999)
    assert "not a database" in query.on("--data-dir", copy).failure("FROM calls")


def test_exports_give_the_same_views_and_overlaps_count_once(query, recorded, tmp_path):
    (tmp_path / "r1.jsonl").write_text(recorded.cli("export", "--run", "r1").stdout)
    (tmp_path / "all.jsonl.gz").write_bytes(gzip.compress(recorded.cli("export").stdout.encode()))
    exported = query.on("--from", tmp_path / "*.jsonl*")
    assert exported.everything() == query.everything()
    assert exported("FROM records ORDER BY position") == query("FROM records ORDER BY position")


def test_parquet_gives_the_same_views(query, recorded, tmp_path):
    recorded.cli("export", "--format", "parquet", "--output", tmp_path / "all.parquet")
    assert query.on("--from", tmp_path / "all.parquet").everything() == query.everything()


def test_causes_join_within_a_log(query, start_sidecar, tmp_path):
    for tool, end in (("one", Sender.tool_completed), ("two", Sender.tool_failed)):
        sidecar, sender = start_sidecar(), Sender()
        events = [sender.tool_started(tool=tool), end(sender)]
        sidecar.stub.Publish(service_pb2.PublishRequest(events=events))
        (tmp_path / tool).write_text(sidecar.cli("export").stdout)
    both = query.on("--from", tmp_path / "one", "--from", tmp_path / "two")
    rows = both("SELECT tool, outcome FROM calls ORDER BY tool")
    assert rows == [{"tool": "one", "outcome": "completed"}, {"tool": "two", "outcome": "failed"}]


def test_a_bad_export_is_named(query, recorded, tmp_path):
    assert "no file matches" in query.on("--from", tmp_path / "*.jsonl").failure("FROM calls")
    first, second, *_ = recorded.cli("export").stdout.splitlines()
    (tmp_path / "cut.jsonl").write_text(f"{first}\n{second[:40]}")
    assert "cut.jsonl:2" in query.on("--from", tmp_path / "cut.jsonl").failure("FROM calls")
    (tmp_path / "chat.jsonl").write_text('{"messages": [{"role": "user", "content": "hi"}]}')
    assert "chat.jsonl:1" in query.on("--from", tmp_path / "chat.jsonl").failure("FROM calls")
