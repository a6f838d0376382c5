"""Runs a command, reports samples of its output, and stops it on a cancel or a deadline."""

import contextlib
import math
import threading
import time
from collections.abc import Callable, Mapping

import roundabout
from roundabout_sidecar.wrappers import worker_process
from roundabout_sidecar.wrappers.own_limits import DEADLINE_STEP_SECONDS, Deadline
from roundabout_sidecar.wrappers.process.forced_cancels import ForcedCancels
from roundabout_sidecar.wrappers.process.streams import Streams
from roundabout_sidecar.wrappers.process_group import ProcessGroup, in_background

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


class OverBudget(Exception):
    """The wrapper's own count refused a model call. The class's name is recorded."""


class Command:
    """Starts the command. Make it and wait for it on the main thread."""

    def __init__(
        self,
        worker: roundabout.Worker,
        command: list[str],
        environment: Mapping[str, str],
        timeout: float | None,
        grace: float,
    ) -> None:
        worker_process.wait_for_supervision(worker)
        self._worker = worker
        self._streams = streams = Streams()
        self._group = ProcessGroup(
            command, environment, streams.for_command, grace, streams.controlling_terminal
        )
        self._cancelled = threading.Event()
        self._refusal: OverBudget | None = None
        self._forced = ForcedCancels(worker, self._group, grace)
        self._deadline = Deadline(worker, timeout) if timeout else None
        if self._deadline:
            in_background(self._stop_at, self._deadline)

    def _stop_at(self, deadline: Deadline) -> None:
        deadline.wait()
        self._stop()

    def _stop(self, after: float = 0) -> None:
        self._forced.note_processes()
        self._group.stop(after)

    def wait(
        self,
        delay: Callable[[], float] = lambda: 0,
        refusal: Callable[[], str | None] = lambda: None,
    ) -> int:
        """A cancel or a `refusal` stops it, once it has had `delay` seconds to exit by itself."""
        worker, group, streams = self._worker, self._group, self._streams
        notes = _Notes(worker, streams)
        worker.on_cancel(lambda: self._stop(after=delay()))
        worker.on_cancel(self._cancelled.set)

        def check_refusal() -> None:
            if not self._refusal and (reason := refusal()):
                self._refusal = OverBudget(reason)
                self._stop(after=delay())

        def on_wake(number: int | None) -> None:
            streams.on_signal(number)
            notes.send_if_due()
            check_refusal()

        with streams.relayed():
            status = group.wait(on_wake)
            check_refusal()
            if not group.stopped and (self._refusal or worker.cancelled) and delay():
                # It has exited by itself. What it left running is stopped too.
                group.stop_the_rest(on_wake)
            streams.drain(_DRAIN_SECONDS if group.stopped else math.inf)
        self._forced.close()
        notes.send()
        return status

    @property
    def was_stopped(self) -> bool:
        return bool(self._group.stopped)

    def report(self, status: int) -> None:
        """Ends the worker, and says why the command was stopped if it was."""
        worker = self._worker
        if not self._group.stopped:
            worker_process.report_status(worker, status)
        elif self._refusal and not worker.cancelled:
            _say_why_stopped(self._refusal)
            with contextlib.suppress(roundabout.Cancelled):
                worker.fail(self._refusal)
        elif self._cancelled.wait(DEADLINE_STEP_SECONDS):
            _say_why_stopped(worker_process.cancel_reason(worker))
            worker_process.report_status(worker, status)
        else:
            seconds = self._deadline.seconds if self._deadline else None
            _say_why_stopped(worker_process.timeout_error(seconds))
            worker_process.report_timeout(worker, seconds)


def run_command(
    worker: roundabout.Worker, command: list[str], timeout: float | None, grace: float
) -> int:
    running = Command(worker, command, worker_process.environment_under(worker), timeout, grace)
    status = running.wait()
    running.report(status)
    return status


def _say_why_stopped(why: object) -> None:
    worker_process.say(f"stopped the command: {why}")
