"""Process pools pickle what a worker raises and returns."""

import pickle

import pytest

import roundabout


@pytest.mark.parametrize(
    "value",
    [
        roundabout.Cancelled("enough", "ada", True),
        roundabout.Denied("no", "grant", "ada"),
        roundabout.Expired("too late"),
        roundabout.Refused("finished", "it has ended"),
        roundabout.Unreachable("no sidecar"),
        roundabout.Feedback("guard", "refused", "no", "grant"),
        roundabout.Limits(budget_usd=2),
        roundabout.Subscription(depth=-1),
        roundabout.Outcome("ada", "r", "w", "success", {"found": 3}),
    ],
    ids=lambda value: type(value).__name__,
)
def test_a_public_value_survives_pickling(value):
    copy = pickle.loads(pickle.dumps(value))
    assert (type(copy), repr(copy), str(copy)) == (type(value), repr(value), str(value))
    assert getattr(copy, "__dict__", None) == getattr(value, "__dict__", None)
