"""`roundabout demo`."""

import ctypes
import http.client
import json
import os
import select
import signal
import subprocess
import sys
import tempfile
import termios
import time
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path
from typing import Annotated, NamedTuple

import typer
from rich.console import Console

from roundabout.v1.record_pb2 import OUTCOME_CANCELLED, OUTCOME_SUCCESS
from roundabout_sidecar.cli import demo_workers
from roundabout_sidecar.cli.client import connect
from roundabout_sidecar.cli.demo_supervisor import Story, supervise
from roundabout_sidecar.cli.demo_workers import HEALTHY, HUNG, LOOPING, RUN_ID
from roundabout_sidecar.cli.output import say
from roundabout_sidecar.errors import SetupError

_STUCK_SECONDS = 4
# For someone who is watching.
_SLOWNESS = 3
_LEAD_IN_SECONDS = 8
_LINGER_SECONDS = 120
# For each worker: how it should end, and the alerts of which it should raise one.
_EXPECTED = {
    HEALTHY: (OUTCOME_SUCCESS, set()),
    HUNG: (OUTCOME_CANCELLED, {"stuck"}),
    LOOPING: (OUTCOME_CANCELLED, {"loop"}),
}
_METRICS = (
    "roundabout_workers_finished_total",
    "roundabout_alerts_total",
    "roundabout_tool_calls_total",
)
_ANY_PORT = "127.0.0.1:0"
_START_SECONDS = 30
_STOP_SECONDS = 5
_PR_SET_PDEATHSIG = 1


class _Addresses(NamedTuple):
    grpc: str
    web: str
    ops: str


def demo(
    linger: Annotated[
        int | None,
        typer.Option(
            metavar="SECONDS",
            min=0,
            max=86400,
            show_default=False,
            help=f"Stay up this long at the end. By default {_LINGER_SECONDS} on a terminal, "
            "otherwise 0.",
        ),
    ] = None,
) -> None:
    """Start a sidecar and three workers (healthy, hung, looping), and supervise them."""
    for number in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, lambda number, _: sys.exit(128 + number))
    watched = os.isatty(0) and os.isatty(1)
    slowness = _SLOWNESS if watched else 1
    if linger is None:
        linger = _LINGER_SECONDS if watched else 0
    with ExitStack() as cleanup:
        folder = Path(cleanup.enter_context(tempfile.TemporaryDirectory(prefix="roundabout-")))
        address, web, ops = cleanup.enter_context(_sidecar(folder, _STUCK_SECONDS * slowness))
        say(
            f"A sidecar is listening on {address}.",
            f"Policy: a call open for {_STUCK_SECONDS * slowness} s is stuck, "
            "and loops are judged by the defaults.",
            "",
            f"Watch in a browser:  http://{web}/",
            f"or in a terminal:    roundabout top --address {address}",
            "",
        )
        if watched:
            notice = f"Three workers start in {_LEAD_IN_SECONDS} s, or when you press Enter."
            _pause(notice, _LEAD_IN_SECONDS, until_enter=True)
        settings = {"ROUNDABOUT_ADDRESS": address, demo_workers.SLOWNESS_VARIABLE: str(slowness)}
        for name in _EXPECTED:
            cleanup.enter_context(_process(folder, name, [demo_workers.__name__, name], settings))
        with connect(address) as sidecar:
            stories = supervise(sidecar, RUN_ID, _EXPECTED, Console())
        for name, story in stories.items():
            if surprise := _surprise(name, story):
                raise SetupError(
                    f"the demo went wrong: {name} {surprise}{_last_words(folder, name)}"
                )
        say("", f"From http://{ops}/metrics:", *(f"  {line}" for line in _metrics(ops)))
        if linger:
            keys = "Enter or Ctrl-C" if watched else "Ctrl-C"
            notice = f"The run stays at http://{web}/runs for {linger} s. {keys} ends the demo."
            say("")
            with suppress(KeyboardInterrupt):
                _pause(notice, linger, until_enter=watched)
    say("", "Next: run `roundabout serve`, start your own worker, and see it in `roundabout ps`.")


def _pause(notice: str, seconds: int, *, until_enter: bool) -> None:
    if until_enter:
        # An Enter that came too late for the last pause must not cut this one short.
        termios.tcflush(0, termios.TCIFLUSH)
    say(notice)
    if select.select([0] if until_enter else [], [], [], seconds)[0]:
        os.read(0, 4096)


def _surprise(name: str, story: Story) -> str:
    outcome, alerts = _EXPECTED[name]
    if story.ending is None:
        return "never ended"
    if story.ending.ending.outcome != outcome or story.ending.ending.inferred:
        return f"ended unexpectedly ({story.ending.preview})"
    if not (alerts.intersection(story.alerts) if alerts else not story.alerts):
        return f"raised {', '.join(story.alerts) or 'no alert'}"
    return ""


def _metrics(ops: str) -> list[str]:
    """The demo's series that have moved."""
    with closing(http.client.HTTPConnection(ops, timeout=_START_SECONDS)) as connection:
        connection.request("GET", "/metrics")
        lines = connection.getresponse().read().decode().splitlines()
    moved = [line for line in lines if line.startswith(_METRICS) and float(line.split()[-1])]
    for metric in _METRICS:
        if not any(line.startswith(metric) for line in moved):
            raise SetupError(f"the demo went wrong: {metric} counted nothing")
    return moved


@contextmanager
def _sidecar(folder: Path, stuck_seconds: int) -> Iterator[_Addresses]:
    (folder / "policy.toml").write_text(f"[stuck]\ntool_seconds = {stuck_seconds}\n")
    command = [
        *("roundabout_sidecar", "serve", "--data-dir", "data", "--config", "policy.toml"),
        *("--grpc", _ANY_PORT, "--web", _ANY_PORT, "--ops", _ANY_PORT, "--drain-seconds", "0"),
    ]
    with _process(folder, "sidecar", command, {}) as process:
        deadline = time.monotonic() + _START_SECONDS
        while not (addresses := _ready_addresses(folder)):
            if process.poll() is not None or time.monotonic() > deadline:
                raise SetupError(f"the sidecar did not start{_last_words(folder, 'sidecar')}")
            time.sleep(0.02)
        yield addresses


def _ready_addresses(folder: Path) -> _Addresses | None:
    for line in _log_lines(folder, "sidecar"):
        with suppress(ValueError):
            match json.loads(line):
                case {"event": "ready", "grpc": grpc, "web": web, "ops": ops}:
                    return _Addresses(grpc, web, ops)
    return None


@contextmanager
def _process(
    folder: Path, name: str, module_and_arguments: list[str], settings: dict[str, str]
) -> Iterator[subprocess.Popen[bytes]]:
    # The user's own settings are about another sidecar.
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
    """Covers the one exit that leaves no chance to clean up: SIGKILL."""
    ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)


def _log_lines(folder: Path, name: str) -> list[str]:
    return (folder / f"{name}.log").read_text(errors="replace").splitlines()


def _last_words(folder: Path, name: str) -> str:
    lines = _log_lines(folder, name)
    return f": {lines[-1]}" if lines else ""
