"""Seeded random runs of the pure core."""

import pytest

from roundabout_sidecar.core import events, importing, replication
from roundabout_sidecar.core.bounds import MAX_LABELS
from roundabout_sidecar.records import types
from tests.core.simulation import Core, RandomRun, shown, stored

SEEDS = range(25)
STEPS = 150


class ObservedLog(list):
    """Notes what the live world shows before each record, and so after the one before."""

    def __init__(self, world):
        self.world, self.before = world, []

    def append(self, entry):
        self.before.append((self.world.now, shown(self.world)))
        super().append(entry)


def run_randomly(seed):
    """The core, and for each prefix of its log the time and what it showed."""
    core = Core()
    log = core.world.changes.entries = ObservedLog(core.world)
    run = RandomRun(core, seed)
    for _ in range(STEPS):
        run.step()
    return core, [*log.before[1:], (core.world.now, shown(core.world))]


@pytest.mark.parametrize("seed", SEEDS)
def test_live_imported_and_fleet_state_are_equal_at_every_prefix_of_the_log(seed):
    live, expected = run_randomly(seed)
    imported, console = Core().world, Core().world
    for record, (now, live_state) in zip(live.exported(), expected, strict=True):
        imported.now = console.now = now
        assert importing.import_record(imported, record).status == events.STORED
        assert shown(imported) == live_state, record
        replication.follow(console, record)
        assert shown(console) == live_state, record
    assert imported.position == console.position == live.world.position


@pytest.mark.parametrize("seed", SEEDS)
def test_a_rejected_event_changes_nothing(seed):
    core, rejected = Core(), 0
    run = RandomRun(core, seed)
    for _ in range(STEPS):
        run.step()
        event, stream_id = run.event()
        before, logged = (stored(core.world), core.world.live_workers), len(core.records())
        if core.apply(event, stream_id).status == events.REJECTED:
            rejected += 1
            # The guard that refuses a spawn says so in the log.
            added = core.records()[logged:]
            assert [record.type for record in added] in ([], [types.GUARD])
            for record in added:
                del before[0][record.worker_id]
            after = stored(core.world)
            assert ({name: after[name] for name in before[0]}, core.world.live_workers) == before
            assert len(after) == len(before[0]) + len(added)
    assert rejected


@pytest.mark.parametrize("seed", SEEDS)
def test_counts_agree_with_the_tree(seed):
    core = Core()
    run = RandomRun(core, seed)
    for _ in range(STEPS):
        run.step()
        workers = core.world.workers.values()
        assert core.world.live_workers == sum(each.state.live for each in workers)
        for worker in workers:
            state, below = worker.state, list(worker.subtree())
            assert state.live_children == sum(each.state.live for each in worker.children.values())
            assert state.subtree.cost == sum(each.state.totals.cost for each in below)
            assert state.subtree.calls == sum(each.state.totals.calls for each in below)
            assert len(state.labels) <= MAX_LABELS


def test_the_random_runs_make_every_type_of_record():
    made = set()
    for seed in SEEDS:
        core = Core()
        run = RandomRun(core, seed)
        for _ in range(STEPS):
            run.step()
        made |= {record.type for record in core.records()}
    assert made == set(types.TYPES)
