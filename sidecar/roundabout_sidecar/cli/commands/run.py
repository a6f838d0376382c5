"""`roundabout run`."""

from roundabout_sidecar.cli.wrapper_options import Grace, WrapperOptions, takes_wrapper_options
from roundabout_sidecar.wrappers.process.runner import run_command
from roundabout_sidecar.wrappers.worker_process import run_as_worker


@takes_wrapper_options
def run(given: WrapperOptions, grace: Grace = 5) -> None:
    """Run any command as a worker: roundabout run -- make test."""
    worker = given.new_worker()
    run_as_worker(
        worker, lambda: run_command(worker, given.command, given.seconds, grace), quiet=True
    )
