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
from roundabout._types.values import log, to_whole_json
from roundabout._worker.children import Child
from roundabout._worker.supervisor_tool_schemas import DEFINITIONS, check_arguments
from roundabout._worker.worker import Worker, current
from roundabout.v1 import record_pb2, service_pb2

Launch = Callable[[Child, Mapping[str, Any]], object]

_RETURNED_AS_TEXT = (Denied, Refused, Unreachable, ValueError)
_VERDICTS = {
    "answer": record_pb2.VERDICT_ANSWERED,
    "approve": record_pb2.VERDICT_GRANTED,
    "deny": record_pb2.VERDICT_DENIED,
}


class SupervisorTools:
    """spawn, wait, peek, steer, answer and cancel, for the model that runs the current worker.

    launch(child, arguments) starts a spawned child and returns without waiting for it. The model
    sees only its own run, and directs only the worker's descendants.
    """

    def __init__(self, launch: Launch, *, max_chars: int = 2000, wait_seconds: float = 300) -> None:
        check_budget(max_chars)
        self._launch = launch
        self._max_chars = max_chars
        self._wait_seconds = wait_seconds
        self._unreported: dict[str, None] = {}
        # The model is told of these once, since it cannot settle them.
        self._left_to_people: set[str] = set()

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
        return refs, {"timeout": timeout, "skip": set(self._left_to_people)}

    def _report(self, outcomes: Outcomes) -> str:
        for outcome in outcomes:
            if outcome.finished:
                self._unreported.pop(outcome.worker_id, None)
            elif outcome.request and outcome.request.needs_person:
                self._left_to_people.add(outcome.request.request_id)
        return (outcomes[0] if len(outcomes) == 1 else outcomes).render(self._max_chars)

    def _act(self, name: str, given: dict[str, Any], launch: Launch) -> str:
        if name == "spawn":
            text = self._spawn(given, launch)
        elif name == "peek":
            text = control.peek(_in_own_run(given["worker"])).render(min(self._max_chars, 1000))
        else:
            text = _command(name, given)
        return fit(text, self._max_chars)

    def _spawn(self, given: dict[str, Any], launch: Launch) -> str:
        child = _me().spawn(
            given["task"],
            name=given.get("name", ""),
            budget_usd=given.get("budget_usd"),
            timeout=given.get("timeout_seconds"),
            grants=given.get("grants"),
        )
        try:
            launch(child, given)
        except Exception as error:
            log.exception("Could not launch %s", child.worker_id)
            # Otherwise its budget would stay reserved until its start deadline.
            with contextlib.suppress(Refused):
                control.cancel(child, "it could not be launched")
            return f"Error: the worker could not be launched: {type(error).__name__}: {error}"
        self._unreported[child.worker_id] = None
        allowance = child.limits.budget_usd
        budget = "" if allowance is None else f" Budget: {dollars(allowance)}."
        tools = "" if child.grants is None else f" Tools: {', '.join(sorted(child.grants))}."
        return f"Spawned {child.worker_id}.{budget}{tools}"


def _command(name: str, given: dict[str, Any]) -> str:
    with control.connect(None) as client:
        if name == "answer":
            decision = given.get("decision", "answer")
            settling = record_pb2.Answer(
                request_id=given["request_id"], verdict=_VERDICTS[decision]
            )
            if decision == "answer":
                settling.value_json = to_whole_json(given["text"])
            reason = "" if decision == "answer" else given["text"]
            done = control.send(client, None, settling, reason, only_as_ancestor=True)
            if decision == "approve" and done.verdict == record_pb2.VERDICT_DENIED:
                return "A guard denied the call despite your approval. Call wait to carry on."
            return _or_warning(
                done, f"Request {given['request_id']} is settled. Call wait to carry on."
            )
        ref = _in_own_run(given["worker"])
        if name == "steer":
            steer = record_pb2.Steer(text=given["text"])
            done = control.send(client, ref, steer, only_as_ancestor=True)
            return _or_warning(done, f"Sent. {ref.worker_id} will read it at its next turn.")
        reason = given.get("reason", "")
        done = control.send(client, ref, record_pb2.Cancel(), reason, only_as_ancestor=True)
        reached = [each.worker_id for each in done.workers]
        told = ", ".join(reached) or "nobody new; it was cancelled already"
        return _or_warning(done, f"Told to stop: {told}.")


def _or_warning(done: service_pb2.CommandResponse, success: str) -> str:
    return f"Warning: {done.warning}." if done.warning else success


def _me() -> Worker:
    if me := current():
        return me
    raise RuntimeError("call the supervisor's tools inside `with roundabout.worker(...)`")


def _in_own_run(target: str) -> record_pb2.WorkerRef:
    me, ref = _me(), to_ref(target)
    if ref.run_id not in ("", me.run_id):
        raise Refused("forbidden", f"{target} is in another run")
    return record_pb2.WorkerRef(owner=me.owner, run_id=me.run_id, worker_id=ref.worker_id)
