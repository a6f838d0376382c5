"""What a worker may do: its own wishes, its ancestors' and policy's, the strictest winning."""

import msgspec

from roundabout.v1 import event_pb2, service_pb2, state_pb2
from roundabout_sidecar.core.policy import Policy, Tool, micros
from roundabout_sidecar.core.state import MEASURES, NO_LIMITS, Limits
from roundabout_sidecar.core.tree import Worker
from roundabout_sidecar.core.views import limits_view
from roundabout_sidecar.core.world import World


def limits_from(asked: event_pb2.Limits) -> Limits:
    given = {field.name: value for field, value in asked.ListFields()}
    timeout_ms = given.pop("timeout_ms", None)
    timeout = None if timeout_ms is None else timeout_ms * 1000
    return Limits(cost=given.pop("cost_micro_usd", None), timeout=timeout, **given)


def grants_from(asked: event_pb2.Started | event_pb2.Spawned) -> list[str] | None:
    return list(asked.grants.names) if asked.HasField("grants") else None


def derive(world: World, worker: Worker) -> None:
    """Work out the worker's rules, limits and grants. Its parent's must be current."""
    state, policy = worker.state, world.policy
    rules = worker.rules = policy.rules_for(state.name)
    cost, seconds = rules.budget.cost_usd, rules.deadline.seconds
    by_policy = Limits(
        cost=None if cost is None else micros(cost),
        tokens=rules.budget.tokens,
        turns=rules.budget.turns,
        calls=rules.budget.calls,
        timeout=None if seconds is None else micros(seconds),
    )
    limits = NO_LIMITS
    for asked in (by_policy, state.spawn_limits, state.start_limits):
        if asked != NO_LIMITS:
            limits = limits.stricter(asked)
    # One that has ended keeps the limits that it ran under.
    if limits != state.limits and not state.ending:
        state.limits = limits
        world.touch(worker)

    grants = worker.parent.grants if worker.parent else None
    named = policy.workers.get(state.name)
    for names in (state.spawn_grants, state.start_grants, named.grants if named else None):
        if names is not None:
            tools = frozenset(policy.tools_granted_by(names))
            grants = tools if grants is None else grants & tools
    worker.grants = grants


def terms_of(worker: Worker) -> state_pb2.Terms:
    state = worker.state
    limits = state.limits
    for ancestor in worker.ancestors:
        if ancestor.state.limits != NO_LIMITS:
            limits = limits.stricter(_left_by(ancestor, worker))
    return state_pb2.Terms(
        worker=worker.ref(),
        attempt=state.attempt,
        limits=limits_view(limits),
        grants=None if worker.grants is None else event_pb2.Grants(names=sorted(worker.grants)),
        permit_all=any(
            "block" in alert.actions
            for node in (worker, *worker.ancestors)
            for alert in node.state.alerts.values()
            if node is worker or alert.kind in SUBTREE_ALERTS
        ),
    )


# The alerts that are about a worker's descendants too, and so block them too.
SUBTREE_ALERTS = ("budget", "deadline")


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
        world.changes.terms.append((worker.stream_id, terms_of(worker)))


def superseded(worker: Worker, attempt: str) -> state_pb2.Terms:
    return state_pb2.Terms(worker=worker.ref(), attempt=attempt, superseded=True)


def welcome(policy: Policy) -> service_pb2.Welcome:
    return service_pb2.Welcome(
        heartbeat_ms=max(1, micros(policy.sidecar.heartbeat_seconds) // 1000),
        tools=[_spec(name, tool) for name, tool in policy.tools.items()],
    )


def _spec(name: str, tool: Tool) -> state_pb2.ToolSpec:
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
        permit=tool.permit or tool.approval is not None,
    )
