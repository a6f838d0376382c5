"""Starts the scripted upstream, and the proxies that stand in front of it."""

import json
import os
import socket
import subprocess
import sys
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from benchmarks.processes import require_only_loopback
from tests.support.process import ROUNDABOUT, free_address

KEY = "sk-made-up"
CHAT_MODEL, MESSAGES_MODEL = "gpt-4o", "claude-sonnet-4-5"
_START_SECONDS = 600


class Server(NamedTuple):
    pid: int
    # The URLs of the two routes. A gateway's have a place for the worker's name.
    chat: str
    messages: str


@contextmanager
def upstream(folder: Path) -> Iterator[Server]:
    address = free_address()
    command = [sys.executable, "-m", "benchmarks.drivers.upstream", address]
    with _listening(command, address, folder, os.environ) as pid:
        yield Server(pid, f"http://{address}/v1/chat/completions", f"http://{address}/v1/messages")


@contextmanager
def gateway(folder: Path, behind: Server, sidecar: str, *flags: str) -> Iterator[Server]:
    address = free_address()
    command = [*ROUNDABOUT, "gateway", "--listen", address, "--address", sidecar, *flags]
    for name in ("openai", "anthropic", "gemini"):
        command += ["--upstream", f"{name}={_origin(behind)}"]
    with _listening(command, address, folder, os.environ | {"XDG_STATE_HOME": str(folder)}) as pid:
        base = f"http://{address}/w/{{worker}}"
        yield Server(pid, f"{base}/openai/v1/chat/completions", f"{base}/anthropic/v1/messages")


@contextmanager
def litellm(folder: Path, behind: Server, python: str) -> Iterator[Server]:
    """One worker, no database, no callbacks, and its standard routes."""
    require_only_loopback()
    routes = {
        CHAT_MODEL: {"model": f"openai/{CHAT_MODEL}", "api_base": f"{_origin(behind)}/v1"},
        MESSAGES_MODEL: {"model": f"anthropic/{MESSAGES_MODEL}", "api_base": _origin(behind)},
    }
    models = [
        {"model_name": name, "litellm_params": route | {"api_key": KEY}}
        for name, route in routes.items()
    ]
    config = folder / "litellm.yaml"
    config.write_text(json.dumps({"model_list": models, "litellm_settings": {"telemetry": False}}))
    address = free_address()
    host, port = address.split(":")
    command = [str(Path(python).with_name("litellm")), "--config", str(config)]
    command += ["--host", host, "--port", port]
    # None of the user's own settings or keys.
    env = {
        "PATH": os.environ["PATH"],
        "HOME": str(folder),
        "LITELLM_MODE": "PRODUCTION",
        "LITELLM_LOG": "ERROR",
        "LITELLM_LOCAL_MODEL_COST_MAP": "True",
        "LITELLM_MASTER_KEY": KEY,
    }
    with _listening(command, address, folder, env) as pid:
        yield Server(pid, f"http://{address}/v1/chat/completions", f"http://{address}/v1/messages")


def _origin(server: Server) -> str:
    return server.chat.partition("/v1/")[0]


@contextmanager
def _listening(
    command: Sequence[str], address: str, folder: Path, env: Mapping[str, str]
) -> Iterator[int]:
    host, port = address.split(":")
    log, deadline = folder / f"{port}.log", time.monotonic() + _START_SECONDS
    with log.open("w") as output:
        process = subprocess.Popen(command, env=env, stdout=output, stderr=output)
    try:
        while True:
            with socket.socket() as probe:
                if probe.connect_ex((host, int(port))) == 0:
                    break
            if process.poll() is not None or time.monotonic() > deadline:
                sys.exit(f"{' '.join(command)} ended or stalled:\n{log.read_text()[-4000:]}")
            time.sleep(0.05)
        yield process.pid
    finally:
        process.kill()
        process.wait()
