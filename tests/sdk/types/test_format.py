import json
from pathlib import Path

import pytest

from roundabout._types import format

FORMATS = json.loads((Path(__file__).parents[3] / "conformance/formats.json").read_text())


@pytest.mark.parametrize(
    ("kind", "case"), [(kind, case) for kind, cases in FORMATS.items() for case in cases], ids=str
)
def test_the_form_is_the_one_that_every_sdk_uses(kind, case):
    *arguments, expected = case
    assert getattr(format, kind)(*arguments) == expected
