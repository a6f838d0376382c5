import os

import pytest

from tests.faults.trial import Trial
from tests.server.conftest import mount_data, unstarted  # noqa: F401


@pytest.fixture
def seed(request):
    """Fixed, unless SEED is set. pytest shows this output when the test fails."""
    seed = int(os.environ.get("SEED") or 1)
    print(f"Seed {seed}. To rerun: SEED={seed} .venv/bin/pytest '{request.node.nodeid}'")
    return seed


@pytest.fixture
def survive(unstarted, seed):  # noqa: F811
    """Runs a trial with the faults in the seed's order, and holds it to its promises."""

    async def survive(faults, load, kind=Trial, **options):
        trial = kind(unstarted, seed, load, **options)
        await trial.run(trial.random.sample(faults, len(faults)))
        complaints = [
            f"{promise}: {breach} ({len(breaches)} in all)"
            for promise, breaches in trial.breaches().items()
            for breach in breaches[:5]
        ]
        complaints += trial.bugs_logged()
        assert not complaints, "\n".join(complaints)
        return trial

    return survive
