"""A supervisor's command with its target resolved, and what a worker may command."""

from typing import NamedTuple

from roundabout.v1 import record_pb2, service_pb2
from roundabout_sidecar.core.tree import MAX_DEPTH, Identity, Worker
from roundabout_sidecar.errors import FINISHED, FORBIDDEN, NOT_FOUND, Refused


class Order(NamedTuple):
    command: record_pb2.Command
    # A run's or an owner's has empty trailing parts.
    target: Identity
    # The worker that it names, or the roots of the runs that it does.
    tops: list[Worker]
    # Filled in by the command's handler.
    warnings: list[str]
    unable: list[tuple[Worker, str]]

    @property
    def by_worker(self) -> bool:
        return bool(self.command.issuer_id)

    def not_live(self) -> Refused:
        owner, run_id, worker_id = self.target
        if not worker_id:
            return Refused(FINISHED, f"{f'run {run_id}' if run_id else owner} has no live workers")
        worker = self.tops[0]
        if not worker.state.known:
            return Refused(NOT_FOUND, f"{worker} has not started")
        how = worker.state.status.replace("cancelled", "was cancelled")
        return Refused(FINISHED, f"{worker} has already finished: it {how}")

    def report_to(self, response: service_pb2.CommandResponse) -> None:
        warnings = list(self.warnings)
        if self.unable:
            response.unable.extend(worker.ref() for worker, _ in self.unable)
            (first, why), more = self.unable[0], len(self.unable) - 1
            who = f"{first} and {more:,} more are" if more else f"{first} is"
            warnings.append(f"{who} unable: {why}")
        response.warning = "; ".join(warnings)


def check_authority(issuer: Identity, order: Order) -> None:
    owner, run_id, worker_id = issuer
    same_run = owner in ("", order.target[0]) and run_id in ("", order.target[1])
    if not (order.target[2] and same_run and worker_id in order.tops[0].ancestor_ids):
        raise Refused(FORBIDDEN, f"{worker_id} may direct only its own descendants")


def rank(worker: Worker, command: record_pb2.Command) -> int:
    """How many generations above the worker one must be to undo this cancel or pause."""
    if command.issuer_id in worker.ancestor_ids:
        return 1 + worker.ancestor_ids.index(command.issuer_id)
    # Any other alert is raised again if its cause comes back, so a parent may try again.
    alert_kind = command.cancel.alert_kind or command.pause.alert_kind
    return MAX_DEPTH if alert_kind in ("", "budget") else 0


def may_undo(worker: Worker, order: Order, standing: record_pb2.Command) -> bool:
    return not order.by_worker or rank(worker, order.command) >= rank(worker, standing)
