"""Copying a data folder while a sidecar may be writing to it."""

import contextlib
import os
import shutil
import sqlite3
import tempfile
from pathlib import Path
from typing import NamedTuple

from roundabout_sidecar.errors import SetupError
from roundabout_sidecar.store import schema
from roundabout_sidecar.store.folder import DataFolder, private, read_only


class Backup(NamedTuple):
    records: int
    position: int
    size_bytes: int


def back_up(source: DataFolder, destination: Path) -> Backup:
    """The copy is made beside the destination, and renamed only once it is complete."""
    if not source.database.is_file():
        raise SetupError(f"there is no log in {source.path}; name the folder with --data-dir")
    if os.path.lexists(destination):
        raise SetupError(f"{destination} already exists")
    if not os.path.isdir(destination.parent):
        raise SetupError(f"there is no folder {destination.parent} to hold the backup")
    try:
        with tempfile.TemporaryDirectory(prefix=".backup-", dir=destination.parent) as scratch:
            copy = DataFolder(Path(scratch, "copy"))
            copy.path.mkdir(mode=0o700)
            backup = _copy_log(source, copy)
            if source.key.exists():
                with open(source.key, "rb") as key, open(copy.key, "wb", opener=private) as file:
                    shutil.copyfileobj(key, file)
            _sync(*copy.path.iterdir(), copy.path)
            # A rename refuses to replace a file, or a folder that has anything in it.
            copy.path.rename(destination)
        _sync(destination.parent)
    except (OSError, sqlite3.Error) as error:
        cause = error.strerror if isinstance(error, OSError) else error
        raise SetupError(f"cannot back up {source.path} to {destination}: {cause}") from None
    return backup


def _copy_log(source: DataFolder, copy: DataFolder) -> Backup:
    open(copy.database, "xb", opener=private).close()
    uri = read_only(source.database)
    with contextlib.closing(sqlite3.connect(copy.database, isolation_level=None)) as db:
        with contextlib.closing(sqlite3.connect(uri, uri=True)) as original:
            [(version, application, tables)] = original.execute(schema.IDENTIFY)
            schema.check(version, application, tables, str(source.database))
            # In one step, because a backup made in several restarts at each commit.
            original.backup(db)
        [(verdict,)] = db.execute("PRAGMA quick_check(1)")
        if verdict != "ok":
            raise SetupError(f"{source.database} is damaged: {' '.join(verdict.split())}")
        db.execute("REPLACE INTO meta VALUES ('copied', TRUE)")
        [(records, position)] = db.execute(
            """SELECT (SELECT count(*) FROM records),
                      coalesce((SELECT seq FROM sqlite_sequence WHERE name = 'records'), 0)"""
        )
    return Backup(records, position, copy.size_of())


def _sync(*paths: Path) -> None:
    for path in paths:
        handle = os.open(path, os.O_RDONLY)
        try:
            os.fsync(handle)
        finally:
            os.close(handle)
