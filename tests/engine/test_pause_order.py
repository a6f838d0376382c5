"""A client that has a spend's receipt makes its next call, so it must know of a pause by then."""

import pytest

from tests.support.events import Sender


@pytest.mark.parametrize("one_batch", [False, True])
async def test_a_pause_comes_before_the_receipt_of_the_spend(start_daemon, one_batch):
    daemon = await start_daemon('[budget]\nladder = ["pause"]')
    w, stream = Sender(), await daemon.work()
    events = [w.started(limits={"cost_micro_usd": 5}, obeys=["pause"]), w.usage(cost_micro_usd=9)]
    if not one_batch:
        await stream.store(events.pop(0))
    receipts = await stream.store(*events)
    known = [*stream.arrived["terms"], *(each.terms for each in receipts if each.terms.attempt)]
    assert known and known[-1].paused
