"""What `run` and `mcp` share: their options, the worker, and how the process's end is passed on."""

import contextlib
import logging
import os
import resource
import shlex
import signal
from collections.abc import Callable
from typing import Annotated, NoReturn

import typer

import roundabout
from roundabout_sidecar.cli import options
from roundabout_sidecar.cli.output import complain
from roundabout_sidecar.cli.process_group import CannotStart

# The sidecar's own verdict on a deadline, which makes the ending "timed out", gets this long.
VERDICT_SECONDS = 1.5


def _text(explanation: str, *flags: str) -> object:
    return typer.Option(*flags, callback=options.checked_text, show_default=False, help=explanation)


Command = Annotated[list[str], typer.Argument(help="The program and its arguments, after `--`.")]
Task = Annotated[str, _text("What the worker is for. By default the command line.")]
Name = Annotated[str, _text("The sort of worker, for policy. By default the program's name.")]
Run = Annotated[str, _text("The run to join. By default the inherited one, or a new one.")]
WorkerId = Annotated[str, _text("By default the inherited one, or a random one.")]
Parent = Annotated[str, _text("The parent's worker id. By default the inherited one.")]
Owner = Annotated[str, _text("Whose worker it is.")]
Timeout = Annotated[str, _text("The deadline: seconds, or a span such as 90s, 10m or 2h.")]
Labels = Annotated[list[str] | None, typer.Option("--label", help="NAME=VALUE. May be repeated.")]
Grace = Annotated[float, typer.Option(min=0, help="Seconds from SIGTERM to SIGKILL.")]


class ExitStatus(Exception):
    """The process ended badly. The name is the ending's error type."""


def new_worker(
    command: list[str],
    *,
    task: str,
    name: str,
    run: str,
    worker_id: str,
    parent: str,
    owner: str,
    labels: list[str] | None,
    timeout: float | None,
    address: str,
    grants: list[str] | None = None,
    max_calls: int | None = None,
) -> roundabout.Worker:
    if address:
        os.environ["ROUNDABOUT_ADDRESS"] = address
    if any("=" not in label for label in labels or ()):
        raise typer.BadParameter("a label is NAME=VALUE")
    try:
        return roundabout.worker(
            task or shlex.join(command),
            name=name or os.path.basename(command[0]),
            run_id=run or None,
            worker_id=worker_id or None,
            parent_id=parent or None,
            owner=owner or None,
            labels=dict(label.split("=", 1) for label in labels or ()),
            timeout=timeout,
            grants=grants or None,
            max_calls=max_calls,
        )
    except ValueError as error:
        raise typer.BadParameter(str(error)) from None


def environment_under(worker: roundabout.Worker) -> dict[str, str]:
    """Any worker that opens in this environment is a child of the one given."""
    inherited = {k: v for k, v in os.environ.items() if k != "ROUNDABOUT_WORKER_ID"}
    return inherited | {
        "ROUNDABOUT_OWNER": worker.owner,
        "ROUNDABOUT_RUN_ID": worker.run_id,
        "ROUNDABOUT_PARENT_ID": worker.worker_id,
    }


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
        worker.fail(TimeoutError(f"still running after {timeout:g} s"))


def become(worker: roundabout.Worker, work: Callable[[], int], *, quiet: bool) -> NoReturn:
    """Does the work as the worker, and leaves with the status that it returns.

    `quiet` keeps the SDK's warnings out of a stderr that belongs to the command.
    """
    if quiet:
        logging.getLogger("roundabout").addFilter(_is_about_set_up)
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
    except ValueError as error:
        # The SDK reads some of its environment only as the worker opens.
        raise typer.BadParameter(str(error)) from None
    if quiet and not os.isatty(2):
        os.dup2(os.open(os.devnull, os.O_WRONLY), 2)
    _leave(128 + signal.SIGTERM if status is None else status)


def _is_about_set_up(warning: logging.LogRecord) -> bool:
    """An outage passes, but with a refused token or a bad address nothing is ever supervised."""
    said = warning.getMessage()
    return any(sign in said for sign in ("UNAUTHENTICATED", "PERMISSION_DENIED", "ValueError"))


def _leave(status: int) -> NoReturn:
    # Dying by a signal skips the SDK's exit hook.
    roundabout.close()
    if status < 0:
        # A shell stops its script only if the command died of the Ctrl-C. Our core is no use.
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        with contextlib.suppress(OSError):  # SIGKILL has no handler to reset.
            signal.signal(-status, signal.SIG_DFL)
        signal.raise_signal(-status)
    # Threads may still be blocked on our standard streams.
    os._exit(status if status >= 0 else 128 - status)
