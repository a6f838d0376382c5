"""Backing up a running sidecar, and serving the copy."""

import json
import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest

from roundabout.v1 import service_pb2 as pb
from tests.server.support import STORED, publish, stored_seqs, timeline
from tests.support.events import Sender


def back_up(sidecar, destination, *flags, check=True):
    return sidecar.cli("backup", destination, "--data-dir", sidecar.data_dir, *flags, check=check)


def restore(sidecar, copy):
    sidecar.stop()
    shutil.rmtree(sidecar.data_dir)
    shutil.copytree(copy, sidecar.data_dir)
    sidecar.start()


def first_frame(sidecar, cursor=""):
    opening = pb.MonitorRequest(subscribe={"cursor": cursor})
    stream = sidecar.stub.Monitor(iter([opening]), timeout=30)
    try:
        # A resumed stream opens with a frame that says only that it is up.
        return next(f for f in stream if f.records.records or not f.HasField("records"))
    finally:
        stream.cancel()


def test_a_copy_made_during_ingest_is_whole_and_private(sidecar, tmp_path):
    worker, copy = Sender(), tmp_path / "copy"
    publish(sidecar, worker.started(), worker.tool_started())
    with ThreadPoolExecutor() as pool:
        copying = pool.submit(back_up, sidecar, copy, "--json")
        while not copying.done():
            assert publish(sidecar, worker.note()) == [STORED]
    made = json.loads(copying.result().stdout)
    assert not list(tmp_path.glob(".backup-*"))
    assert sorted(path.name for path in copy.iterdir()) == ["fingerprint.key", "roundabout.db"]
    assert {path.stat().st_mode & 0o077 for path in (copy, *copy.iterdir())} == {0}

    restore(sidecar, copy)
    assert stored_seqs(sidecar) == list(range(1, made["records"] + 1))
    publish(sidecar, worker.tool_started("c2"))
    first, second = (r.fingerprint for r in timeline(sidecar) if r.type == "worker_tool_started")
    assert first == second


def test_the_originals_cursors_hold_only_up_to_the_backup(sidecar, tmp_path):
    worker = Sender()
    publish(sidecar, worker.started())
    before = first_frame(sidecar).cursor
    back_up(sidecar, tmp_path / "copy")
    publish(sidecar, worker.note("lost"))
    after, exported = first_frame(sidecar).cursor, timeline(sidecar)

    for _ in range(2):
        restore(sidecar, tmp_path / "copy")
        publish(sidecar, worker.note(), worker.note())
        assert first_frame(sidecar, before).records.records[0].position == 2
        assert first_frame(sidecar, after).gap.reason == pb.GAP_REASON_OTHER_LOG
        after = first_frame(sidecar).cursor
    [receipt] = sidecar.stub.Restore(pb.RestoreRequest(records=exported[:1])).receipts
    assert receipt.status == pb.RECEIPT_STATUS_DUPLICATE


@pytest.mark.parametrize(
    ("destination", "log", "cause"),
    [
        ("data", b"", "already exists"),
        ("copy", None, "there is no log"),
        ("copy", b"junk" * 1024, "not a database"),
        ("nowhere/copy", b"", "nowhere to hold the backup"),
    ],
    ids=["taken", "no log", "not a log", "no parent"],
)
def test_a_failed_backup_says_why_and_leaves_nothing(unstarted, destination, log, cause):
    folder = unstarted.data_dir.parent
    unstarted.data_dir.mkdir()
    if log is not None:
        (unstarted.data_dir / "roundabout.db").write_bytes(log)
    before = set(folder.rglob("*"))
    done = back_up(unstarted, folder / destination, check=False)
    [line] = done.stderr.splitlines()
    assert (done.returncode, cause in line) == (1, True), line
    assert set(folder.rglob("*")) == before
