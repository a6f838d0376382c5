"""A worker's limits and grants: the strictest of its own, its parent's and policy's.

An ancestor's `limit` command replaces the first two, and an operator's replaces all three.
"""

from roundabout.v1 import event_pb2
from roundabout_sidecar.core import claims
from roundabout_sidecar.core.policy import Rules, micros
from roundabout_sidecar.core.state import Limits
from roundabout_sidecar.core.tree import Worker
from roundabout_sidecar.core.world import World


def limits_from(asked: event_pb2.Limits) -> Limits:
    given = {field.name: value for field, value in asked.ListFields()}
    timeout_ms = given.pop("timeout_ms", None)
    timeout = None if timeout_ms is None else timeout_ms * 1000
    return Limits(cost=given.pop("cost_micro_usd", None), timeout=timeout, **given)


def grants_from(asked: event_pb2.Started | event_pb2.Spawned) -> list[str] | None:
    return list(asked.grants.names) if asked.HasField("grants") else None


def by_policy(rules: Rules) -> Limits:
    cost, seconds = rules.budget.cost_usd, rules.deadline.seconds
    return Limits(
        cost=None if cost is None else micros(cost),
        tokens=rules.budget.tokens,
        turns=rules.budget.turns,
        calls=rules.budget.calls,
        timeout=None if seconds is None else micros(seconds),
    )


def derive(world: World, worker: Worker) -> None:
    """Work out the worker's rules, limits, claims, pause and grants, after its parent's."""
    state, policy = worker.state, world.policy
    rules = worker.rules = policy.rules_for(state.name)
    asked = state.spawn_limits.stricter(state.start_limits).replaced_by(state.ancestor_limits)
    limits = asked.stricter(by_policy(rules)).replaced_by(state.operator_limits)
    # One that has ended keeps the limits that it ran under.
    if limits != state.limits and not state.ending:
        state.limits = limits
        world.touch(worker)
    claims.recount(worker)
    _derive_pause(world, worker)

    grants = worker.parent.grants if worker.parent else None
    named = policy.workers.get(state.name)
    for names in (state.spawn_grants, state.start_grants, named.grants if named else None):
        if names is not None:
            tools = frozenset(policy.tools_granted_by(names))
            grants = tools if grants is None else grants & tools
    worker.grants = grants


def _derive_pause(world: World, worker: Worker) -> None:
    state = worker.state
    standing = (
        pause
        for node in (worker, *worker.ancestors)
        for pause in node.state.pauses.values()
        if state.imported or not pause.imported
    )
    nearest = next(standing, None)
    if nearest != state.nearest_pause:
        # The time that it was held does not count as silence.
        state.nearest_pause, state.active = nearest, world.now.monotonic
        world.touch(worker)
