"""Running totals of reservations and allowances, so that no check has to visit every worker.

They are derived from stored state, and live only in memory.
"""

from roundabout_sidecar.core.tree import NO_CLAIMS, Claims, Worker


def allowance(worker: Worker) -> int | None:
    """The budget that a live child was spawned with, which its ancestors set aside."""
    state = worker.state
    return state.limits.cost if state.spawn_limits.cost is not None and state.live else None


def recount(worker: Worker) -> None:
    """Call after a change to its reservations, or to whether it is live."""
    # A worker that was given up as lost keeps them, since it may come back and make the calls.
    held = worker.state.reservations.values()
    own = NO_CLAIMS
    if held:
        amounts = ((each.cost, each.tokens, each.turns, each.calls, each.cost) for each in held)
        own = Claims(*map(sum, zip(*amounts, strict=True)))
    if own != worker.own_claims:
        worker.claims, worker.own_claims = _replaced(worker.claims, worker.own_claims, own), own
    pass_up(worker)


def pass_up(worker: Worker) -> None:
    """Call after a change to its limits or its spend."""
    for node in (worker, *worker.ancestors):
        claims = node.claims
        if (given := allowance(node)) is not None:
            unspent = given - node.state.subtree.cost
            claims = claims._replace(set_aside=max(claims.set_aside, unspent))
        _count_as(node, claims)


def withdraw(worker: Worker) -> None:
    """Call before a root gets a parent, since its owner counts it until then."""
    _count_as(worker, NO_CLAIMS)


def _count_as(worker: Worker, claims: Claims) -> None:
    if claims != worker.passed_up:
        above = worker.parent or worker.run.owner
        above.claims = _replaced(above.claims, worker.passed_up, claims)
        worker.passed_up = claims


def _replaced(total: Claims, old: Claims, new: Claims) -> Claims:
    return Claims(*(whole - was + now for whole, was, now in zip(total, old, new, strict=True)))
