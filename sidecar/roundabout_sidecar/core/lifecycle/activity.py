"""Tool and model calls: each record gets its cause, duration and cost before it is stored."""

from roundabout.v1 import event_pb2, record_pb2
from roundabout_sidecar.core import pricing
from roundabout_sidecar.core.admitted import Admitted
from roundabout_sidecar.core.changes import Entry
from roundabout_sidecar.core.control import permits, reservations
from roundabout_sidecar.core.policy import micros
from roundabout_sidecar.core.recording import record, record_event
from roundabout_sidecar.core.state import Call
from roundabout_sidecar.core.tree import Worker
from roundabout_sidecar.core.world import World
from roundabout_sidecar.records import types


def tool_selected(world: World, worker: Worker, admitted: Admitted) -> Entry:
    tool, cause = admitted.body.tool, worker.state.last_turn
    return record_event(world, worker, admitted, types.TOOL_SELECTED, tool, cause)


def tool_started(world: World, worker: Worker, admitted: Admitted) -> Entry:
    started: event_pb2.ToolStarted = admitted.body
    state, tool, call_id = worker.state, started.tool, started.call_id
    cause = state.selections.get(call_id, state.last_turn)
    entry = record_event(world, worker, admitted, types.TOOL_STARTED, tool, cause)
    if state.reservations:
        reservations.call_started(worker, call_id)
    if worker.grants is not None and tool not in worker.grants:
        message = f"{permits.outside_grant(worker, tool)}, and was called without a permit"
        guard = record_pb2.Guard(rule="grant", message=message, call_id=call_id)
        record(world, worker, types.GUARD, tool=tool, cause=entry.position, guard=guard)
    return entry


def tool_ended(world: World, worker: Worker, admitted: Admitted) -> Entry:
    ended: event_pb2.ToolCompleted | event_pb2.ToolFailed = admitted.body
    call = _end_call(world, worker, admitted)
    tool = ended.tool
    if not tool and call:
        tool = ended.tool = call.tool
    declared = world.policy.tools.get(tool)
    if declared and declared.cost_usd is not None and not ended.HasField("cost_micro_usd"):
        ended.cost_micro_usd = micros(declared.cost_usd)
    record_type = types.TOOL_FAILED if admitted.detail == "tool_failed" else types.TOOL_COMPLETED
    return record_event(world, worker, admitted, record_type, tool, call.position if call else 0)


def model_ended(world: World, worker: Worker, admitted: Admitted) -> Entry:
    usage: event_pb2.Usage = admitted.body.usage
    call = _end_call(world, worker, admitted)
    if call and not usage.model:
        usage.model = call.model
    pricing.fill_cost(world.policy, usage)
    cause = call.position if call else 0
    return record_event(world, worker, admitted, types.MODEL_ENDED, cause=cause)


def omitted(world: World, worker: Worker, admitted: Admitted) -> Entry:
    for usage in admitted.body.usage:
        pricing.fill_cost(world.policy, usage)
    return record_event(world, worker, admitted, types.OMITTED)


def _end_call(world: World, worker: Worker, admitted: Admitted) -> Call | None:
    """Release the call's reservation and fill in its duration. Returns it if it was open."""
    state, ended = worker.state, admitted.body
    call_id = ended.call_id
    if state.reservations:
        reservations.call_ended(worker, call_id)
    call = state.calls.get(call_id)
    if call and not ended.duration_us:
        ended.duration_us = max(0, (admitted.sent_at or world.now.wall) - call.sent_at)
    return call
