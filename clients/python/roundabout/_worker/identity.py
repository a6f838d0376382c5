"""Chooses a new worker's ids."""

import os

from roundabout._context import open_run
from roundabout._types.options import Identity, check_id, id_from_environment, random_id

# The ids that were taken from ROUNDABOUT_WORKER_ID.
_claimed: set[str] = set()


def was_assigned(worker_id: str) -> bool:
    """Whether this process's environment named this worker."""
    return worker_id in _claimed or worker_id == os.environ.get("ROUNDABOUT_WORKER_ID")


def identify(
    enclosing: Identity | None,
    owner: str | None,
    run_id: str | None,
    worker_id: str | None,
    parent_id: str | None,
) -> Identity:
    """Fills in missing ids from the enclosing worker or run, or else from the environment."""
    given = {"owner": owner, "run_id": run_id, "worker_id": worker_id, "parent_id": parent_id}
    for option, value in given.items():
        if value is not None:
            check_id(value, option)
    if run := open_run.get():
        owner, run_id = owner or run.owner, run_id or run.run_id
    if enclosing:
        owner, run_id = owner or enclosing.owner, run_id or enclosing.run_id
        if (owner, run_id) == (enclosing.owner, enclosing.run_id):
            parent_id = parent_id or enclosing.worker_id
    else:
        owner = owner or id_from_environment("ROUNDABOUT_OWNER")
        inherited_run = id_from_environment("ROUNDABOUT_RUN_ID")
        if not (run_id and inherited_run and run_id != inherited_run):
            run_id = run_id or inherited_run
            parent_id = parent_id or id_from_environment("ROUNDABOUT_PARENT_ID")
            worker_id = worker_id or _claim_worker_id()
    if worker_id and worker_id == parent_id:
        raise ValueError(f"worker {worker_id!r} cannot be its own parent")
    return Identity(owner, run_id or random_id("r-"), worker_id or random_id("w-"), parent_id or "")


def _claim_worker_id() -> str:
    """Reads and unsets the variable: a second worker with that id would supersede the first."""
    worker_id = id_from_environment("ROUNDABOUT_WORKER_ID")
    try:
        del os.environ["ROUNDABOUT_WORKER_ID"]
    except KeyError:
        return ""
    _claimed.add(worker_id)
    return worker_id
