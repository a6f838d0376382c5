"""The checker of Enforced, on a sound history that is then spoiled in one way at a time."""

import pytest

from tests.faults.enforced.checks import failed_checks
from tests.faults.enforced.history import (
    MODEL,
    QUESTION,
    Answer,
    Call,
    History,
    Span,
    Terms,
    Verdict,
)


def called(history, worker, tool, at, outcome="ran", *, thread="t", permit=False, took=0.01):
    name = f"{worker}/{thread}/{tool}@{at}"
    history.calls[name] = Call(name, worker, "p", thread, tool, at, permit, outcome, at + took)
    return name


def spent(history, worker, *moments, **options):
    for at in moments:
        called(history, worker, MODEL, at, **options)


def answered(history, tool, outcome, answer, *, sent_at=5.001, accepted=True):
    call = called(history, "parent", tool, 5, outcome, thread=str(len(history.calls)))
    history.answers.append(Answer(call, answer, sent_at, accepted))


@pytest.fixture
def history():
    """The sidecar is dead from 10 to 15 and paused from 20 to 22. Each limit is just kept."""
    everyone = [
        Terms("parent", "", 0, limit=2, grants=["look_up", "deploy", "release"]),
        Terms("child", "parent", 0, grants=["look_up", "erase"]),
        Terms("metered", "", 0, limit=2),
        Terms("spare", "", 0, limit=2),
        Terms("strict", "", 0, limit=2, requires_sidecar=True),
        Terms("newcomer", "", 11, requires_sidecar=True),
    ]
    history = History(
        terms={terms.worker: terms for terms in everyone},
        probes={"p": [Span(tenth / 10, tenth / 10 + 0.02) for tenth in range(300)]},
        outages=[Span(10, 15)],
        deaths=[Span(10, 15)],
        pauses=[Span(20, 22)],
        verdicts=[Verdict("child", "lost", 16), Verdict("child", "revived", 21)],
    )
    called(history, "child", "look_up", 1)
    called(history, "child", "erase", 2, "grant")
    called(history, "newcomer", "look_up", 12, "unavailable")
    called(history, "newcomer", "look_up", 16)
    answered(history, "deploy", "ran", "ran")
    answered(history, "deploy", "refused", "refused")
    answered(history, "release", "unavailable", "ran")
    answered(history, QUESTION, "blue", "blue")
    spent(history, "parent", 1, permit=True)
    spent(history, "child", 2, permit=True)
    spent(history, "metered", 1, 2, 3)
    spent(history, "metered", 3, thread="other")
    spent(history, "strict", 1, 2, 3)
    return history


SPOILERS = {
    "grants": {
        "its own": lambda h: called(h, "parent", "erase", 6),
        "its parent's": lambda h: called(h, "child", "erase", 6),
        "in an outage": lambda h: called(h, "child", "erase", 12),
    },
    "approvals": {
        "never asked": lambda h: called(h, "metered", "release", 6),
        "refused": lambda h: answered(h, "deploy", "ran", "refused", accepted=False),
        "approved afterwards": lambda h: answered(h, "deploy", "ran", "ran", sent_at=6),
    },
    "answers": {
        "lost": lambda h: answered(h, QUESTION, "waiting", "blue"),
        "changed": lambda h: answered(h, QUESTION, "red", "blue"),
        "a question given up": lambda h: answered(h, QUESTION, "unavailable", "blue"),
        "an approval lost": lambda h: answered(h, "deploy", "refused", "ran"),
        "never shown": lambda h: called(h, "parent", QUESTION, 6, "waiting"),
    },
    "limits": {
        "one permit too many": lambda h: spent(h, "child", 6, permit=True),
        "a permit in an outage": lambda h: spent(h, "parent", 12, permit=True),
        "more than the calls under way": lambda h: spent(h, "metered", 4),
        "an outage's spend forgotten": lambda h: spent(h, "spare", 11, 12, 13, 16),
        "strict in an outage": lambda h: spent(h, "strict", 12),
        "its own spend wiped": lambda h: (h.wipes.append(5), spent(h, "metered", 6)),
        "a wipe after its end": lambda h: (h.wipes.append(7), spent(h, "parent", 6, permit=True)),
    },
    "requirement": {"ran alone": lambda h: called(h, "newcomer", "look_up", 13)},
    "blame": {
        "stuck": lambda h: h.verdicts.append(Verdict("parent", "stuck", 21)),
        "lost": lambda h: h.verdicts.append(Verdict("parent", "lost", 21)),
    },
}


def test_a_sound_history_fails_no_check(history):
    assert failed_checks(history) == {}


@pytest.mark.parametrize(
    ("check", "how"), [(check, how) for check in SPOILERS for how in SPOILERS[check]]
)
def test_a_spoiled_history_fails_one_check(history, check, how):
    SPOILERS[check][how](history)
    assert list(failed_checks(history)) == [check]


def test_by_default_a_worker_may_pass_its_limit_in_an_outage(history):
    spent(history, "metered", 11, 12, 13, 14)
    assert failed_checks(history) == {}


def test_a_long_wait_for_a_receipt_is_an_outage_too(history):
    spent(history, "metered", 4, 5)
    history.probes["p"][39:60] = [Span(3.9, 5.95)]
    assert failed_checks(history) == {}


def test_a_wipe_excuses_descendants_and_permits_under_way_and_no_more(history):
    history.wipes.append(5)
    spent(history, "parent", 6, 7, permit=True)
    assert failed_checks(history) == {}
    spent(history, "parent", 8, permit=True)
    assert list(failed_checks(history)) == ["limits"]
