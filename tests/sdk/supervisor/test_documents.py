import asyncio

import pytest

from roundabout import DocumentWriter, Edit, InOrderWriter, Refused, follow_document, read_document
from tests.sdk.supervisor.support import Puppet


def test_a_writer_accepts_reshapes_and_rejects_against_a_base(connected):
    worker = Puppet(connected, "w")
    for text in ("one", "too", "junk"):
        worker.propose(text, section="Findings")
    writer = DocumentWriter("report", run_id="r")
    one, too, junk = writer.read().proposals

    assert writer.accept(one, base=0) == 1
    for code, attempt in {
        "stale_revision": lambda: writer.accept(too, base=0),
        "settled": lambda: writer.accept(one, base=1),
        "forbidden": InOrderWriter("report", run_id="r", writer="rival").__enter__,
    }.items():
        with pytest.raises(Refused) as refusal:
            attempt()
        assert refusal.value.code == code
    assert writer.reshape(too, Edit("two", "Findings"), base=1) == 2
    assert writer.reject(junk, base=2) == 2
    DocumentWriter("report", run_id="r", writer="rival", take_over=True).edit(Edit("Intro"), base=2)

    assert read_document("report", run_id="r").text == "Intro\n\n## Findings\n\none\ntwo"
    with follow_document("report", run_id="r", after=1) as revisions:
        assert [next(revisions).proposed_by for _ in range(2)] == ["w", ""]


def test_the_in_order_writer_applies_each_proposal_once_across_a_restart(connected):
    worker = Puppet(connected, "w")
    lines = [str(number) for number in range(60)]
    for line in lines[:40]:
        worker.propose(line)

    with InOrderWriter("report", run_id="r"), follow_document("report", run_id="r") as revisions:
        heard = [next(revisions)]
        connected.kill()
        connected.start()
        worker.propose(lines[40])
        heard += [next(revisions) for _ in range(40)]
        for line in lines[41:]:
            worker.propose(line)

    assert [each.number for each in heard] == list(range(1, 42))
    assert read_document("report", run_id="r").text.split() == lines


def test_a_proposal_that_would_overfill_the_document_does_not_block_the_rest(connected):
    worker = Puppet(connected, "w")
    with InOrderWriter("report", run_id="r"):
        for text in ("a " * 250_000, "b " * 250_000, "c"):
            worker.propose(text)
    assert set(read_document("report", run_id="r").text.split()) == {"a", "c"}


async def test_async_code_follows_a_run_that_has_yet_to_start(connected):
    async with InOrderWriter("report", run_id="r"):
        with follow_document("report", run_id="r") as revisions:
            worker = Puppet(connected, "w")
            worker.propose("aside", document="other")
            worker.propose("first")
            assert (await anext(revisions)).edits == (Edit("first"),)
            asyncio.get_running_loop().call_soon(revisions.close)
            assert [each async for each in revisions] == []
    assert list(follow_document("report", run_id="r", after=1, timeout=0.1)) == []
