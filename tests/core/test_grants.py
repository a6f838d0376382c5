from tests.support.events import Sender
from tests.support.permits import ask_permit

POLICY = """
tools = {read = {}, search = {}, fetch = {cost_usd = 0.25}, shell = {approval = "person"}}
grants = {baseline = ["read"], web = ["search", "fetch"]}
workers.scout.grants = ["search"]
"""


async def granted(daemon, event):
    [receipt] = await daemon.store(event)
    return set(receipt.terms.grants.names) if receipt.terms.HasField("grants") else "any"


async def test_sets_expand_and_the_baseline_comes_with_every_grant(start_daemon):
    daemon = await start_daemon(POLICY)
    assert await granted(daemon, Sender("a").started()) == "any"
    assert await granted(daemon, Sender("b").started(grants={})) == {"read"}
    web = Sender("c").started(grants={"names": ["web"]})
    assert await granted(daemon, web) == {"read", "search", "fetch"}


async def test_a_child_never_holds_more_than_its_parent_or_its_spawn(start_daemon):
    daemon = await start_daemon(POLICY)
    root, wish = Sender("root"), {"names": ["fetch", "shell"]}
    await daemon.store(root.started(grants={"names": ["web"]}))
    assert await granted(daemon, root.spawned("a", grants=wish)) == {"read", "fetch"}
    await daemon.store(root.spawned("b", name="scout"), root.result())
    await daemon.restart()
    assert await granted(daemon, Sender("a").started(grants={"names": ["web"]})) == {
        "read",
        "fetch",
    }
    assert await granted(daemon, Sender("b").started(name="other")) == {"read", "search"}


async def test_an_early_child_is_narrowed_when_its_parent_arrives(start_daemon):
    daemon = await start_daemon(POLICY)
    stream = await daemon.work()
    await stream.store(Sender("child").started(parent_id="root"))
    await daemon.store(Sender("root").started(name="scout"))
    assert (await stream.next("terms")).grants.names == ["read", "search"]


async def test_a_call_outside_the_grant_is_denied_and_recorded(start_daemon):
    daemon, w = await start_daemon(POLICY), Sender()
    await daemon.store(w.started(name="scout"))
    assert await ask_permit(daemon, w, "inside", "read") == "granted"
    assert await ask_permit(daemon, w, "outside", "shell") == "grant"
    await daemon.store(w.tool_started("unasked", "fetch"))
    guards = [(r.tool, r.guard.rule, r.guard.refused) for r in await daemon.records("guard")]
    assert guards == [("shell", "grant", True), ("fetch", "grant", False)]


async def test_the_catalogue_is_announced_and_its_prices_are_reserved_and_charged(start_daemon):
    daemon, w = await start_daemon(POLICY), Sender()
    welcome = await (await daemon.work()).next("welcome")
    assert [tool.name for tool in welcome.tools if tool.permit] == ["shell"]
    await daemon.store(w.started(limits={"cost_micro_usd": 400_000}))
    assert await ask_permit(daemon, w, "c1", "fetch") == "granted"
    assert await ask_permit(daemon, w, "c2", "fetch") == "budget.cost"
    await daemon.store(w.tool_started("c1", "fetch"), w.tool_completed("c1"))
    assert (await daemon.worker(w)).totals.cost_micro_usd == 250_000
