"""The `limit` command, which replaces some of a worker's limits."""

from roundabout_sidecar.core import claims, limits
from roundabout_sidecar.core.control import cancels, inbox, pauses, spend
from roundabout_sidecar.core.control.orders import Order
from roundabout_sidecar.core.state import MEASURES, SUBTREE_ALERTS, Limits
from roundabout_sidecar.core.tree import Worker
from roundabout_sidecar.core.world import World
from roundabout_sidecar.errors import FORBIDDEN, INVALID, LIMIT, Refused


def execute(world: World, order: Order) -> list[Worker]:
    [worker], given = order.tops, limits.limits_from(order.command.limit.limits)
    under = [each for each in worker.subtree() if each.state.live]
    stopped_at_limit = _is_cancelled_at_limit(worker) or spend.passed(world, worker)
    if not (worker.state.known and (under or stopped_at_limit)):
        raise order.not_live()
    if passed := spend.passed_by(world, worker, given):
        raise Refused(INVALID, f"{passed}; to stop it now, pause or cancel it")
    if order.by_worker:
        _check_authority(worker, given)
    _check_ancestors(world, worker, given)

    inbox.issue(world, worker, order.command)
    pauses.announce_change(world, worker)
    if passed := spend.passed_over(world, worker):
        order.warnings.append(f"{passed}, so it stays stopped")
        return order.tops
    if _is_cancelled_at_limit(worker):
        _revoke(world, worker, order)
    pauses.warn_if_still_paused(order, under, but_for=worker.state.id)
    return order.tops


def _is_cancelled_at_limit(worker: Worker) -> bool:
    cancel = worker.state.cancel
    return bool(cancel and cancel.message().cancel.alert_kind in SUBTREE_ALERTS)


def _check_authority(worker: Worker, given: Limits) -> None:
    fixed = worker.state.operator_limits
    if given.replaced_by(fixed) != fixed.replaced_by(given):
        raise Refused(FORBIDDEN, "a worker may not change a limit that an operator has set")
    most = limits.by_policy(worker.rules)
    if most.stricter(given) != most.replaced_by(given):
        raise Refused(FORBIDDEN, "a worker may not raise a limit past policy's")


def _check_ancestors(world: World, worker: Worker, given: Limits) -> None:
    """Refuse a rise that an ancestor's limit would keep from having its effect."""
    state = worker.state
    for measure in MEASURES:
        new, old = getattr(given, measure), getattr(state.limits, measure)
        if new is None or old is None or new <= old or not worker.parent:
            continue
        # The unspent part of an allowance is set aside already.
        counted = getattr(state.subtree, measure)
        if measure == "cost" and claims.allowance(worker) is not None:
            counted = max(counted, old)
        headroom = spend.headroom(world, worker.parent, measure)
        if headroom and new - counted > headroom.left:
            left = spend.amount_text(measure, max(0, headroom.left))
            message = f"{headroom.limit} leaves only {left} more; raise that first"
            raise Refused(LIMIT, message, rule=headroom.rule)


def _revoke(world: World, worker: Worker, order: Order) -> None:
    if above := next((each for each in worker.ancestors if each.state.cancel), None):
        order.warnings.append(f"a cancel still stands on {above}")
        return
    command = inbox.own_command(world, "its limit was raised")
    command.actor = order.command.actor
    command.revoke.SetInParent()
    cancels.revoke(world, cancels.standing_under(worker), command)
    if not worker.state.live:
        order.warnings.append(f"{worker} has ended; its cancel is revoked, so it can be run again")
