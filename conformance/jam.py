"""Makes a sidecar answer RETRY_LATER, by holding its database's write lock."""

import sqlite3

from conformance.driver import PATIENCE_SECONDS
from tests.support.process import SidecarProcess


class Jam:
    def __init__(self, sidecar: SidecarProcess) -> None:
        self._log = sidecar.log
        self._logged_before = self._log.stat().st_size
        self._database = sqlite3.connect(sidecar.data_dir / "roundabout.db", PATIENCE_SECONDS)
        self._database.execute("BEGIN IMMEDIATE")

    def has_refused(self) -> bool:
        return b"commit_failed" in self._log.read_bytes()[self._logged_before :]

    def release(self) -> None:
        self._database.close()
