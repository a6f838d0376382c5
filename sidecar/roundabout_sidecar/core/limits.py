"""A worker's limits and grants: the strictest of its own, its parent's and policy's."""

from roundabout.v1 import event_pb2
from roundabout_sidecar.core import claims
from roundabout_sidecar.core.policy import micros
from roundabout_sidecar.core.state import NO_LIMITS, Limits
from roundabout_sidecar.core.tree import Worker
from roundabout_sidecar.core.world import World


def limits_from(asked: event_pb2.Limits) -> Limits:
    given = {field.name: value for field, value in asked.ListFields()}
    timeout_ms = given.pop("timeout_ms", None)
    timeout = None if timeout_ms is None else timeout_ms * 1000
    return Limits(cost=given.pop("cost_micro_usd", None), timeout=timeout, **given)


def grants_from(asked: event_pb2.Started | event_pb2.Spawned) -> list[str] | None:
    return list(asked.grants.names) if asked.HasField("grants") else None


def derive(world: World, worker: Worker) -> None:
    """Work out the worker's rules, limits, claims and grants. Its parent's must be current."""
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
    claims.recount(worker)

    grants = worker.parent.grants if worker.parent else None
    named = policy.workers.get(state.name)
    for names in (state.spawn_grants, state.start_grants, named.grants if named else None):
        if names is not None:
            tools = frozenset(policy.tools_granted_by(names))
            grants = tools if grants is None else grants & tools
    worker.grants = grants
