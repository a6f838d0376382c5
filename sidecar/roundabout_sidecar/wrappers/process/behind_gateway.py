"""Runs a command with its model calls going through a gateway in this process."""

import contextlib
import os
import secrets
import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import roundabout
from roundabout._types import notices
from roundabout._types.gateway import URL_VARIABLE
from roundabout_sidecar.records import remedies
from roundabout_sidecar.wrappers.agents.claude_code import HOOKS_PATH
from roundabout_sidecar.wrappers.agents.launch import Launch, SetupError
from roundabout_sidecar.wrappers.agents.setup import set_up
from roundabout_sidecar.wrappers.gateway.server import Settings, running_in_thread
from roundabout_sidecar.wrappers.gateway.spend import NO_CALLS
from roundabout_sidecar.wrappers.process import claude_code_hooks, nesting
from roundabout_sidecar.wrappers.process.runner import Command
from roundabout_sidecar.wrappers.process_group import CannotStart
from roundabout_sidecar.wrappers.worker_process import environment_under, say


class BehindGateway:
    def __init__(
        self, worker: roundabout.Worker, budget_usd: float | None, *, store_prompts: bool
    ) -> None:
        """Make it before the worker opens. Raises ValueError."""
        self._worker = worker
        self._budget_usd = budget_usd
        self._enclosing = nesting.Enclosing.from_environment()
        self._store_prompts = store_prompts or self._enclosing.store_prompts
        self._spend = nesting.RunSpend(budget_usd, self._enclosing.url)
        self._spend.defer_to_sidecar(worker)

    def run(self, command: list[str], timeout: float | None, grace: float) -> int:
        spend = self._spend
        if self._budget_usd is not None:
            # The last line says so instead. The sidecar's remedy is meant for users of the SDK.
            notices.log.addFilter(lambda record: remedies.UNSEEN not in record.getMessage())
        with self._serving(command) as launch:
            running = Command(self._worker, launch.command, launch.environment, timeout, grace)
            # An agent that is refused shows the reason and exits, if it is given the time.
            status = running.wait(lambda: grace if spend.was_asked else 0, lambda: spend.refused)
        # Only now, since the gateway charges the calls that were cut short as it stops.
        running.report(status)
        line = self._spend.summary()
        if self._budget_usd is not None and line == NO_CALLS:
            line += ", so the budget did not apply"
        say(line)
        # A command that swallows the refusal has still not done its work.
        return status or int(running.was_stopped and spend.stopped_a_call)

    @contextlib.contextmanager
    def _serving(self, command: list[str]) -> Iterator[Launch]:
        with contextlib.ExitStack() as stack:
            try:
                folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="roundabout")))
                # The gateway needs its upstreams to start, and the command needs its address.
                settings = Settings(
                    self._launch(command, folder, "").upstreams,
                    secret=secrets.token_hex(16),
                    root=self._worker,
                    store_prompts=self._store_prompts,
                    spend=self._spend,
                    say=say,
                )
                gateway = stack.enter_context(running_in_thread(settings))
                launch = self._launch(command, folder, gateway.url)
            except (SetupError, OSError) as error:
                raise CannotStart(f"not started: {error}", os.EX_CONFIG) from None
            settings.handlers[HOOKS_PATH] = partial(claude_code_hooks.answer, gateway.sessions)
            settings.handlers[nesting.SPEND_PATH] = self._spend.answer
            originals = self._enclosing.originals | launch.originals
            ours = nesting.Enclosing(gateway.url, originals, self._store_prompts)
            launch.environment[nesting.VARIABLE] = ours.encode()
            launch.environment[URL_VARIABLE] = gateway.url
            yield launch

    def _launch(self, command: list[str], folder: Path, url: str) -> Launch:
        environment = environment_under(self._worker)
        launch = Launch(
            list(command), environment, url, folder, Path.cwd(), enclosing=self._enclosing.originals
        )
        set_up(launch)
        return launch
