"""Runs a command, reports samples of its output, and stops it on a cancel or a deadline."""

import contextlib
import math
import threading
import time

import roundabout
from roundabout_sidecar.terminal import printable
from roundabout_sidecar.wrappers import worker_process
from roundabout_sidecar.wrappers.process.streams import Streams
from roundabout_sidecar.wrappers.process_group import ProcessGroup, in_background, write_all

_EARLY_NOTES = 60
_EARLY_INTERVAL_SECONDS = 1
_LATER_INTERVAL_SECONDS = 10
# How long a slow reader of our output may hold up the exit of a command that was stopped.
_DRAIN_SECONDS = 2


class _Notes:
    """Reports output less often after a while, so that a long flood does not fill the log."""

    def __init__(self, worker: roundabout.Worker, streams: Streams) -> None:
        self._worker = worker
        self._streams = streams
        self._sent = 0
        self._due = 0.0

    def send_if_due(self) -> None:
        if time.monotonic() >= self._due:
            self.send()

    def send(self) -> None:
        if text := self._streams.take_sample():
            self._sent += 1
            pause = (
                _EARLY_INTERVAL_SECONDS if self._sent < _EARLY_NOTES else _LATER_INTERVAL_SECONDS
            )
            self._due = time.monotonic() + pause
            with contextlib.suppress(roundabout.Cancelled):
                self._worker.progress(text)


def run_command(
    worker: roundabout.Worker, command: list[str], timeout: float | None, grace: float
) -> int:
    worker_process.wait_for_supervision(worker)
    streams = Streams()
    environment = worker_process.environment_under(worker)
    group = ProcessGroup(
        command, environment, streams.for_command, grace, streams.controlling_terminal
    )
    notes, cancelled = _Notes(worker, streams), threading.Event()
    worker.on_cancel(group.stop)
    worker.on_cancel(cancelled.set)
    if timeout:
        group.stop(after=timeout)

    def on_wake(number: int | None) -> None:
        streams.on_signal(number)
        notes.send_if_due()

    with streams.relayed():
        status = group.wait(on_wake)
        streams.drain(_DRAIN_SECONDS if group.stopped else math.inf)
    notes.send()
    if not group.stopped:
        worker_process.report_status(worker, status)
    elif cancelled.wait(worker_process.DEADLINE_CANCEL_SECONDS):
        _say_why_stopped(worker_process.cancel_reason(worker))
        worker_process.report_status(worker, status)
    else:
        _say_why_stopped(worker_process.timeout_error(timeout))
        worker_process.report_timeout(worker, timeout)
    return status


def _say_why_stopped(why: object) -> None:
    line = f"roundabout: stopped the command: {printable(str(why))}\n"
    # The command may have filled stderr, and nobody may be reading it.
    in_background(write_all, 2, line.encode()).join(_DRAIN_SECONDS)
