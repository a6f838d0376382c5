"""Noticing that a file of settings has changed."""

import asyncio
import contextlib
from collections.abc import AsyncIterator
from pathlib import Path

_CHECK_SECONDS = 1


class FollowedFile:
    def __init__(self, path: Path | None) -> None:
        self.path = path
        self._version = self._stat()
        self._asked = asyncio.Event()

    def ask_reload(self) -> None:
        self._asked.set()

    async def changes(self) -> AsyncIterator[None]:
        previous = self._version
        while self.path:
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(self._asked.wait(), _CHECK_SECONDS)
            # A file that is still being written is often valid, and must not take effect.
            version = self._stat()
            settled, previous = version == previous, version
            if self._asked.is_set() or (settled and version != self._version):
                self._asked.clear()
                self._version = version
                yield

    def _stat(self) -> tuple[int, int, int] | None:
        # The inode is what changes when Kubernetes swaps a ConfigMap's or a Secret's link.
        with contextlib.suppress(OSError):
            if self.path:
                found = self.path.stat()
                return found.st_ino, found.st_mtime_ns, found.st_size
        return None
