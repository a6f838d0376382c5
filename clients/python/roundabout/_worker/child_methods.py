"""The methods by which a worker starts children and hears from them."""

from collections.abc import Callable, Mapping, Sequence
from typing import TypedDict, Unpack

from roundabout._types.errors import Denied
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
from roundabout.v1 import event_pb2, state_pb2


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
        return self._reporter.notifier.run(_spawn(self._reporter, _spawned(task, options)))

    async def spawn_async(self, task: str, **options: Unpack[SpawnOptions]) -> Child:
        return await self._reporter.notifier.run_async(
            _spawn(self._reporter, _spawned(task, options))
        )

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


def _spawn(reporter: Reporter, spawned: event_pb2.Spawned) -> Steps[Child]:
    reporter.cancellation.check()
    if spawned.child_id == reporter.attempt.identity.worker_id:
        raise ValueError(f"worker {spawned.child_id!r} cannot be its own parent")
    is_new = spawned.child_id not in reporter.children.by_id
    child = reporter.children.get_or_add(spawned.child_id)
    child._ask(spawned, reporter.permissions.grants)
    receipt = reporter.report("spawned", spawned)
    yield from reporter.until_reply(lambda: receipt.status != "pending" or reporter.sink.silent)
    if receipt.ok or receipt.status == "pending":
        return child
    if is_new:
        reporter.children.by_id.pop(child.worker_id, None)
    refusal = receipt._reply.refusal if receipt._reply else None
    rule = _rule_of(refusal) if refusal and refusal.code else "finished"
    raise Denied(f"the spawn of {child.worker_id} was denied: {receipt.reason}", rule)


def _rule_of(refusal: state_pb2.Refusal) -> str:
    code = state_pb2.RefusalCode.Name(refusal.code).removeprefix("REFUSAL_CODE_").lower()
    return refusal.rule or code


def _take(reporter: Reporter, act: ActAsReader, timeout: float | None) -> Steps[Messages]:
    yield from reporter.until(lambda: reporter.inbox or reporter.attempt.closed, timeout)
    records, dropped = reporter.inbox.take()
    for record in records:
        if record.type == "steer":
            reporter.sink.applied(reporter.attempt, record.command.command_id)
    messages = Messages(Message(record, act, reporter.sink.address) for record in records)
    messages.dropped = dropped
    return messages
