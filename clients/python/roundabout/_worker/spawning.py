"""Spawning and launching a child, for the first time or after it has failed."""

import contextlib
import time
from collections.abc import Callable, Iterator

from roundabout._supervisor import control
from roundabout._supervisor.targets import label, to_ref
from roundabout._types.errors import Denied, Refused, Unreachable
from roundabout._types.waiting import Steps
from roundabout._worker.children import Child, ChildRegistry
from roundabout._worker.reporter import Reporter
from roundabout.v1 import event_pb2, record_pb2, state_pb2

# How long the process of an attempt that has just ended gets to exit.
EXIT_SECONDS = 5.0

_POLL_SECONDS = 0.1
_RETRIED = (
    state_pb2.WORKER_STATE_FAILED,
    state_pb2.WORKER_STATE_CANCELLED,
    state_pb2.WORKER_STATE_LOST,
)


def spawn(reporter: Reporter, spawned: event_pb2.Spawned) -> Steps[Child]:
    reporter.cancellation.check()
    if spawned.child_id == reporter.attempt.identity.worker_id:
        raise ValueError(f"worker {spawned.child_id!r} cannot be its own parent")
    is_new = spawned.child_id not in reporter.children.by_id
    child = reporter.children.get_or_add(spawned.child_id)
    child._ask(spawned, reporter.permissions.grants)
    child._in_spawn = True
    try:
        receipt = reporter.report("spawned", spawned)
        yield from reporter.until_reply(lambda: receipt.status != "pending" or reporter.sink.silent)
    finally:
        child._in_spawn = False
    if receipt.status == "pending":
        reporter.children.late_spawns[child.worker_id] = receipt
        if ending := child._ending:
            child._expect_attempt(ending.position + 1)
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


def launch_or_cancel(child: Child, launch: Callable[[Child], object]) -> None:
    try:
        launch(child)
    except Exception:
        # Otherwise its budget would stay reserved until its start deadline.
        with contextlib.suppress(Refused, Unreachable):
            child.cancel("it could not be launched")
        raise


def run_again(reporter: Reporter, child: Child, launch: Callable[[Child], object]) -> None:
    """Spawns and launches a child that has failed. Raises Refused if it may still be running."""
    if not isinstance(child, Child) or child.parent_id != reporter.attempt.identity.worker_id:
        raise ValueError(f"retry takes one of this worker's children, not {child!r}")
    if child._last_spawn is None:
        raise ValueError(f"{label(child)} was not spawned by this attempt; use spawn(worker_id=)")
    with _alone(reporter.children, child):
        _make_ready(child)
        reporter.children.by_id[child.worker_id] = child
        reporter.notifier.run(spawn(reporter, child._last_spawn))
        child.state, child._ending = "pending", None
        launch_or_cancel(child, launch)


@contextlib.contextmanager
def _alone(children: ChildRegistry, child: Child) -> Iterator[None]:
    """Two threads that both saw the failure must not both launch the child."""
    mine = object()
    if children.retrying.setdefault(child.worker_id, mine) is not mine:
        raise Refused("invalid", f"{label(child)} is being run again already")
    try:
        yield
    finally:
        del children.retrying[child.worker_id]


def _make_ready(child: Child) -> None:
    """Revokes its standing cancel. Raises Refused if it cannot run again, or may be running."""
    ref, give_up = to_ref(child), time.monotonic() + EXIT_SECONDS
    with control.connect(child._address) as client:
        while True:
            worker = control.fetch_report(client, ref).report.worker
            _check_failed(worker)
            if not worker.still_running:
                break
            if time.monotonic() >= give_up:
                calls = ", ".join(each.tool or "a model call" for each in worker.still_running)
                raise Refused("invalid", f"{label(ref)} is still running {calls}; end its process")
            time.sleep(_POLL_SECONDS)
        if any(each.kind == "cancel" for each in worker.commands):
            why = "it is being run again"
            control.send(client, ref, record_pb2.Revoke(), why, only_as_ancestor=True)


def _check_failed(worker: state_pb2.Worker) -> None:
    if worker.state == state_pb2.WORKER_STATE_SUCCEEDED:
        raise Refused("finished", f"{label(worker.ref)} has succeeded, so it is not run again")
    if worker.state not in _RETRIED:
        raise Refused("invalid", f"{label(worker.ref)} has not ended; wait for it or cancel it")
