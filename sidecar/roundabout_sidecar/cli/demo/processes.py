"""Starts and stops the demo's child processes. Each logs to a file in the demo's folder."""

import ctypes
import json
import os
import signal
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from roundabout_sidecar.errors import SetupError

_ANY_PORT = "127.0.0.1:0"
_START_SECONDS = 30
_STOP_SECONDS = 5
_PR_SET_PDEATHSIG = 1


class Addresses(NamedTuple):
    grpc: str
    web: str
    ops: str


@contextmanager
def start_sidecar(folder: Path, stuck_seconds: int) -> Iterator[Addresses]:
    policy = f'[stuck]\ntool_seconds = {stuck_seconds}\nladder = ["interrupt"]\n'
    (folder / "policy.toml").write_text(policy)
    command = [
        *("roundabout_sidecar", "serve", "--data-dir", "data", "--config", "policy.toml"),
        *("--grpc", _ANY_PORT, "--web", _ANY_PORT, "--ops", _ANY_PORT, "--drain-seconds", "0"),
    ]
    with start_process(folder, "sidecar", command, {}) as process:
        deadline = time.monotonic() + _START_SECONDS
        while not (addresses := _ready_addresses(folder)):
            if process.poll() is not None or time.monotonic() > deadline:
                raise SetupError(f"the sidecar did not start{last_log_line(folder, 'sidecar')}")
            time.sleep(0.02)
        yield addresses


def _ready_addresses(folder: Path) -> Addresses | None:
    for line in _log_lines(folder, "sidecar"):
        with suppress(ValueError):
            match json.loads(line):
                case {"event": "ready", "grpc": grpc, "web": web, "ops": ops}:
                    return Addresses(grpc, web, ops)
    return None


@contextmanager
def start_process(
    folder: Path, name: str, module_and_arguments: list[str], settings: dict[str, str]
) -> Iterator[subprocess.Popen[bytes]]:
    # The user's ROUNDABOUT_ variables are meant for another sidecar.
    environment = {k: v for k, v in os.environ.items() if not k.startswith("ROUNDABOUT_")}
    with (folder / f"{name}.log").open("wb") as log:
        process = subprocess.Popen(
            [sys.executable, "-m", *module_and_arguments],
            cwd=folder,
            env=environment | settings,
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            start_new_session=True,
            preexec_fn=_die_with_parent if sys.platform == "linux" else None,
        )
    try:
        yield process
    finally:
        try:
            process.terminate()
            with suppress(subprocess.TimeoutExpired):
                process.wait(_STOP_SECONDS)
        finally:
            process.kill()
            process.wait()


def _die_with_parent() -> None:
    """Ends the child even if the demo gets SIGKILL and cannot clean up."""
    ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)


def _log_lines(folder: Path, name: str) -> list[str]:
    return (folder / f"{name}.log").read_text(errors="replace").splitlines()


def last_log_line(folder: Path, name: str) -> str:
    lines = _log_lines(folder, name)
    return f": {lines[-1]}" if lines else ""
