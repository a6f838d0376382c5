"""Reading the policy file, and following changes to it."""

import asyncio
import contextlib
import logging
import os
from pathlib import Path

from roundabout_sidecar.core.errors import SetupError
from roundabout_sidecar.core.policy import Policy, parse_policy
from roundabout_sidecar.engine.engine import Engine
from roundabout_sidecar.intake.intake import Intake

log = logging.getLogger(__name__)

_CHECK_SECONDS = 1


def read_policy(path: Path | None) -> Policy:
    """Raises SetupError, naming the file and the key."""
    if path is None:
        return Policy()
    try:
        policy = parse_policy(path.read_text(encoding="utf-8-sig"))
        # Only intake can tell whether the redaction patterns compile.
        Intake(policy, b"trial", os.environ)
    except OSError as error:
        raise SetupError(f"cannot read {path}: {error.strerror}") from None
    except UnicodeError:
        raise SetupError(f"{path}: TOML must be saved as UTF-8") from None
    except SetupError as error:
        raise SetupError(f"{path}: {error}") from None
    return policy


class PolicyFile:
    def __init__(self, path: Path | None) -> None:
        self._path = path
        self._version = self._stat()
        self._asked = asyncio.Event()
        self.policy = read_policy(path)

    def ask_reload(self) -> None:
        self._asked.set()

    async def follow(self, engine: Engine) -> None:
        previous = self._version
        while self._path:
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(self._asked.wait(), _CHECK_SECONDS)
            # A file that is still being written is often valid, and must not take effect.
            version = self._stat()
            settled, previous = version == previous, version
            if self._asked.is_set() or (settled and version != self._version):
                self._asked.clear()
                self._version = version
                await self._reload(engine)

    async def _reload(self, engine: Engine) -> None:
        try:
            self.policy = read_policy(self._path)
        except SetupError as error:
            log.error("policy_rejected", extra={"error": str(error)})
        else:
            await engine.set_policy(self.policy)
            log.info("policy_reloaded")

    def _stat(self) -> tuple[int, int, int] | None:
        # The inode is what changes when Kubernetes swaps a ConfigMap's link.
        with contextlib.suppress(OSError):
            if self._path:
                found = self._path.stat()
                return found.st_ino, found.st_mtime_ns, found.st_size
        return None
