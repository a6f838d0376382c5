"""The checker, on a sound history that is then spoiled in one way at a time."""

import pytest

from tests.faults.history import GAP, Entry, Fact, History, Order, Receipt, Reply, Spell
from tests.faults.promises import broken_promises, levels_off

START, CALL = Fact("lead", "worker_started", "1"), Fact("lead", "worker_model_ended", "2")
BAD, LATE = Fact("lead", "malformed", "3"), Fact("lead", "worker_note", "4")
ENDING = Fact("child", "worker_complete", "1")
STEER, APPLIED = Fact("lead", "command", "s1"), Fact("lead", "command_applied", "s1")
LOG = [Entry(*each) for each in enumerate([START, CALL, ENDING, STEER, APPLIED], 1)]
LATER, DUPLICATE, REJECTED = Receipt("retry_later"), Receipt("duplicate"), Receipt("rejected")


def stored(position):
    return Receipt("stored", position)


@pytest.fixture
def history():
    history = History(
        sent={START, CALL, BAD, ENDING},
        malformed={BAD},
        replies=[
            Reply([START, CALL], [stored(1), LATER]),
            Reply([BAD], [LATER], behind_refusal=True),
            Reply([CALL, BAD, ENDING], [stored(2), REJECTED, stored(3)]),
            Reply([CALL], [DUPLICATE]),
        ],
        parents={"child": "lead"},
        mailboxes={"lead": [LOG[2]]},
        exit_statuses={"agent": 0},
        orders=[Order("s1", "lead", "steer", accepted=True)],
        views={"monitor": list(LOG)},
        stalls=[Spell("a frozen monitor", wanted=10, done=10)],
        outages=[Spell("a dead sidecar", wanted=10, done=10)],
        log=list(LOG),
        totals={"lead": 1, "child": 0, "agent": 7},
    )
    history.calls_made["agent"], history.obeyed["s1"] = 7, 1
    return history


def logged(history, fact):
    history.log.append(Entry(6, fact))


def replied(history, facts, receipts, **flags):
    history.replies.append(Reply(facts, receipts, **flags))


def viewed(history, *positions):
    history.views["monitor"] = [at and LOG[at - 1] for at in positions]


def cancelled(history, **flags):
    history.orders.append(Order("c1", "lead", "cancel", **flags))


SPOILERS = {
    "receipted": {
        "never got a final receipt": lambda h: h.sent.add(LATE),
        "1 receipts came for the 2": lambda h: replied(h, [START, CALL], [DUPLICATE]),
        "was rejected": lambda h: replied(h, [CALL, BAD], [REJECTED, REJECTED]),
        "was superseded": lambda h: replied(h, [CALL], [Receipt("superseded")]),
        "was duplicate ahead": lambda h: replied(h, [START, CALL], [LATER, DUPLICATE]),
        "told to retry": lambda h: replied(h, [CALL], [DUPLICATE], behind_refusal=True),
    },
    "durable": {
        "position=2": lambda h: h.log.remove(LOG[1]),
        "position=6": lambda h: h.views["monitor"].append(Entry(6, LATE)),
        "worker_note": lambda h: replied(h, [LATE], [DUPLICATE]),
        "label='s1') was acknowledged": lambda h: h.log.remove(LOG[3]),
        "agent made 7 calls, and its totals have 6": lambda h: h.totals.update(agent=6),
        "was refused": lambda h: cancelled(h, accepted=False, on_full_disk=True),
    },
    "once": {
        "stored 2 times": lambda h: logged(h, CALL),
        "position 5 was given to 2": lambda h: h.log.append(Entry(5, LATE)),
        "lead made 1 calls, and its totals have 2": lambda h: h.totals.update(lead=2),
        "given s1 2 times": lambda h: h.obeyed.update(["s1"]),
    },
    "resumable": {
        "missed position 1": lambda h: viewed(h, 2, 3),
        "missed position 2": lambda h: viewed(h, 1, 3),
        "missed position 3": lambda h: viewed(h, 1, 2),
        "position 2 after 2": lambda h: viewed(h, 1, 2, 2, 3),
        "a gap in a whole log": lambda h: viewed(h, 1, GAP, 3),
        "never sent its child's": lambda h: h.mailboxes["lead"].clear(),
        "lead was sent position 3 after 3": lambda h: h.mailboxes["lead"].append(LOG[2]),
    },
    "isolated": {"only 9 of 10": lambda h: h.stalls.append(Spell("a frozen monitor", 10, 9))},
    "pushed": {
        "recorded as applied": lambda h: h.obeyed.clear(),
        "was not sent until": lambda h: (
            cancelled(h, accepted=True),
            logged(h, Fact("lead", "command", "c1")),
        ),
        "the log does not say so": lambda h: (h.log.pop(), viewed(h, 1, 2, 3)),
    },
    "harmless": {
        "only 0 of 10": lambda h: h.outages.append(Spell("a full disk", 10, 0)),
        "status 1": lambda h: h.exit_statuses.update(agent=1),
        "status None": lambda h: h.exit_statuses.update(agent=None),
        "given_up": lambda h: logged(h, Fact("lead", "given_up", "0")),
        "sidecar-6": lambda h: logged(h, Fact("lead", "command", "sidecar-6")),
    },
}


def test_a_sound_history_breaks_nothing(history):
    assert broken_promises(history) == {}


@pytest.mark.parametrize(
    ("promise", "words"), [(promise, words) for promise in SPOILERS for words in SPOILERS[promise]]
)
def test_a_spoiled_history_breaks_one_promise(history, promise, words):
    SPOILERS[promise][words](history)
    broken = broken_promises(history)
    assert list(broken) == [promise]
    assert any(words in breach for breach in broken[promise])


def test_retention_excuses_detail_and_finished_runs_and_nothing_else(history):
    history.trimmed, history.forgettable = True, {"child"}
    history.log = [LOG[0], LOG[3]]
    viewed(history, 1, GAP, 3, 4)
    assert broken_promises(history) == {}

    history.log.remove(LOG[0])
    history.totals["lead"] = 2
    viewed(history, GAP, 1, 3)
    assert list(broken_promises(history)) == ["durable", "once", "resumable"]


def test_a_narrow_monitor_is_owed_only_its_workers_family(history):
    history.scopes["monitor"] = "child"
    viewed(history, 3)
    assert broken_promises(history) == {}
    history.scopes["monitor"] = "lead"
    viewed(history, 1, 2, 4)
    assert list(broken_promises(history)) == ["resumable"]


def test_growth_is_told_from_warming_up():
    assert levels_off([10, 50, 90, 100, 80, 100, 85, 102, 90], slack=5)
    assert not levels_off(list(range(90, 108, 2)), slack=5)
