import asyncio

import pytest

from roundabout.v1.event_pb2 import APPROVAL_SUPERVISOR
from roundabout.v1.record_pb2 import VERDICT_DENIED, VERDICT_EXPIRED, VERDICT_GRANTED
from tests.support.daemon import refusal
from tests.support.events import Sender
from tests.support.permits import ask_permit, verdicts

QUESTION = {"question": {"text": "Which region?"}}


async def family(daemon):
    """Three generations on one stream, subscribed to nothing but their own alerts."""
    root, parent, leaf = map(Sender, ["root", "parent", "leaf"])
    stream, deaf = await daemon.work(), {"depth": 0, "include_types": ["alert"]}
    await stream.store(
        root.started(subscription=deaf),
        parent.started(parent_id="root", subscription=deaf),
        leaf.started(parent_id="parent", subscription=deaf),
    )
    return stream, root, parent, leaf


def answer(daemon, request_id="q1", issuer=None, **fields):
    return daemon.command({}, issuer=issuer, answer={"request_id": request_id, **fields})


@pytest.mark.parametrize(
    "kind",
    [
        QUESTION,
        {"help": {"text": "No way in"}},
        {"permit": {"call_id": "c", "tool": "rm", "approval": APPROVAL_SUPERVISOR}},
    ],
)
async def test_a_request_goes_to_the_nearest_ancestor_and_on_when_that_ends(daemon, kind):
    stream, _, parent, leaf = await family(daemon)
    await stream.store(leaf.request(**kind))
    await stream.store(parent.result())
    await answer(daemon, verdict=VERDICT_DENIED)
    taken = []
    while not taken or taken[-1][1] != "answer":
        delivery = await stream.next("deliveries")
        if delivery.recipient.worker_id == "root":
            taken.append((delivery.record.worker_id, delivery.record.type))
    assert taken == [("leaf", "request_forwarded"), ("leaf", "answer")]


async def test_a_request_passes_a_subscription_that_would_filter_it_out(daemon):
    stream, _, parent, leaf = await family(daemon)
    await stream.store(leaf.request(**QUESTION))
    delivery = await stream.next("deliveries")
    assert (delivery.recipient, delivery.record.type) == (parent.ref, "worker_request")


async def test_a_late_monitor_sees_the_request_and_the_first_answer_wins(daemon):
    stream, root, _, leaf = await family(daemon)
    await stream.store(leaf.request(**QUESTION))
    monitor = await daemon.monitor(scope={"workers": [root.ref]})
    assert monitor.picture["leaf"].worker.open_requests[0].text == "Which region?"

    values = ['"eu"', '"us"']
    calls = (answer(daemon, value_json=value) for value in values)
    replies = await asyncio.gather(*calls, return_exceptions=True)
    [won] = [
        v for v, reply in zip(values, replies, strict=True) if not isinstance(reply, Exception)
    ]
    assert [each.answer.value_json for each in await stream.drain("commands")] == [won]
    assert await refusal(answer(daemon)) == ("settled", "request q1 is already answered")


async def test_expiry_is_not_denial_and_survives_a_restart(daemon):
    w = Sender()
    await daemon.store(w.request("slow", timeout_ms=5000, **QUESTION), w.request("no", **QUESTION))
    await daemon.restart()
    await answer(daemon, "no", verdict=VERDICT_DENIED)
    await daemon.advance(6)
    commands = (await daemon.publish(w.note())).commands
    assert [each.answer.verdict for each in commands] == [VERDICT_DENIED, VERDICT_EXPIRED]
    assert await refusal(answer(daemon, "slow")) == ("settled", "request slow is already expired")


async def test_an_ending_withdraws_the_workers_requests(daemon):
    w = Sender()
    await daemon.store(w.request(**QUESTION), w.failed())
    assert await refusal(answer(daemon)) == ("settled", "request q1 is already withdrawn")


async def test_a_withdrawn_request_cannot_be_answered_and_its_holder_is_told(daemon):
    stream, _, _, leaf = await family(daemon)
    await stream.store(leaf.request(**QUESTION), leaf.progress(withdrawn={"request_id": "q1"}))
    told = [(await stream.next("deliveries")).record.type for _ in range(2)]
    assert told == ["worker_request", "answer"]
    assert await refusal(answer(daemon)) == ("settled", "request q1 is already withdrawn")
    assert await daemon.state(leaf) == "running"


async def test_withdrawing_a_granted_permit_frees_its_reservation_and_counts_no_call(daemon):
    w = Sender()
    await daemon.store(w.started(limits={"cost_micro_usd": 100}))
    assert await ask_permit(daemon, w, "p1", "buy", reserve_micro_usd=60) == "granted"
    await daemon.store(w.progress(withdrawn={"request_id": "another"}))
    assert await ask_permit(daemon, w, "p2", "buy", reserve_micro_usd=60) == "budget.cost"
    await daemon.store(w.progress(withdrawn={"request_id": "p1"}))
    assert await ask_permit(daemon, w, "p3", "buy", reserve_micro_usd=60) == "granted"
    assert (await daemon.worker(w)).totals.calls == 0


async def test_an_answer_must_name_one_request_and_suit_it(daemon):
    one, two = Sender("one"), Sender("two")
    await daemon.store(one.request(**QUESTION), two.request(**QUESTION))
    assert (await refusal(answer(daemon, "other")))[0] == "not_found"
    assert (await refusal(answer(daemon)))[0] == "ambiguous"
    await daemon.command(one, answer={"request_id": "q1"})
    assert (await refusal(answer(daemon, verdict=VERDICT_GRANTED)))[0] == "invalid"
    await ask_permit(daemon, one, "p", "rm", approval=APPROVAL_SUPERVISOR)
    assert (await refusal(answer(daemon, "p", value_json='"yes"')))[0] == "invalid"


@pytest.mark.parametrize(
    "kind", [{"cancel": {}}, {"steer": {"text": "stop"}}, {"answer": {"request_id": "q1"}}]
)
async def test_a_worker_directs_only_its_descendants(daemon, kind):
    stream, root, parent, leaf = await family(daemon)
    sibling = Sender("sibling")
    await stream.store(sibling.started(parent_id="root"), parent.request(**QUESTION))
    for issuer in (parent, leaf, sibling, Sender("root", "r2"), Sender("root", owner="ann")):
        assert (await refusal(daemon.command(parent, issuer=issuer.ref, **kind)))[0] == "forbidden"
    assert (await daemon.command(parent, issuer=root.ref, **kind)).workers[0] == parent.ref


async def test_only_a_person_grants_what_needs_one_but_an_ancestor_may_deny_it(start_daemon):
    daemon = await start_daemon('[tools.rm]\napproval = "person"')
    _, root, _, leaf = await family(daemon)
    for call_id in ("p1", "p2"):
        assert await ask_permit(daemon, leaf, call_id, "rm") == "waiting"
    code, _ = await refusal(answer(daemon, "p1", root.ref, verdict=VERDICT_GRANTED))
    assert code == "forbidden"
    await answer(daemon, "p1", verdict=VERDICT_GRANTED)
    await answer(daemon, "p2", root.ref, verdict=VERDICT_DENIED)
    assert await verdicts(daemon) == {"p1": "granted", "p2": "denied"}


async def test_an_approval_cannot_spend_money_that_went_while_it_was_awaited(daemon):
    w = Sender()
    await daemon.store(w.started(limits={"cost_micro_usd": 100}))
    await ask_permit(daemon, w, "p", "buy", approval=APPROVAL_SUPERVISOR, reserve_micro_usd=60)
    await daemon.store(w.usage(cost_micro_usd=50))
    await answer(daemon, "p", verdict=VERDICT_GRANTED)
    assert await verdicts(daemon) == {"p": "budget.cost"}
