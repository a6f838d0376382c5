"""The data folder: its lock, its fingerprint key, and the disk that it keeps in reserve."""

import contextlib
import fcntl
import logging
import os
import re
import secrets
import shutil
import sqlite3
from pathlib import Path

from roundabout_sidecar.errors import SetupError

log = logging.getLogger(__name__)

RESERVE_BYTES = 16 << 20
_BYTES_TO_OPEN = 1 << 20
# Well above what the reserve needs, so that the index never takes space that events need.
_BYTES_TO_INDEX = 8 * RESERVE_BYTES


class DataFolder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.database = path / "roundabout.db"
        self.wal = path / "roundabout.db-wal"
        self.index = path / "index.db"
        self.key = path / "fingerprint.key"
        self._reserve = path / "reserve"
        self._lock: int | None = None
        # Once the database is found damaged this says so, and nothing more is written to it.
        self.damage = ""

    def explain(self, error: Exception) -> str:
        """The message for a database error. Sets `damage` if the error shows corruption."""
        if isinstance(error, sqlite3.Error):
            code = getattr(error, "sqlite_errorcode", 0) & 0xFF
            if code not in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB):
                return str(error)
        if not self.damage:
            self.damage = str(damaged(self.database, str(error)))
            log.error("database_damaged", extra={"error": self.damage})
        return self.damage

    def lock(self) -> None:
        """Create the folder if need be, and keep other sidecars out until this process ends."""
        if self._lock is not None:
            return
        try:
            self.path.mkdir(mode=0o700, parents=True, exist_ok=True)
            handle = os.open(self.path, os.O_RDONLY)
        except OSError as error:
            raise self.unusable(error) from None
        try:
            fcntl.flock(handle, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            os.close(handle)
            raise SetupError(f"another sidecar is using the data folder {self.path}") from None
        self._lock = handle

    def unlock(self) -> None:
        if self._lock is not None:
            os.close(self._lock)
            self._lock = None

    def unusable(self, error: OSError) -> SetupError:
        return SetupError(f"cannot write to the data folder {self.path}: {error.strerror}")

    def fingerprint_key(self) -> bytes:
        """Kept beside the database, so that a copy of the log cannot be used to test guesses."""
        try:
            if not self.key.exists():
                self._make_key()
            key = self.key.read_bytes().strip()
        except OSError as error:
            raise self.unusable(error) from None
        if not re.fullmatch(b"[0-9a-f]{64}", key):
            raise SetupError(
                f"{self.key} is damaged: restore it from a backup, or delete it to get a new key,"
                " with which no call will match an earlier one"
            )
        return key

    def _make_key(self) -> None:
        draft = self.key.with_suffix(".new")
        with open(draft, "w", opener=private) as file:
            file.write(secrets.token_hex(32))
            file.flush()
            os.fsync(file.fileno())
        draft.rename(self.key)

    def has_been_served(self) -> bool:
        """These files are created only after the database has its tables."""
        return any(path.exists() for path in (self.key, self.index, self._reserve))

    def take_reserve(self) -> bool:
        """Reserve disk space, if as much again stays free. Returns whether the reserve is held."""
        try:
            if self._reserve.exists() and self._reserve.stat().st_size >= RESERVE_BYTES:
                return True
            if shutil.disk_usage(self.path).free < 2 * RESERVE_BYTES:
                return False
            with open(self._reserve, "wb", opener=private) as file:
                if hasattr(os, "posix_fallocate"):
                    os.posix_fallocate(file.fileno(), 0, RESERVE_BYTES)
                else:
                    file.write(bytes(RESERVE_BYTES))
        except OSError:
            self.release_reserve()
            return False
        return True

    def make_room_to_open(self) -> None:
        """SQLite needs a little disk even to open a database, so free the reserve if it is full."""
        if shutil.disk_usage(self.path).free < _BYTES_TO_OPEN:
            self.release_reserve()

    def release_reserve(self) -> None:
        with contextlib.suppress(OSError):
            self._reserve.unlink()

    def has_room_to_index(self) -> bool:
        return shutil.disk_usage(self.path).free >= _BYTES_TO_INDEX

    def discard_index(self) -> None:
        for suffix in ("-wal", "-shm", ""):
            Path(f"{self.index}{suffix}").unlink(missing_ok=True)

    def size_of(self, suffix: str = "") -> int:
        return _size(f"{self.database}{suffix}")

    def size_of_index(self) -> int:
        return _size(str(self.index))


def damaged(path: Path, fault: str) -> SetupError:
    # SQLite may quote what it could not read.
    fault = fault[:100].encode("unicode_escape").decode()
    return SetupError(
        f"{path} is damaged ({fault}) and is left as it is: restore a backup, or move the data"
        " folder away to start a new log"
    )


def _size(path: str) -> int:
    try:
        return os.stat(path).st_size
    except OSError:
        return 0


def read_only(database: Path) -> str:
    """The URI with which SQLite opens a database without writing to it."""
    return f"{database.resolve().as_uri()}?mode=ro"


def private(path: str, flags: int) -> int:
    return os.open(path, flags, 0o600)
