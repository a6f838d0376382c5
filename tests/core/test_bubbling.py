import pytest

from roundabout.v1 import event_pb2, record_pb2, state_pb2
from tests.support.daemon import statuses
from tests.support.events import Sender


async def deliveries_until(stream, worker_id, record_type="worker_complete"):
    taken = []
    while not taken or heard(taken)[-1] != (worker_id, record_type):
        taken.append(await stream.next("deliveries"))
    return taken


def heard(deliveries):
    return [(each.record.worker_id, each.record.type) for each in deliveries]


async def overheard(daemon, **subscription):
    """What a root is sent while a line of three descendants works, up to the first one's end."""
    root, a, b, c = map(Sender, ["root", "a", "b", "c"])
    stream = await daemon.work()
    await stream.store(root.started(subscription=subscription))
    await daemon.store(
        *(a.started(parent_id="root"), b.started(parent_id="a"), c.started(parent_id="b")),
        *(a.tool_started("1", "fs_read", {"path": "x"}), a.tool_started("2", "fs_write")),
        *(a.tool_started("3", "search"), c.result(), b.result(), a.result({"n": 1})),
    )
    return await deliveries_until(stream, "a")


async def test_by_default_a_parent_hears_its_children_start_and_end(daemon):
    assert heard(await overheard(daemon)) == [("a", "worker_started"), ("a", "worker_complete")]


@pytest.mark.parametrize(("depth", "expected"), [(1, "a"), (2, "ba"), (-1, "cba")])
async def test_depth_chooses_the_generations(daemon, depth, expected):
    taken = heard(await overheard(daemon, depth=depth, include_types=["*_complete"]))
    assert taken == [(worker_id, "worker_complete") for worker_id in expected]


async def test_depth_zero_hears_only_what_is_said_of_the_worker_itself(daemon):
    root, child, stream = Sender("root"), Sender("child"), await daemon.work()
    await stream.store(root.started(subscription={"depth": 0}))
    await daemon.store(child.started(parent_id="root"), child.result())
    await daemon.advance(31)
    assert heard([await stream.next("deliveries")]) == [("root", "alert")]


@pytest.mark.parametrize(("verbosity", "args"), [("DETAILED", ""), ("FULL", '{"path": "x"}')])
async def test_verbosity_and_tool_globs_choose_calls_and_payloads(daemon, verbosity, args):
    taken = await overheard(
        daemon,
        verbosity=event_pb2.Verbosity.Value(f"VERBOSITY_{verbosity}"),
        include_tools=["fs_*"],
        exclude_tools=["*write"],
        exclude_types=["worker_started"],
    )
    call, _ending = (each.record for each in taken)
    assert (call.tool, call.event.progress.tool_started.args_json) == ("fs_read", args)


async def test_an_offline_parent_gets_what_it_missed_once_across_a_restart(daemon):
    parent, first, second = map(Sender, ["parent", "first", "second"])
    stream = await daemon.work()
    await stream.store(parent.started(subscription={"include_types": ["worker_*"]}))
    await daemon.store(first.started(parent_id="parent"))
    cursor = (await stream.next("deliveries")).cursor
    await stream.drop()
    result = first.result({"n": 1})
    await daemon.store(result)
    await daemon.restart()
    assert statuses((await daemon.publish(result)).receipts) == ["duplicate"]

    stream = await daemon.work(parent.resumed(cursor=cursor))
    missed = await stream.next("deliveries")
    assert heard([missed]) == [("first", "worker_complete")]
    await stream.drop()
    stream = await daemon.work(parent.resumed(cursor=missed.cursor))
    await daemon.store(second.started(parent_id="parent"))
    assert heard([await stream.next("deliveries")]) == [("second", "worker_started")]


async def test_a_spawn_is_the_cause_of_the_childs_start_and_failure(daemon):
    parent, child, stream = Sender("parent"), Sender("child"), await daemon.work()
    _, spawn = await stream.store(parent.started(), parent.spawned("child"))
    assert (spawn.terms.worker, await daemon.state(child)) == (child.ref, "pending")
    await daemon.store(child.started(), child.failed())
    taken = await deliveries_until(stream, "child", "worker_failed")
    assert [each.record.cause for each in taken] == [spawn.position] * 2


async def test_a_parent_gets_a_typed_timeout_for_a_child_hung_in_a_tool(daemon):
    parent, child, stream = Sender("parent"), Sender("child"), await daemon.work()
    await stream.store(parent.started())
    await (await daemon.work()).store(
        child.started(parent_id="parent", limits={"timeout_ms": 60_000}),
        child.tool_started(tool="ssh_exec"),
    )
    await daemon.advance(62)
    *before, ending = (e.record for e in await deliveries_until(stream, "child", "worker_failed"))
    assert [each.alert.kind for each in before if each.type == "alert"] == ["stuck", "deadline"]
    assert ending.ending.outcome == record_pb2.OUTCOME_TIMED_OUT
    assert ending.ending.unfinished_tools == ["ssh_exec"]


async def test_a_child_may_come_and_go_before_its_parent(daemon):
    root, parent, child = map(Sender, ["root", "parent", "child"])
    await daemon.store(child.started(parent_id="parent"), child.usage(cost_micro_usd=7))
    await daemon.store(child.result(), root.started())
    stream = await daemon.work()
    await stream.store(parent.started(parent_id="root"))
    assert len(await deliveries_until(stream, "child")) == 2
    assert (await daemon.worker(root)).subtree_totals.cost_micro_usd == 7


async def test_a_cycle_or_a_second_parent_is_rejected(daemon):
    a, b, c, d = map(Sender, "abcd")
    await daemon.store(a.started(parent_id="c"), b.started(parent_id="a"))
    reply = await daemon.publish(
        c.started(parent_id="b"), d.started(parent_id="d"), b.spawned("a"), a.started(parent_id="d")
    )
    codes = [receipt.refusal.code for receipt in reply.receipts]
    assert codes == [state_pb2.REFUSAL_CODE_CYCLE] * 3 + [state_pb2.REFUSAL_CODE_INVALID]
    await daemon.store(c.started())


@pytest.mark.parametrize("order", [1, -1])
async def test_a_tree_is_at_most_64_deep_whichever_end_comes_first(daemon, order):
    starts = [Sender(f"w{n}").started(parent_id=f"w{n - 1}") for n in range(1, 65)][::order]
    await daemon.store(*starts[:-1])
    [receipt] = (await daemon.publish(starts[-1])).receipts
    assert receipt.refusal.code == state_pb2.REFUSAL_CODE_LIMIT
    assert "64 workers deep" in receipt.refusal.message
