"""What granted permits have set aside, until their calls end."""

from roundabout.v1 import event_pb2
from roundabout_sidecar.core import claims
from roundabout_sidecar.core.policy import Policy, micros
from roundabout_sidecar.core.state import Reservation
from roundabout_sidecar.core.tree import Worker
from roundabout_sidecar.core.world import World


def wanted_by(policy: Policy, permit: event_pb2.Permit) -> Reservation:
    tool = policy.tools.get(permit.tool)
    return Reservation(
        cost=max(permit.reserve_micro_usd, micros(tool.cost_usd or 0) if tool else 0),
        tokens=permit.reserve_tokens,
        turns=int(not permit.tool),
        calls=int(bool(permit.tool)),
    )


def add(worker: Worker, permit_position: int, reservation: Reservation) -> None:
    # Call ids and request ids are the client's, and may be missing or repeated.
    worker.state.reservations[f"@{permit_position}"] = reservation
    claims.recount(worker)


def call_started(worker: Worker, call_id: str, tool: str) -> bool:
    """Tie a reservation to a call. Returns whether there was one."""
    if not (key := _find(worker, call_id, tool, unstarted=bool(tool))):
        return False
    reservation = worker.state.reservations[key]
    # A tool call is in the totals from its start, though its cost is not.
    reservation.call_id, reservation.calls = call_id, 0
    claims.recount(worker)
    return True


def call_ended(worker: Worker, call_id: str, tool: str) -> None:
    worker.state.reservations.pop(_find(worker, call_id, tool, unstarted=False), None)
    claims.recount(worker)


def _find(worker: Worker, call_id: str, tool: str, *, unstarted: bool) -> str:
    """The key of the oldest reservation for that call, else of the oldest that names no call."""
    unnamed = ""
    for key, each in worker.state.reservations.items():
        if each.call_id is None:
            if key == call_id:
                return key
        elif unstarted and not (each.calls and each.tool == tool):
            continue
        elif call_id and each.call_id == call_id:
            return key
        elif not each.call_id and each.tool == tool:
            unnamed = unnamed or key
    return unnamed


def withdraw(worker: Worker, request_id: str) -> None:
    held = worker.state.reservations
    for key in [key for key, each in held.items() if each.request_id == request_id]:
        del held[key]
    claims.recount(worker)


def expire(world: World, worker: Worker, key: str) -> None:
    del worker.state.reservations[key]
    claims.recount(worker)
    world.touch(worker)
