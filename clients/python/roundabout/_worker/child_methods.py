"""The methods by which a worker starts children and hears from them."""

import contextlib
import functools
import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import TypedDict, Unpack

from roundabout._supervisor.outcome import Outcome
from roundabout._supervisor.supervise import (
    AsyncCallback,
    Callback,
    Settings,
    check_settings,
    supervise,
    supervise_async,
)
from roundabout._supervisor.threads import OnLoop, off_loop
from roundabout._types.options import (
    check_grants,
    check_id,
    check_labels,
    check_limits,
    check_name,
    random_id,
)
from roundabout._types.values import to_text
from roundabout._types.waiting import Steps
from roundabout._worker.children import Child, Children
from roundabout._worker.messages import ActAsReader, Message, Messages
from roundabout._worker.reporter import Reporter
from roundabout._worker.spawning import run_again, spawn
from roundabout.v1 import event_pb2


class SpawnOptions(TypedDict, total=False):
    """As for worker()."""

    worker_id: str | None
    name: str
    labels: Mapping[str, str] | None
    budget_usd: float | None
    max_tokens: int | None
    max_turns: int | None
    max_calls: int | None
    timeout: float | None
    grants: Sequence[str] | None


class ChildMethods:
    _reporter: Reporter

    def spawn(self, task: str, **options: Unpack[SpawnOptions]) -> Child:
        """Announces a child, for you to run here or in another process.

        budget_usd is set aside from this worker's budget. Raises Denied if the sidecar refuses.
        """
        return self._reporter.notifier.run(spawn(self._reporter, _spawned(task, options)))

    async def spawn_async(self, task: str, **options: Unpack[SpawnOptions]) -> Child:
        return await self._reporter.notifier.run_async(
            spawn(self._reporter, _spawned(task, options))
        )

    def retry(
        self,
        child: Child,
        launch: Callable[[Child], object],
        *,
        on_checkin: Callback | None = None,
        **settings: Unpack[Settings],
    ) -> Outcome:
        """Runs a child that has failed again, from its checkpoint, and supervises the new attempt.

        launch(child) starts it. Raises Refused if it has succeeded or may still be running.
        """
        if inspect.iscoroutinefunction(launch) or inspect.iscoroutinefunction(on_checkin):
            raise ValueError("launch or on_checkin is async, so use retry_async")
        _check_retry(launch, on_checkin, settings)
        self._act(lambda: run_again(self._reporter, child, launch))
        return supervise(child, on_checkin=on_checkin, **settings)

    async def retry_async(
        self,
        child: Child,
        launch: Callable[[Child], object],
        *,
        on_checkin: AsyncCallback | None = None,
        **settings: Unpack[Settings],
    ) -> Outcome:
        """retry() for async code. launch runs on the loop, and may be async."""
        _check_retry(launch, on_checkin, settings)
        with contextlib.closing(OnLoop(launch)) as on_loop:
            start = functools.partial(run_again, self._reporter, child, on_loop)
            await off_loop(lambda: self._act(start))
        return await supervise_async(child, on_checkin=on_checkin, **settings)

    def children(self) -> Children:
        """This worker's children in their current state. It does not consume messages."""
        return Children(self._reporter.children.by_id.copy().values())

    def messages(self, *, timeout: float | None = 0) -> Messages:
        """Takes what is new. If nothing is, waits that many seconds, or for ever with None."""
        return self._reporter.notifier.run(_take(self._reporter, self._act, timeout))

    async def messages_async(self, *, timeout: float | None = 0) -> Messages:
        return await self._reporter.notifier.run_async(_take(self._reporter, self._act, timeout))

    def _act(self, function: Callable[[], object]) -> object:
        raise NotImplementedError

    def _is_spawning(self, child_id: str) -> bool:
        receipt = self._reporter.children.late_spawns.get(child_id)
        return receipt is not None and receipt.status == "pending"


def _check_retry(launch: object, on_checkin: object, settings: Settings) -> None:
    """A mistake must show before the child is launched."""
    if not callable(launch):
        raise ValueError(f"launch must be a function, not {launch!r}")
    check_settings(on_checkin, settings)


def _spawned(task: str, options: SpawnOptions) -> event_pb2.Spawned:
    if unknown := options.keys() - SpawnOptions.__optional_keys__:
        raise TypeError(f"spawn() got an unexpected keyword argument {min(unknown)!r}")
    if (child_id := options.get("worker_id")) is None:
        child_id = random_id("w-")
    check_id(child_id, "worker_id")
    return event_pb2.Spawned(
        child_id=child_id,
        task=to_text(task),
        name=check_name(options.get("name", "")),
        labels=check_labels(options.get("labels")),
        limits=check_limits(
            options.get("budget_usd"),
            options.get("max_tokens"),
            options.get("max_turns"),
            options.get("max_calls"),
            options.get("timeout"),
        ),
        grants=check_grants(options.get("grants")),
    )


def _take(reporter: Reporter, act: ActAsReader, timeout: float | None) -> Steps[Messages]:
    yield from reporter.until(lambda: reporter.inbox or reporter.attempt.closed, timeout)
    records, dropped = reporter.inbox.take()
    for record in records:
        if record.type == "steer":
            reporter.sink.applied(reporter.attempt, record.command.command_id)
    messages = Messages(Message(record, act, reporter.sink.address) for record in records)
    messages.dropped = dropped
    return messages
