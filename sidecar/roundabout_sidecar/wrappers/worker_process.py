"""What `run` and `mcp` share: their options, the worker, and how the process's end is passed on."""

import contextlib
import functools
import inspect
import logging
import os
import resource
import shlex
import signal
from collections.abc import Callable
from dataclasses import dataclass
from typing import Annotated, Any, NoReturn

import typer

import roundabout
from roundabout_sidecar.cli import options
from roundabout_sidecar.cli.output import complain
from roundabout_sidecar.wrappers.process.group import CannotStart

# The sidecar's own verdict on a deadline, which makes the ending "timed out", gets this long.
VERDICT_SECONDS = 1.5


def _text(explanation: str, *flags: str) -> object:
    return typer.Option(*flags, callback=options.checked_text, show_default=False, help=explanation)


Grace = Annotated[float, typer.Option(min=0, help="Seconds from SIGTERM to SIGKILL.")]


class ExitStatus(Exception):
    """The process ended badly. The name is the ending's error type."""


@dataclass(frozen=True)
class Job:
    """The command, and the options that make a worker of it."""

    command: Annotated[list[str], typer.Argument(help="The program and its arguments, after `--`.")]
    task: Annotated[str, _text("What the worker is for. By default the command line.")] = ""
    name: Annotated[
        str, _text("The sort of worker, for policy. By default the program's name.")
    ] = ""
    run: Annotated[str, _text("The run to join. By default the inherited one, or a new one.")] = ""
    worker_id: Annotated[str, _text("By default the inherited one, or a random one.")] = ""
    parent: Annotated[str, _text("The parent's worker id. By default the inherited one.")] = ""
    owner: Annotated[str, _text("Whose worker it is.")] = ""
    labels: Annotated[
        list[str] | None, typer.Option("--label", help="NAME=VALUE. May be repeated.")
    ] = None
    timeout: Annotated[str, _text("The deadline: seconds, or a span such as 90s, 10m or 2h.")] = ""
    address: options.Address = ""

    @property
    def seconds(self) -> float | None:
        return options.seconds(self.timeout)

    def new_worker(
        self, grants: list[str] | None = None, max_calls: int | None = None
    ) -> roundabout.Worker:
        if self.address:
            os.environ["ROUNDABOUT_ADDRESS"] = self.address
        if any("=" not in label for label in self.labels or ()):
            raise typer.BadParameter("a label is NAME=VALUE")
        try:
            return roundabout.worker(
                self.task or shlex.join(self.command),
                name=self.name or os.path.basename(self.command[0]),
                run_id=self.run or None,
                worker_id=self.worker_id or None,
                parent_id=self.parent or None,
                owner=self.owner or None,
                labels=dict(label.split("=", 1) for label in self.labels or ()),
                timeout=self.seconds,
                grants=grants or None,
                max_calls=max_calls,
            )
        except ValueError as error:
            raise typer.BadParameter(str(error)) from None


def takes_job(verb: Callable[..., None]) -> Callable[..., None]:
    """Shows Typer the fields of a Job in place of the verb's first parameter."""
    shared = inspect.signature(Job).parameters
    _, *own = inspect.signature(verb).parameters.values()

    @functools.wraps(verb)
    def call(**given: Any) -> None:
        verb(Job(**{name: given.pop(name) for name in shared}), **given)

    parameters = [*shared.values(), *own]
    call.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    call.__annotations__ = {each.name: each.annotation for each in parameters}
    return call


def environment_under(worker: roundabout.Worker) -> dict[str, str]:
    """Any worker that opens in this environment is a child of the one given."""
    inherited = {k: v for k, v in os.environ.items() if k != "ROUNDABOUT_WORKER_ID"}
    return inherited | {
        "ROUNDABOUT_OWNER": worker.owner,
        "ROUNDABOUT_RUN_ID": worker.run_id,
        "ROUNDABOUT_PARENT_ID": worker.worker_id,
    }


def cancel_reason(worker: roundabout.Worker) -> str | None:
    """None unless the worker is cancelled."""
    try:
        if worker.cancelled:
            worker.messages()  # Raises the cancel, and records nothing.
    except roundabout.Cancelled as cancel:
        return str(cancel)
    return None


def overdue(seconds: float | None) -> TimeoutError:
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
        worker.fail(overdue(timeout))


def become(worker: roundabout.Worker, work: Callable[[], int], *, quiet: bool) -> NoReturn:
    """Does the work as the worker, and leaves with the status that it returns.

    `quiet` lets only the SDK's errors into a stderr that belongs to the command.
    """
    if quiet:
        logging.getLogger("roundabout").setLevel(logging.ERROR)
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
    except ValueError as error:
        # The SDK reads some of its environment only as the worker opens.
        raise typer.BadParameter(str(error)) from None
    if quiet and not os.isatty(2):
        os.dup2(os.open(os.devnull, os.O_WRONLY), 2)
    _leave(128 + signal.SIGTERM if status is None else status)


def _fill_closed_streams() -> None:
    """gRPC would be given a closed stream's number, and the command's output would go to it."""
    while (descriptor := os.open(os.devnull, os.O_RDWR)) <= 2:
        os.set_inheritable(descriptor, True)
    os.close(descriptor)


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
