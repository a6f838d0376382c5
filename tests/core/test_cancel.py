import functools

import pytest

from tests.support.daemon import refusal
from tests.support.events import Sender


def reached(response):
    return sorted(ref.worker_id for ref in response.workers)


async def awaiting(daemon, event):
    return [command.WhichOneof("kind") for command in (await daemon.publish(event)).commands]


async def test_a_cancel_reaches_descendants_that_are_offline_or_start_later(daemon):
    root, mid, offline, late, unborn = map(Sender, ["root", "mid", "offline", "late", "unborn"])
    bystander, stream, flaky = Sender("mid", "r2"), await daemon.work(), await daemon.work()
    await stream.store(root.started(), mid.started(parent_id="root"), mid.spawned("late"))
    await stream.store(bystander.started(parent_id="root"))
    await flaky.store(offline.started(parent_id="mid"))
    await flaky.drop()

    issued = await daemon.cancel(root)
    assert reached(issued) == ["late", "mid", "offline", "root"]
    assert [command.worker for command in await stream.drain("commands")] == [root.ref, mid.ref]
    await stream.store(root.failed(cancelled=True), mid.failed(cancelled=True))
    await daemon.restart()

    stream = await daemon.work(offline.resumed(), bystander.resumed())
    await stream.store(late.started(), unborn.started(parent_id="mid"))
    commands = await stream.drain("commands")
    assert [command.worker for command in commands] == [offline.ref, late.ref, unborn.ref]
    assert {command.command_id for command in commands} == {issued.command_id}
    await stream.store(*(w.failed(cancelled=True) for w in (offline, late, unborn)))
    assert {await daemon.state(w) for w in (root, mid, offline, late, unborn)} == {"cancelled"}
    assert await daemon.state(bystander) == "running"


@pytest.mark.parametrize(
    ("target", "extent", "expected"),
    [({"run_id": "r1"}, "EXTENT_RUN", "abc"), ({"owner": "default"}, "EXTENT_OWNER", "abcd")],
)
async def test_a_run_or_an_owner_is_cancelled_and_revoked_whole(daemon, target, extent, expected):
    others = Sender("a"), Sender("b"), Sender("d", "r2"), Sender("e", "r3", owner="ann")
    await daemon.store(*(w.started() for w in others), Sender("c").started(parent_id="a"))
    command = functools.partial(daemon.command, target, extent=extent)
    by_worker = command(cancel={}, issuer=others[0].ref)
    assert (await refusal(by_worker))[0] == "forbidden"
    assert reached(await command(cancel={})) == list(expected)
    assert reached(await command(cancel={})) == []
    assert reached(await command(revoke={})) == list(expected)


async def test_a_revoke_lifts_only_its_own_cancel_and_only_from_the_top(daemon):
    root, doomed, spared = map(Sender, ["root", "doomed", "spared"])
    await daemon.store(root.started(), *(w.started(parent_id="root") for w in (doomed, spared)))
    await daemon.cancel(doomed)
    await daemon.cancel(root)
    assert (await refusal(daemon.command(spared, revoke={})))[0] == "forbidden"
    assert reached(await daemon.command(root, revoke={})) == ["root", "spared"]
    assert await awaiting(daemon, doomed.note()) == ["cancel"]
    assert await awaiting(daemon, spared.note()) == ["revoke"]
    await daemon.cancel(spared)
    assert await awaiting(daemon, spared.note()) == ["cancel"]


async def test_a_cancelled_tree_can_run_again_once_revoked(daemon):
    root, child = Sender("root"), Sender("child")
    await daemon.store(root.started(), child.started(parent_id="root"))
    await daemon.cancel(root)
    await daemon.store(child.failed(cancelled=True), root.failed(cancelled=True))
    assert reached(await daemon.command(root, revoke={})) == ["child", "root"]
    assert await awaiting(daemon, Sender("child", attempt="a2").started()) == []


async def test_a_parent_cannot_lift_a_budgets_cancel(start_daemon):
    daemon = await start_daemon("[workers.scout.budget]\nturns = 0")
    root, child = Sender("root"), Sender("child")
    await daemon.store(root.started(), child.started(parent_id="root", name="scout"), child.usage())
    assert (await refusal(daemon.command(child, revoke={}, issuer=root.ref)))[0] == "forbidden"
    assert reached(await daemon.command(child, revoke={})) == ["child"]


@pytest.mark.parametrize(
    ("target", "kind", "code"),
    [
        ("nobody", {"cancel": {}}, "not_found"),
        ("nobody", {"steer": {"text": "go"}}, "not_found"),
        ("done", {"cancel": {}}, "finished"),
        ("done", {"steer": {"text": "go"}}, "finished"),
        ("twin", {"cancel": {}}, "ambiguous"),
        ("r1/twin", {"revoke": {}}, "not_found"),
        ({"run_id": "nowhere"}, {"cancel": {}, "extent": "EXTENT_RUN"}, "not_found"),
        ({"run_id": "over"}, {"cancel": {}, "extent": "EXTENT_RUN"}, "finished"),
        ({}, {"cancel": {}}, "invalid"),
        ({"run_id": "r1"}, {"cancel": {}}, "invalid"),
        ({"owner": "default"}, {"cancel": {}}, "invalid"),
        ({"owner": "default"}, {"cancel": {}, "extent": "EXTENT_RUN"}, "invalid"),
        ("r1/twin", {"cancel": {}, "extent": "EXTENT_RUN"}, "invalid"),
        ({"owner": "default", "run_id": "r1"}, {"cancel": {}, "extent": "EXTENT_OWNER"}, "invalid"),
        ({"run_id": "r1"}, {"steer": {"text": "go"}, "extent": "EXTENT_RUN"}, "invalid"),
    ],
)
async def test_a_command_that_cannot_be_met_gets_a_typed_refusal(daemon, target, kind, code):
    twins = (Sender("twin", run_id).started() for run_id in ("r1", "r2"))
    await daemon.store(Sender("done", "over").result(), *twins)
    assert (await refusal(daemon.command(target, **kind)))[0] == code
    assert await daemon.records("command") == []
