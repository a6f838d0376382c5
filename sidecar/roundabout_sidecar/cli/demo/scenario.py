"""Runs the demo from start to end, and checks that it went as intended."""

import http.client
import os
import select
import tempfile
import termios
from contextlib import ExitStack, closing, suppress
from pathlib import Path

from rich.console import Console

from roundabout.v1.record_pb2 import OUTCOME_CANCELLED, OUTCOME_SUCCESS
from roundabout_sidecar.cli.client import CALL_SECONDS, connect
from roundabout_sidecar.cli.demo import workers
from roundabout_sidecar.cli.demo.processes import last_log_line, start_process, start_sidecar
from roundabout_sidecar.cli.demo.supervisor import Observed, supervise
from roundabout_sidecar.cli.demo.workers import HEALTHY, HUNG, LOOPING, RUN_ID
from roundabout_sidecar.errors import SetupError
from roundabout_sidecar.terminal import say

_STUCK_SECONDS = 4
# On a terminal the demo runs this many times slower, so that it can be followed.
_SLOWNESS = 3
_LEAD_IN_SECONDS = 8
LINGER_SECONDS = 120
# For each worker: how it should end, and the alerts of which it should raise one.
_EXPECTED = {
    HEALTHY: (OUTCOME_SUCCESS, set()),
    HUNG: (OUTCOME_SUCCESS, {"stuck"}),
    LOOPING: (OUTCOME_CANCELLED, {"loop"}),
}
_METRICS = (
    "roundabout_workers_finished_total",
    "roundabout_alerts_total",
    "roundabout_tool_calls_total",
)


def run(linger: int | None) -> None:
    watched = os.isatty(0) and os.isatty(1)
    slowness = _SLOWNESS if watched else 1
    if linger is None:
        linger = LINGER_SECONDS if watched else 0
    with ExitStack() as cleanup:
        folder = Path(cleanup.enter_context(tempfile.TemporaryDirectory(prefix="roundabout-")))
        address, web, ops = cleanup.enter_context(start_sidecar(folder, _STUCK_SECONDS * slowness))
        say(
            f"A sidecar is listening on {address}.",
            f"Policy: a call open for {_STUCK_SECONDS * slowness} s is stuck, and is interrupted. "
            "Loops are judged by the defaults.",
            "",
            f"Watch in a browser:  http://{web}/",
            f"or in a terminal:    roundabout top --address {address}",
            "",
        )
        if watched:
            notice = f"Three workers start in {_LEAD_IN_SECONDS} s, or when you press Enter."
            _pause(notice, _LEAD_IN_SECONDS, until_enter=True)
        settings = {"ROUNDABOUT_ADDRESS": address, workers.SLOWNESS_VARIABLE: str(slowness)}
        for name in _EXPECTED:
            cleanup.enter_context(start_process(folder, name, [workers.__name__, name], settings))
        with connect(address) as sidecar:
            observations = supervise(sidecar, RUN_ID, _EXPECTED, Console())
        for name, observed in observations.items():
            if mismatch := _mismatch(name, observed):
                raise SetupError(
                    f"the demo went wrong: {name} {mismatch}{last_log_line(folder, name)}"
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


def _mismatch(name: str, observed: Observed) -> str:
    outcome, alerts = _EXPECTED[name]
    if observed.ending is None:
        return "never ended"
    if observed.ending.ending.outcome != outcome or observed.ending.ending.inferred:
        return f"ended unexpectedly ({observed.ending.preview})"
    if not (alerts.intersection(observed.alerts) if alerts else not observed.alerts):
        return f"raised {', '.join(observed.alerts) or 'no alert'}"
    return ""


def _metrics(ops: str) -> list[str]:
    """The demo's series that are not zero."""
    with closing(http.client.HTTPConnection(ops, timeout=CALL_SECONDS)) as connection:
        connection.request("GET", "/metrics")
        lines = connection.getresponse().read().decode().splitlines()
    nonzero = [line for line in lines if line.startswith(_METRICS) and float(line.split()[-1])]
    for metric in _METRICS:
        if not any(line.startswith(metric) for line in nonzero):
            raise SetupError(f"the demo went wrong: {metric} counted nothing")
    return nonzero
