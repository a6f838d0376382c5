"""The terms (effective limits) and the tool catalogue, as they are sent to workers."""

import msgspec

from roundabout.v1 import event_pb2, service_pb2, state_pb2
from roundabout_sidecar.core.policy import Policy, Tool, micros
from roundabout_sidecar.core.state import MEASURES, NO_LIMITS, SUBTREE_ALERTS, Limits, WorkerState
from roundabout_sidecar.core.tree import Worker
from roundabout_sidecar.core.views import limits_view
from roundabout_sidecar.core.world import World


def terms_of(world: World, worker: Worker) -> state_pb2.Terms:
    state = worker.state
    limits = state.limits
    for ancestor in worker.ancestors:
        if ancestor.state.limits != NO_LIMITS:
            limits = limits.stricter(_left_by(ancestor, worker))
    terms = state_pb2.Terms(
        worker=worker.ref(),
        attempt=state.attempt,
        paused=state.paused,
        pause_reason=_pause_reason(state),
        limits=limits_view(limits),
        grants=None if worker.grants is None else event_pb2.Grants(names=sorted(worker.grants)),
        metered=world.policy.daily_cost_for(state.owner) is not None
        or any(getattr(limits, measure) is not None for measure in MEASURES),
        permit_all=any(
            "block" in alert.actions
            for node in (worker, *worker.ancestors)
            for alert in node.state.alerts.values()
            if node is worker or alert.kind in SUBTREE_ALERTS
        ),
    )
    if not terms.permit_all and _rules_exceed_catalogue(world.policy):
        terms.permit_all = terms.permit_all_for_rules = True
    return terms


def _rules_exceed_catalogue(policy: Policy) -> bool:
    """A ToolSpec cannot be made up for such a tool, since clients offer each one to the model."""
    return any(name not in policy.tools for rule in policy.rules for name in rule.tools)


def _pause_reason(state: WorkerState) -> str:
    if not (state.paused and state.nearest_pause):
        return ""
    command = state.nearest_pause.message()
    return command.reason or f"paused by {command.actor}"


def _left_by(ancestor: Worker, worker: Worker) -> Limits:
    """An ancestor's limits as they bear on one descendant, given what the others have used."""
    above, own = ancestor.state, worker.state
    left: dict[str, int] = {
        measure: max(0, limit - getattr(above.subtree, measure) + getattr(own.subtree, measure))
        for measure in MEASURES
        if (limit := getattr(above.limits, measure)) is not None
    }
    if above.limits.timeout is not None and above.live:
        left["timeout"] = max(0, above.started + above.limits.timeout - own.started)
    return Limits(**left)


def push(world: World, worker: Worker) -> None:
    if worker.stream_id:
        world.changes.terms.append((worker.stream_id, terms_of(world, worker)))


def push_subtree(world: World, top: Worker) -> None:
    for worker in top.subtree():
        push(world, worker)


def superseded(worker: Worker, attempt: str) -> state_pb2.Terms:
    return state_pb2.Terms(worker=worker.ref(), attempt=attempt, superseded=True)


def welcome(policy: Policy) -> service_pb2.Welcome:
    return service_pb2.Welcome(
        heartbeat_ms=max(1, micros(policy.sidecar.heartbeat_seconds) // 1000),
        tools=[_spec(policy, name, tool) for name, tool in policy.tools.items()],
        guarded_tools=sorted({glob for rule in policy.rules for glob in rule.tools}),
    )


def _spec(policy: Policy, name: str, tool: Tool) -> state_pb2.ToolSpec:
    action = (tool.action or "unspecified").upper()
    return state_pb2.ToolSpec(
        name=name,
        description=tool.description,
        schema_json=msgspec.json.encode(tool.schema).decode() if tool.schema else "",
        traits=event_pb2.ToolTraits(
            action_type=event_pb2.ActionType.Value(f"ACTION_TYPE_{action}"),
            timeout_ms=micros(tool.timeout_seconds or 0) // 1000,
            polling=bool(tool.polling),
            preview_fields=tool.preview,
        ),
        permit=tool.permit or tool.approval is not None or policy.has_rule_for(name),
    )
