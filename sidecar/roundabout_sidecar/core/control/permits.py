"""The checks that stand between a permit and its call."""

from roundabout.v1 import event_pb2, record_pb2
from roundabout_sidecar.core.control import spend
from roundabout_sidecar.core.control.terms import SUBTREE_ALERTS
from roundabout_sidecar.core.detectors import loop_score
from roundabout_sidecar.core.policy import micros
from roundabout_sidecar.core.state import MEASURES, Alert, Request, Reservation
from roundabout_sidecar.core.tree import Worker
from roundabout_sidecar.core.world import World

_APPROVALS = {"supervisor": event_pb2.APPROVAL_SUPERVISOR, "person": event_pb2.APPROVAL_PERSON}


def approval_for(world: World, permit: event_pb2.Permit) -> int:
    tool = world.policy.tools.get(permit.tool)
    return max(permit.approval, _APPROVALS[tool.approval] if tool and tool.approval else 0)


def hold_for(world: World, permit: event_pb2.Permit) -> Reservation:
    tool = world.policy.tools.get(permit.tool)
    return Reservation(
        cost=max(permit.reserve_micro_usd, micros(tool.cost_usd or 0) if tool else 0),
        tokens=permit.reserve_tokens,
        turns=int(not permit.tool),
        calls=int(bool(permit.tool)),
    )


def objection(world: World, worker: Worker, permit: Request) -> record_pb2.Guard | None:
    """The first reason to refuse a call. The permit names no tool for a model call."""
    tool, reservation = permit.tool, permit.reservation
    if worker.state.cancel:
        return _refusal("cancelled", f"{worker} has been cancelled")
    if tool and worker.grants is not None and tool not in worker.grants:
        return _refusal("grant", outside_grant(worker, tool))
    for node in (worker, *worker.ancestors):
        for alert in node.state.alerts.values():
            applies = node is worker or alert.kind in SUBTREE_ALERTS
            if applies and "block" in alert.actions and _blocks(world, worker, alert, permit):
                return _refusal(f"alert.{alert.kind}", alert.message)
    for measure in MEASURES:
        wanted = getattr(reservation, measure)
        # A model call spends something, even when it reserves nothing.
        needed = max(wanted, 1) if not tool and measure != "calls" else wanted
        room = spend.room_for(world, worker, measure) if needed else None
        if room and needed > room.left:
            left = spend.amount_text(measure, max(0, room.left))
            asked = f"this call needs {spend.amount_text(measure, wanted)}, but " if wanted else ""
            return _refusal(room.rule, f"{asked}{room.whose} leaves {left}")
    return None


def _blocks(world: World, worker: Worker, alert: Alert, permit: Request) -> bool:
    if alert.rule == "daily_cost":
        # Only a call clears the day's alert, so yesterday's must let one through.
        return spend.over_for_day(world, worker.run.owner)
    if alert.kind in SUBTREE_ALERTS:
        return True
    # The others block only what they are about, so that the agent can try another way.
    if not permit.tool:
        return False
    if alert.kind == "loop" and alert.rule != "polling":
        loop_state, call = worker.state.loop_state, loop_score.short(permit.fingerprint)
        return permit.tool == loop_state.refuse_next or loop_score.is_part_of_loop(loop_state, call)
    return alert.tool in ("", permit.tool)


def outside_grant(worker: Worker, tool: str) -> str:
    return f"{tool} is not among the tools granted to {worker}"


def _refusal(rule: str, message: str) -> record_pb2.Guard:
    return record_pb2.Guard(rule=rule, refused=True, message=message)
