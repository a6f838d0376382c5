"""What granted permits have set aside, until their calls end."""

from roundabout.v1 import event_pb2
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


def add(worker: Worker, call_id: str, reservation: Reservation) -> None:
    worker.state.reservations[call_id] = reservation


def call_started(worker: Worker, call_id: str) -> None:
    """The call is in the totals now, though its cost is not."""
    if reservation := worker.state.reservations.get(call_id):
        reservation.calls = 0


def call_ended(worker: Worker, call_id: str) -> None:
    worker.state.reservations.pop(call_id, None)


def withdraw(worker: Worker, request_id: str) -> None:
    for key, reservation in list(worker.state.reservations.items()):
        if reservation.request_id == request_id:
            del worker.state.reservations[key]


def expire(world: World, worker: Worker, key: str) -> None:
    del worker.state.reservations[key]
    world.touch(worker)
