"""Makes this process a worker, and passes the wrapped program's exit status on."""

import contextlib
import json
import logging
import os
import resource
import signal
from collections.abc import Callable
from typing import NoReturn

import roundabout
from roundabout._types import notices
from roundabout._types.options import REQUIRE_VARIABLE
from roundabout._types.permissions import GRANTS_VARIABLE
from roundabout._worker.inheritance import TERMS_VARIABLE
from roundabout.v1 import record_pb2, service_pb2
from roundabout_sidecar.terminal import complain, printable
from roundabout_sidecar.wrappers.process_group import CannotStart, in_background, write_all

_PEEK_SECONDS = 5
_SAY_SECONDS = 2


class ExitStatus(Exception):
    """The process failed. The class's name is recorded as the error type."""


def environment_under(worker: roundabout.Worker) -> dict[str, str]:
    """Any worker that opens in this environment is a child of the one given."""
    own = ("ROUNDABOUT_WORKER_ID", TERMS_VARIABLE, GRANTS_VARIABLE)
    inherited = {k: v for k, v in os.environ.items() if k not in own}
    reporter = worker._reporter
    if (grants := reporter.permissions.grants) is not None:
        inherited[GRANTS_VARIABLE] = json.dumps(sorted(grants))
    if reporter.meter.required:
        inherited[REQUIRE_VARIABLE] = "1"
    return inherited | {
        "ROUNDABOUT_OWNER": worker.owner,
        "ROUNDABOUT_RUN_ID": worker.run_id,
        "ROUNDABOUT_PARENT_ID": worker.worker_id,
    }


def wait_for_supervision(worker: roundabout.Worker) -> None:
    """A command has no calls to refuse, so it does not start without a sidecar that it requires."""
    reporter = worker._reporter
    try:
        # Not the wait of a pause: the command's first call is what that holds.
        if reporter.attempt.metered and (wait := reporter.meter.before_call(reporter.sink, True)):
            reporter.notifier.run(wait)
    except roundabout.Denied as denied:
        raise CannotStart(f"not started: {denied}", os.EX_UNAVAILABLE) from None


def peek(
    worker: roundabout.Worker, worker_id: str, seconds: float = _PEEK_SECONDS
) -> service_pb2.PeekResponse | None:
    """One of the run's workers, if the sidecar answers and this process's token may read it."""
    from roundabout._transport.client import SupervisorClient

    request = service_pb2.PeekRequest(
        worker=record_pb2.WorkerRef(owner=worker.owner, run_id=worker.run_id, worker_id=worker_id)
    )
    with (
        contextlib.suppress(roundabout.Refused, roundabout.Unreachable),
        SupervisorClient(worker._reporter.sink.address) as client,
    ):
        peeked: service_pb2.PeekResponse = client.call(client.stub.Peek, request, seconds)
        return peeked
    return None


def say(text: str) -> None:
    line = f"roundabout: {printable(text)}\n"
    # The command may have filled stderr, and nobody may be reading it.
    in_background(write_all, 2, line.encode()).join(_SAY_SECONDS)


def cancel_reason(worker: roundabout.Worker) -> str | None:
    """None unless the worker is cancelled."""
    try:
        if worker.cancelled:
            worker.messages()  # Raises the cancel, and records nothing.
    except roundabout.Cancelled as cancel:
        return str(cancel)
    return None


def timeout_error(seconds: float | None) -> TimeoutError:
    return TimeoutError(f"still running after {seconds:g} s")


def report_status(worker: roundabout.Worker, status: int) -> None:
    """A negative status is the signal that ended the process."""
    with contextlib.suppress(roundabout.Cancelled):
        if status == 0:
            worker.result({"exit_status": 0})
        elif status > 0:
            worker.fail(ExitStatus(f"exited with status {status}"))
        else:
            worker.fail(ExitStatus(f"ended by signal {-status} ({signal.strsignal(-status)})"))


def report_timeout(worker: roundabout.Worker, timeout: float | None) -> None:
    with contextlib.suppress(roundabout.Cancelled):
        worker.fail(timeout_error(timeout))


def run_as_worker(worker: roundabout.Worker, work: Callable[[], int], *, quiet: bool) -> NoReturn:
    """Opens the worker, calls `work`, and exits with the status that it returns.

    `quiet` keeps all but the SDK's errors and limit warnings out of the command's stderr.
    Raises ValueError if the SDK's environment variables are invalid.
    """
    if quiet:
        logging.getLogger("roundabout").setLevel(logging.ERROR)
        notices.log.setLevel(logging.WARNING)
    _fill_closed_streams()
    status = None
    try:
        with worker:
            try:
                status = work()
            except CannotStart as error:
                complain(str(error))
                status = error.status
                worker.fail(error)
    except roundabout.Cancelled as cancel:
        if status is None:
            complain(f"not started, because the worker is cancelled: {cancel}")
    if quiet and not os.isatty(2):
        os.dup2(os.open(os.devnull, os.O_WRONLY), 2)
    _exit(128 + signal.SIGTERM if status is None else status)


def _fill_closed_streams() -> None:
    """Open /dev/null on closed descriptors 0 to 2, or gRPC's sockets could take them."""
    while (descriptor := os.open(os.devnull, os.O_RDWR)) <= 2:
        os.set_inheritable(descriptor, True)
    os.close(descriptor)


def _exit(status: int) -> NoReturn:
    # Dying by a signal skips the SDK's exit hook.
    roundabout.close()
    if status < 0:
        # Die by the same signal, or a shell would not stop its script on Ctrl-C. No core dump.
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        with contextlib.suppress(OSError):  # SIGKILL has no handler to reset.
            signal.signal(-status, signal.SIG_DFL)
        signal.raise_signal(-status)
    # Threads may still be blocked on our standard streams.
    os._exit(status if status >= 0 else 128 - status)
