"""Inputs that are nearly right, since wholly random ones never get past the first check."""

import copy
import json
import os

from hypothesis import HealthCheck, given, seed, settings
from hypothesis import strategies as st

EXAMPLES = int(os.environ.get("FUZZ_EXAMPLES", 30))

# Stand-ins for what json.dumps will not write.
_VERBATIM = {
    '"<deep>"': "[" * 3000 + "]" * 3000,
    '"<nearly too deep>"': "[" * 900 + "]" * 900,
    '"<long integer>"': "9" * 5000,
    '"<huge>"': "1e999",
}
_AWKWARD = [
    *(None, True, False, 0, -1, 1.5, 2**31, 2**59, 2**63, 2**64, 10**400, 1e308, float("nan")),
    *("", " ", "\0", "\ud83d", "é" * 300, "²", "-1", "nan", "main", "0" * 16, "{", '"\\ud83d"'),
    *("0001-01-01T00:00:00+23:59", "9999-12-31T23:59:59-23:59", "1969-01-01"),
    *([], {}, [None], [[]], [{}], {"\ud83d": "\ud83d"}, {"type": []}, {"role": {}}),
    *map(json.loads, _VERBATIM),
]
awkward = st.sampled_from(_AWKWARD)
values = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False) | st.text(max_size=8),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=4), inner),
    max_leaves=6,
)


def fuzz(*strategies, **named):
    """As `given`. FUZZ_EXAMPLES makes a run longer, and FUZZ_SEED makes it another one."""

    def decorate(test):
        test = seed(int(os.environ.get("FUZZ_SEED", 0)))(given(*strategies, **named)(test))
        return settings(max_examples=EXAMPLES, suppress_health_check=list(HealthCheck))(test)

    return decorate


def encoded(document):
    text = json.dumps(document)
    for stand_in, verbatim in _VERBATIM.items():
        text = text.replace(stand_in, verbatim)
    return text.encode()


def _places(value):
    if isinstance(value, dict | list):
        for key in value if isinstance(value, dict) else range(len(value)):
            yield value, key
            yield from _places(value[key])


@st.composite
def reshaped(draw, document):
    """With a few of its parts dropped, made awkward, or replaced by other parts of it."""
    document = json.loads(json.dumps(document))
    for _ in range(draw(st.integers(1, 3))):
        if places := list(_places(document)):
            place = st.integers(0, len(places) - 1).map(places.__getitem__)
            (holder, key), change = draw(place), draw(st.integers(0, 5))
            if change == 0:
                del holder[key]
            else:
                other = place.map(lambda found: found[0][found[1]])
                holder[key] = copy.deepcopy(draw(other if change == 1 else awkward))
    return document


@st.composite
def scratched(draw, data):
    """With a few stretches of its bytes cut out or replaced."""
    marks = st.sampled_from([b"", b'"', b"\\", b"[", b"]", b"{", b"}", b"\n", b"\xff", b"\\ud83d"])
    for _ in range(draw(st.integers(1, 3))):
        at = draw(st.integers(0, len(data)))
        length = draw(st.sampled_from([0, 1, 7, len(data)]))
        data = data[:at] + draw(marks | st.binary(max_size=3)) + data[at + length :]
    return data


def spoiled(document):
    return reshaped(document).map(encoded) | scratched(encoded(document))


def joined(*pieces):
    """Text made of a grammar's own pieces, in any order."""
    return st.lists(st.sampled_from(pieces), max_size=12).map("".join)
