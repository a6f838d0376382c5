"""Orders of arrival that real processes meet only by chance. Parcels are carried by hand."""

from roundabout_sidecar.store.backup import back_up
from roundabout_sidecar.store.folder import DataFolder
from tests.support.events import Sender


async def carry(source, sink):
    exchange, after = source.engine.exchange, 0
    while after < exchange.position:
        parcels, after = await exchange.outgoing(after, control=False)
        await sink.engine.exchange.take(parcels, urgent=False)


async def join(start_daemon, count):
    nodes = [await start_daemon("[sidecar]\nheartbeat_seconds = 1") for _ in range(count)]
    for node in nodes:
        node.engine.exchange.changed()
    return nodes


async def test_a_worker_is_lost_even_where_its_start_never_arrived(start_daemon):
    near, doomed, console = await join(start_daemon, 3)
    parent, child = Sender("parent"), Sender("child")
    await near.store(parent.started(), parent.spawned("child"))
    await doomed.store(child.started(parent_id="parent"))
    await carry(doomed, near)
    near.engine.exchange.report_nodes(silent=[doomed.engine.exchange.log_id], heard=[])
    await near.advance(100)
    await carry(near, console)
    assert [await node.state(child) for node in (near, console)] == ["failed"] * 2


async def test_a_restored_backup_neither_sends_nor_takes_its_past_as_new(start_daemon, tmp_path):
    node, console = await join(start_daemon, 2)
    sender = Sender()
    await node.store(sender.started(), sender.usage(cost_micro_usd=5))
    back_up(node.folder, tmp_path / "copy")
    await carry(node, console)
    in_the_stream, _ = await node.engine.exchange.outgoing(0, control=False)

    node.folder = DataFolder(tmp_path / "copy")
    await node.restart()
    node.engine.exchange.changed()
    await node.engine.exchange.take(in_the_stream, urgent=False)
    await node.store(sender.usage(cost_micro_usd=7))
    await carry(node, console)
    for each in (node, console):
        assert (await each.worker(sender)).totals.cost_micro_usd == 12
