"""The console's controls that let a worker go on, in a browser, against a real daemon."""

from playwright.sync_api import expect

from tests.support.events import Sender
from tests.support.process import eventually
from tests.web.support import NEVER_STUCK, press, publish, visit

OBEYS = ["interrupt", "pause"]


def commands(sidecar):
    return [each for each in sidecar.export() if each["type"] == "command"]


def test_a_stuck_card_interrupts_its_own_call_and_says_if_the_worker_is_unable(page, start_sidecar):
    sidecar = start_sidecar(NEVER_STUCK)
    for name, obeys in (("new", OBEYS), ("old", [])):
        worker = Sender(name)
        publish(
            sidecar,
            worker.started(task=name, obeys=obeys),
            worker.tool_started("slow", "build"),
            worker.tool_started("hung", "ssh_exec", traits={"timeout_ms": 1}),
        )
    visit(page, sidecar)
    new, old = (page.locator(".concern", has_text=f"r1/{name}") for name in ("new", "old"))
    press(new, "Interrupt")
    expect(new).to_contain_text("Interrupt issued")
    assert [each["call_id"] for each in commands(sidecar)] == ["hung"]
    press(old, "Interrupt")
    expect(old).to_contain_text("its client does not obey interrupt")


def test_a_limit_is_raised_on_its_card_and_a_tree_is_paused_from_its_row(page, start_sidecar):
    sidecar = start_sidecar(NEVER_STUCK + '\n[budget]\nladder = ["pause"]')
    top, child = Sender("top"), Sender("child")
    publish(sidecar, top.started(task="plan", obeys=OBEYS, limits={"cost_micro_usd": 2_000_000}))
    publish(sidecar, child.started(task="read", obeys=OBEYS, parent_id="top"))
    publish(sidecar, child.usage(cost_micro_usd=2_500_000))
    visit(page, sidecar)
    card, row = page.locator(".concern"), page.locator(".worker", has_text="plan")
    expect(card).to_contain_text("Paused")
    press(card, "Raise limit")
    card.get_by_role("textbox").fill("2.25")
    press(card, "Set limit")
    expect(card).to_contain_text("has used $2.50, over the limit of $2.25")
    card.get_by_role("textbox").fill("$5")
    press(card, "Set limit")
    expect(row).to_contain_text("$2.50 of $5.00")

    press(row, "Pause")
    expect(page.locator(".worker", has_text="read")).to_contain_text("paused")
    press(row, "Resume")
    eventually(lambda: commands(sidecar)[-1]["command"] == "resume")
    expect(page.locator(".worker", has_text="read")).to_contain_text("running")
