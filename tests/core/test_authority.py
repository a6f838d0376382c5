"""Who may revoke a cancel, and how many workers an owner may have."""

import pytest

from roundabout_sidecar.errors import FORBIDDEN, Refused
from tests.core.simulation import Core
from tests.support.daemon import statuses
from tests.support.events import Sender


@pytest.fixture
def core():
    core = Core("")
    for name, parent in (("top", ""), ("parent", "top"), ("child", "parent")):
        core.store(Sender(name).started(parent_id=parent))
    return core


def by(issuer):
    # The actor is free text, so it must not count.
    return {"issuer": {"worker_id": issuer}} if issuer else {"actor": "parent"}


@pytest.mark.parametrize(
    ("cancellers", "revoker", "allowed"),
    [
        ([""], "parent", False),
        (["top"], "parent", False),
        (["parent", ""], "parent", False),
        (["", "parent"], "top", False),
        (["parent", "top"], "parent", False),
        (["parent"], "parent", True),
        (["parent"], "top", True),
        ([""], "", True),
    ],
)
def test_a_worker_revokes_only_cancels_from_itself_or_below(core, cancellers, revoker, allowed):
    for canceller in cancellers:
        core.command("child", cancel={}, **by(canceller))
    if allowed:
        core.command("child", revoke={}, **by(revoker))
    else:
        with pytest.raises(Refused) as refused:
            core.command("child", revoke={}, **by(revoker))
        assert refused.value.code == FORBIDDEN
    assert ("cancel" in [each.kind for each in core.view("child").commands]) != allowed


async def test_an_owner_at_its_cap_leaves_room_for_the_others(start_daemon):
    daemon = await start_daemon(
        '[owners."*"]\nmax_live_workers = 2\n[owners.big]\nmax_live_workers = 3\n'
        "[owners.rich]\ndaily_cost_usd = 9"
    )
    for owner, most in (("small", 2), ("big", 3), ("rich", 2)):
        workers = [Sender(f"w{number}", owner=owner) for number in range(most + 1)]
        reply = await daemon.publish(*(each.started() for each in workers))
        assert statuses(reply.receipts) == ["stored"] * most + ["rejected"]
        assert "owners.max_live_workers" in reply.receipts[-1].refusal.message
    await daemon.restart()
    assert statuses((await daemon.publish(workers[0].spawned("x"))).receipts) == ["rejected"]
    await daemon.store(workers[0].result(), workers[-1].started())


def test_capping_an_owners_workers_keeps_the_general_daily_limit():
    policy = Core('[owners."*"]\ndaily_cost_usd = 1\n[owners.a]\nmax_live_workers = 3').world.policy
    assert policy.daily_cost_for("a") == 1_000_000
