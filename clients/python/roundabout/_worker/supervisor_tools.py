"""Tools that let a model supervise its worker's children."""

import contextlib
import copy
import inspect
from collections.abc import Callable, Mapping
from typing import Any

from roundabout._supervisor import control
from roundabout._supervisor.outcome import Outcomes
from roundabout._supervisor.supervise import supervise, supervise_async
from roundabout._supervisor.targets import to_ref
from roundabout._supervisor.threads import OnLoop, off_loop
from roundabout._types.errors import Denied, Refused, Unreachable
from roundabout._types.format import dollars
from roundabout._types.text import check_budget, fit
from roundabout._types.values import log
from roundabout._worker import supervisor_commands
from roundabout._worker.children import Child
from roundabout._worker.spawning import launch_or_cancel, run_again
from roundabout._worker.supervisor_tool_schemas import DEFINITIONS, check_arguments
from roundabout._worker.worker import Worker, current
from roundabout.v1 import record_pb2

Launch = Callable[[Child, Mapping[str, Any]], object]


class _NotLaunched(Exception):
    """The application's launch function raised."""


_RETURNED_AS_TEXT = (_NotLaunched, Denied, Refused, Unreachable, ValueError)


class SupervisorTools:
    """Tools to start, wait for and direct workers, for the model that runs the current worker.

    launch(child, arguments) starts a spawned child and returns without waiting for it. The model
    sees only its own run, and directs only the worker's descendants. wake_on_trouble is wait's
    default, which the model may override.
    """

    def __init__(
        self,
        launch: Launch,
        *,
        max_chars: int = 2000,
        wait_seconds: float = 300,
        wake_on_trouble: bool = False,
    ) -> None:
        check_budget(max_chars)
        self._launch = launch
        self._max_chars = max_chars
        self._wait_seconds = wait_seconds
        self._unreported: dict[str, None] = {}
        self._wake_on_trouble = wake_on_trouble
        # Each child that may need a retry, with the arguments of its spawn.
        self._spawns: dict[str, tuple[Child, dict[str, Any]]] = {}
        # The model is told once of each problem, and of each request that only a person can settle.
        self._told: set[str] = set()

    def __contains__(self, name: object) -> bool:
        return name in DEFINITIONS

    def anthropic(self) -> list[dict[str, Any]]:
        """For `tools` in Anthropic's Messages API."""
        return self._definitions("input_schema")

    def openai(self) -> list[dict[str, Any]]:
        """For `tools` in OpenAI's Chat Completions API."""
        return [{"type": "function", "function": each} for each in self._definitions("parameters")]

    def call(self, name: str, arguments: Mapping[str, Any] | str) -> str:
        """Runs the model's call, whose arguments may be JSON text. Errors come back as text."""
        if inspect.iscoroutinefunction(self._launch):
            raise ValueError("launch is async, so use call_async")
        try:
            given = check_arguments(name, arguments)
            if name == "wait":
                targets, settings = self._wait_for(given)
                return self._report(supervise(targets, **settings))
            return self._act(name, given, self._launch)
        except _RETURNED_AS_TEXT as error:
            return self._explain(error)

    async def call_async(self, name: str, arguments: Mapping[str, Any] | str) -> str:
        """call() for async code. launch runs on the loop, and may be async."""
        try:
            given = check_arguments(name, arguments)
            if name == "wait":
                targets, settings = await off_loop(lambda: self._wait_for(given))
                return self._report(await supervise_async(targets, **settings))
            with contextlib.closing(OnLoop(self._launch)) as launch:
                return await off_loop(lambda: self._act(name, given, launch))
        except _RETURNED_AS_TEXT as error:
            return self._explain(error)

    def _definitions(self, schema_key: str) -> list[dict[str, Any]]:
        return [
            {"name": name, "description": tool.description, schema_key: copy.deepcopy(tool.schema)}
            for name, tool in DEFINITIONS.items()
        ]

    def _explain(self, error: Exception) -> str:
        kind = f"Refused ({error.code})" if isinstance(error, Refused) else "Error"
        return fit(f"{kind}: {error}", self._max_chars)

    def _wait_for(self, given: dict[str, Any]) -> tuple[list[record_pb2.WorkerRef], dict[str, Any]]:
        refs = [_in_own_run(each) for each in given.get("workers") or list(self._unreported)]
        with control.connect(None) as client:
            for ref in refs:
                if ref.worker_id not in self._unreported:
                    # A mistyped id would otherwise be waited for until the timeout.
                    control.fetch_report(client, ref)
        timeout = min(given.get("timeout_seconds", self._wait_seconds), self._wait_seconds)
        wake = given.get("wake_on_trouble", self._wake_on_trouble)
        return refs, {"timeout": timeout, "skip": set(self._told), "wake_on_trouble": wake}

    def _report(self, outcomes: Outcomes) -> str:
        for outcome in outcomes:
            self._told |= outcome._told
            if outcome.status == "success":
                self._spawns.pop(outcome.worker_id, None)
            if outcome.finished:
                self._unreported.pop(outcome.worker_id, None)
            elif outcome.request and outcome.request.needs_person:
                self._told.add(outcome.request.request_id)
        return (outcomes[0] if len(outcomes) == 1 else outcomes).render(self._max_chars)

    def _act(self, name: str, given: dict[str, Any], launch: Launch) -> str:
        if name == "spawn":
            text = self._spawn(given, launch)
        elif name == "peek":
            text = control.peek(_in_own_run(given["worker"])).render(min(self._max_chars, 1000))
        elif name == "retry":
            text = self._retry(_in_own_run(given["worker"]).worker_id, launch)
        elif name == "answer":
            text = supervisor_commands.answer(given)
        else:
            text = supervisor_commands.direct(name, _in_own_run(given["worker"]), given)
        return fit(text, self._max_chars)

    def _spawn(self, given: dict[str, Any], launch: Launch) -> str:
        child = _me().spawn(
            given["task"],
            name=given.get("name", ""),
            budget_usd=given.get("budget_usd"),
            timeout=given.get("timeout_seconds"),
            grants=given.get("grants"),
        )
        self._spawns[child.worker_id] = child, given
        launch_or_cancel(child, lambda _: _launch(launch, child, given))
        self._unreported[child.worker_id] = None
        allowance = child.limits.budget_usd
        budget = "" if allowance is None else f" Budget: {dollars(allowance)}."
        tools = "" if child.grants is None else f" Tools: {', '.join(sorted(child.grants))}."
        return f"Spawned {child.worker_id}.{budget}{tools}"

    def _retry(self, worker_id: str, launch: Launch) -> str:
        if worker_id not in self._spawns:
            raise ValueError(f"{worker_id} is not a worker that you spawned and that has failed")
        child, given = self._spawns[worker_id]
        run_again(_me()._reporter, child, lambda _: _launch(launch, child, given))
        self._unreported[worker_id] = None
        return f"Started {worker_id} again, from its checkpoint. Call wait to get its result."


def _launch(launch: Launch, child: Child, given: dict[str, Any]) -> None:
    try:
        launch(child, given)
    except Exception as error:
        log.exception("Could not launch %s", child.worker_id)
        why = f"the worker could not be launched: {type(error).__name__}: {error}"
        raise _NotLaunched(why) from error


def _me() -> Worker:
    if me := current():
        return me
    raise RuntimeError("call the supervisor's tools inside `with roundabout.worker(...)`")


def _in_own_run(target: str) -> record_pb2.WorkerRef:
    me, ref = _me(), to_ref(target)
    if ref.run_id not in ("", me.run_id):
        raise Refused("forbidden", f"{target} is in another run")
    return record_pb2.WorkerRef(owner=me.owner, run_id=me.run_id, worker_id=ref.worker_id)
