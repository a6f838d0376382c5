"""What a running worker reports: notes, tool calls and model calls."""

from roundabout.v1 import event_pb2, record_pb2
from roundabout_sidecar.core.admitted import Admitted
from roundabout_sidecar.core.changes import Entry
from roundabout_sidecar.core.control import permits, requests, spend
from roundabout_sidecar.core.detectors import budget, loop
from roundabout_sidecar.core.policy import micros
from roundabout_sidecar.core.records import record_event
from roundabout_sidecar.core.state import MAX_OPEN_CALLS, Call
from roundabout_sidecar.core.tree import Worker
from roundabout_sidecar.core.world import World
from roundabout_sidecar.records.cost import Totals
from roundabout_sidecar.records.format import shorten


def note(world: World, worker: Worker, admitted: Admitted) -> Entry:
    state, given = worker.state, admitted.event.progress.note
    entry = record_event(world, worker, admitted, "worker_note")
    state.note = shorten(given.text) or state.note
    if given.HasField("fraction"):
        state.fraction = given.fraction
    if given.checkpoint_json:
        state.checkpoint = entry.position
    return entry


def idle(world: World, worker: Worker, admitted: Admitted) -> Entry:
    worker.state.idle = True
    return record_event(world, worker, admitted, "worker_idle")


def waiting(world: World, worker: Worker, admitted: Admitted) -> Entry:
    state = worker.state
    before, state.waits = state.waits, admitted.event.progress.waiting.waits
    requests.excuse_calls(world, state, wait_began=state.waits > before)
    return record_event(world, worker, admitted, "worker_waiting")


def tool_selected(world: World, worker: Worker, admitted: Admitted) -> Entry:
    state, selected = worker.state, admitted.event.progress.tool_selected
    entry = record_event(
        world, worker, admitted, "worker_tool_selected", tool=selected.tool, cause=state.last_turn
    )
    state.selections[selected.call_id] = entry.position
    if len(state.selections) > MAX_OPEN_CALLS:
        del state.selections[next(iter(state.selections))]
    return entry


def tool_started(world: World, worker: Worker, admitted: Admitted) -> Entry:
    started: event_pb2.ToolStarted = admitted.body
    state, tool, call_id = worker.state, started.tool, started.call_id
    cause = state.selections.pop(call_id, state.last_turn)
    entry = record_event(world, worker, admitted, "worker_tool_started", tool, cause)
    call = _open(world, worker, admitted, call_id, entry)
    call.tool = tool
    call.preview = admitted.preview or shorten(started.args_json)
    if started.HasField("traits"):
        call.timeout, call.polling = started.traits.timeout_ms * 1000, started.traits.polling
    if (declared := world.policy.tools.get(tool)) and declared.polling is not None:
        call.polling = declared.polling
    loop.call_started(worker, call, admitted, started.context_digest)
    if reservation := state.reservations.get(call_id):
        reservation.calls = 0
    if worker.grants is not None and tool not in worker.grants:
        message = f"{permits.outside_grant(worker, tool)}, and was called without a permit"
        guard = record_pb2.Guard(rule="grant", message=message, call_id=call_id)
        world.append(worker, "guard", tool=tool, cause=entry.position, guard=guard)
    spend.count_call(world, worker)
    budget.check(world, worker, entry.position)
    return entry


def tool_ended(world: World, worker: Worker, admitted: Admitted) -> Entry:
    failed = admitted.detail == "tool_failed"
    ended: event_pb2.ToolCompleted | event_pb2.ToolFailed = admitted.body
    call = _close(world, worker, admitted, ended)
    tool = ended.tool
    if not tool and call:
        tool = ended.tool = call.tool
    declared = world.policy.tools.get(tool)
    if declared and declared.cost_usd is not None and not ended.HasField("cost_micro_usd"):
        ended.cost_micro_usd = micros(declared.cost_usd)
    kind = "worker_tool_failed" if failed else "worker_tool_completed"
    cause = call.position if call else 0
    entry = record_event(world, worker, admitted, kind, tool, cause)
    unannounced = not call and not worker.state.end_untracked_call()
    cost = ended.cost_micro_usd
    if failed or cost or unannounced:
        amount = Totals(cost=cost, calls=int(unannounced), failed_calls=int(failed))
        _charge(world, worker, amount, entry)
    if call and call.tool:
        loop.call_ended(world, worker, call, admitted, entry)
    return entry


def model_started(world: World, worker: Worker, admitted: Admitted) -> Entry:
    started = admitted.event.progress.model_started
    entry = record_event(world, worker, admitted, "worker_model_started")
    _open(world, worker, admitted, started.call_id, entry).model = started.model
    return entry


def model_ended(world: World, worker: Worker, admitted: Admitted) -> Entry:
    ended = admitted.event.progress.model_ended
    call = _close(world, worker, admitted, ended)
    if call and not ended.usage.model:
        ended.usage.model = call.model
    amount = spend.price(world.policy, ended.usage)
    amount.turns = 1
    cause = call.position if call else 0
    entry = record_event(world, worker, admitted, "worker_model_ended", cause=cause)
    worker.state.last_turn = entry.position
    _charge(world, worker, amount, entry)
    return entry


def request(world: World, worker: Worker, admitted: Admitted) -> Entry:
    entry, refused_by = requests.ask(world, worker, admitted)
    if refused_by == "alert.loop":
        loop.call_blocked(world, worker)
    return entry


def omitted(world: World, worker: Worker, admitted: Admitted) -> Entry:
    dropped = admitted.event.progress.omitted
    amount = spend.price_omitted(world.policy, dropped)
    entry = record_event(world, worker, admitted, "worker_omitted")
    _charge(world, worker, amount, entry)
    return entry


def _charge(world: World, worker: Worker, amount: Totals, entry: Entry) -> None:
    spend.charge(world, worker, amount)
    budget.check(world, worker, entry.position)


def _open(world: World, worker: Worker, admitted: Admitted, call_id: str, entry: Entry) -> Call:
    state, now = worker.state, world.now.monotonic
    call = Call(entry.position, admitted.sent_at or world.now.wall, now, now)
    state.open_call(call_id, call)
    return call


def _close(
    world: World,
    worker: Worker,
    admitted: Admitted,
    ended: event_pb2.ToolCompleted | event_pb2.ToolFailed | event_pb2.ModelEnded,
) -> Call | None:
    state, call_id = worker.state, ended.call_id
    state.reservations.pop(call_id, None)
    call = state.calls.pop(call_id, None)
    if call and not ended.duration_us:
        ended.duration_us = max(0, (admitted.sent_at or world.now.wall) - call.sent_at)
    return call
