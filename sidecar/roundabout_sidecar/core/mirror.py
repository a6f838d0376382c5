"""Records from another log: they build up the same projections, and set nothing off."""

from roundabout.v1 import record_pb2
from roundabout.v1.service_pb2 import Receipt
from roundabout_sidecar.core import events
from roundabout_sidecar.core.changes import Entry
from roundabout_sidecar.core.control import spend, terms
from roundabout_sidecar.core.lifecycle import documents, endings, runs, starts
from roundabout_sidecar.core.policy import Policy
from roundabout_sidecar.core.state import Call, Ending
from roundabout_sidecar.core.tree import Run, Worker
from roundabout_sidecar.core.world import World
from roundabout_sidecar.errors import INVALID, Refused
from roundabout_sidecar.records.cost import Totals
from roundabout_sidecar.records.previews import preview
from roundabout_sidecar.records.selection import worker_selection

# Costs stay as they were recorded, whatever today's prices are.
_NO_PRICES = Policy()


def origins_named_by(record: record_pb2.Record) -> list[tuple[str, int]]:
    return [(record.origin_log, at) for at in (record.origin_position, record.origin_cause) if at]


def relative_of(record: record_pb2.Record) -> str:
    progress = record.event.progress
    return progress.started.parent_id or progress.spawned.child_id


def restore(world: World, record: record_pb2.Record) -> Receipt:
    """Raises Refused."""
    if (record.origin_log, record.origin_position) in world.origins:
        return Receipt(status=events.DUPLICATE)
    run = world.run(record.owner, record.run_id)
    worker = _foreign(world, run, record.worker_id)
    relative = _foreign(world, run, relative_of(record))
    check_kinship(record, worker, relative)
    if record.HasField("run"):
        runs.described(run.state, record.run)

    kept = append(world, run, worker, record).record
    project_run(world, run, kept)
    if worker:
        if kept.HasField("ending"):
            if kept.ending.corrects:
                kept.ending.corrects = worker.state.inferred_ending
            worker.state.inferred_ending = kept.position if kept.ending.inferred else 0
        project_life(world, worker, relative, kept)
        project_work(world, worker, kept)
    return Receipt(status=events.STORED, position=kept.position)


def check_kinship(
    record: record_pb2.Record, worker: Worker | None, relative: Worker | None
) -> None:
    if worker and relative:
        spawned = record.type == "worker_spawned"
        starts.check_parent(*((relative, worker) if spawned else (worker, relative)), "ancestors")


def append(world: World, run: Run, worker: Worker | None, record: record_pb2.Record) -> Entry:
    entry = world.append_foreign(run, worker, record)
    origin = record.origin_log, record.origin_position
    world.origins[origin] = entry.position
    world.changes.origins.append((*origin, entry.position))
    kept = entry.record
    kept.cause = world.origins.get((record.origin_log, kept.origin_cause), 0)
    if kept.revision.proposal:
        kept.revision.proposal = kept.cause
    return entry


def project_run(world: World, run: Run, record: record_pb2.Record) -> None:
    if record.HasField("run"):
        runs.apply(world, run, record)
    elif name := document_of(record):
        _project_document(world, run, name, record)


def document_of(record: record_pb2.Record) -> str:
    return record.revision.document or record.event.progress.document_proposal.document


def _foreign(world: World, run: Run, worker_id: str) -> Worker | None:
    if not worker_id:
        return None
    worker = world.worker((run.state.owner, run.state.id, worker_id))
    if worker.state.known and not worker.state.remote:
        raise Refused(INVALID, f"this sidecar has a worker {worker} of its own", "worker_id")
    return worker


def _set_live(world: World, worker: Worker, record: record_pb2.Record) -> None:
    state = worker.state
    if not state.known or record.type == "worker_started":
        state.started, state.started_at = _steady(world, record), record.time_us
    if not state.live:
        endings.count_live(world, worker, +1)
    state.ending, state.remote = None, True


def _steady(world: World, record: record_pb2.Record) -> int:
    return world.now.monotonic - world.now.wall + record.received_at_us


def project_life(
    world: World, worker: Worker, relative: Worker | None, record: record_pb2.Record
) -> None:
    state, progress = worker.state, record.event.progress
    state.active, state.idle = world.now.monotonic, record.type == "worker_idle"
    # An export may begin part-way through a worker's life.
    if record.type in ("worker_started", "worker_revived") or not state.known:
        _set_live(world, worker, record)
        if record.event.attempt not in ("", state.attempt) or not state.attempts:
            state.attempts, state.waits = state.attempts + 1, 0
            state.attempt, state.calls = record.event.attempt or state.attempt, {}
    if record.type == "worker_started":
        state.start_limits = terms.limits_from(progress.started.limits)
        state.start_grants = terms.grants_from(progress.started)
        state.subscription = progress.started.subscription.SerializeToString()
        worker.selection = worker_selection(state.subscription)
        starts.describe(worker, progress.started)
        starts.place(world, worker, relative)
    elif record.type == "worker_spawned" and relative:
        if not relative.state.known:
            _set_live(world, relative, record)
            relative.state.home = state.home
        relative.state.spawn = record.position
        relative.state.spawn_limits = terms.limits_from(progress.spawned.limits)
        relative.state.spawn_grants = terms.grants_from(progress.spawned)
        starts.describe(relative, progress.spawned)
        starts.place(world, relative, worker)
    elif record.HasField("ending"):
        if state.live:
            endings.count_live(world, worker, -1)
        ended, said = _steady(world, record), record.ending
        state.ending = Ending(said.outcome, record.position, ended, record.time_us, said.inferred)
        state.calls, state.waits = {}, 0


def project_work(world: World, worker: Worker, record: record_pb2.Record) -> None:
    state, progress, announced = worker.state, record.event.progress, True
    match record.type:
        case "worker_note":
            state.note = preview(record)
            if progress.note.checkpoint_json:
                state.checkpoint = record.position
        case "worker_waiting":
            state.waits = progress.waiting.waits
        case "worker_tool_started":
            opened = _steady(world, record)
            call = Call(record.position, record.time_us, opened, opened, record.tool)
            call.preview = preview(record)
            state.open_call(progress.tool_started.call_id, call)
        case "worker_tool_completed" | "worker_tool_failed":
            call_id = progress.tool_completed.call_id or progress.tool_failed.call_id
            was_open = state.calls.pop(call_id, None) or state.end_untracked_call()
            announced = bool(was_open or record.origin_cause)
    add_spend(world, worker, record.origin_log, spend_of(record, announced=announced))


def spend_of(record: record_pb2.Record, *, announced: bool) -> Totals | None:
    """`announced` says whether a call's end had a start, which has been counted already."""
    progress = record.event.progress
    match record.type:
        case "worker_tool_started":
            return Totals(calls=1)
        case "worker_tool_completed":
            return Totals(progress.tool_completed.cost_micro_usd, calls=int(not announced))
        case "worker_tool_failed":
            cost = progress.tool_failed.cost_micro_usd
            return Totals(cost, calls=int(not announced), failed_calls=1)
        case "worker_model_ended":
            amount = spend.price(_NO_PRICES, progress.model_ended.usage)
            amount.turns = 1
            return amount
        case "worker_omitted":
            return spend.price_omitted(_NO_PRICES, progress.omitted)
    return None


def add_spend(world: World, worker: Worker, origin: str, amount: Totals | None) -> None:
    # The owner's day is left alone: this money was not spent today, or not here.
    if amount:
        worker.state.totals.add(amount)
        worker.state.spent_elsewhere.setdefault(origin, Totals()).add(amount)
        spend.add_to_subtrees(world, (worker, *worker.ancestors), amount)


def _project_document(world: World, run: Run, name: str, record: record_pb2.Record) -> None:
    document = documents.find(world, run, name)
    world.changes.documents[document.run, name] = document
    if not record.HasField("revision"):
        document.proposals.append(record.position)
        return
    document.sections = documents.edited(document, record.revision.edits)
    document.revision, document.writer = (
        record.revision.number,
        record.actor.removeprefix("writer "),
    )
    document.proposals = [at for at in document.proposals if at != record.revision.proposal]
