import hashlib
import json
import random

import pytest

from roundabout_sidecar.intake.cut import cut_json
from tests.intake.helpers import (
    INTAKE,
    MASK,
    TOKEN,
    event,
    kept_args_json,
    kept_output,
    kept_result,
    kept_text,
    strict_loads,
)

LIMIT = 64 * 1024


def test_text_at_the_limit_is_whole():
    assert kept_text("x" * LIMIT) == "x" * LIMIT


@pytest.mark.parametrize("offset", range(4))
def test_long_text_keeps_its_head_and_tail_and_notes_the_cut(offset):
    text = "a" * offset + "😀" * 50_000 + f" {TOKEN} end"
    admitted = INTAKE.admit(event(failed={"traceback": text}))
    kept = admitted.event.failed.traceback
    assert kept.startswith(text[:8000])
    assert kept.endswith(f"😀 {MASK} end")
    assert "\ufffd" not in kept
    assert len(kept.encode()) <= LIMIT
    [cut] = admitted.cuts
    assert (cut.field, cut.size_bytes) == ("failed.traceback", len(text.encode()))
    assert cut.sha256 == hashlib.sha256(text.replace(TOKEN, MASK).encode()).hexdigest()


def test_a_secret_across_the_cut_of_a_huge_result_is_masked():
    head = kept_output("😀" * 50_000).partition("…")[0]
    text = f"{head[:-6]} {TOKEN} " + "😀" * 2_500_000
    sent = json.dumps(text, ensure_ascii=False)
    admitted = INTAKE.admit(event(tool_completed={"result_json": sent}))
    kept = admitted.event.progress.tool_completed.result_json
    assert MASK in strict_loads(kept)
    assert TOKEN[:8] not in kept
    assert len(kept.encode()) <= LIMIT
    assert admitted.cuts[0].size_bytes == len(sent.encode())


def test_cut_json_keeps_its_structure_and_its_small_values():
    kept = kept_output({"ok": False, "out": "x" * 10**6, "rows": list(range(50_000)), "n": 10**30})
    assert list(kept) == ["ok", "out", "rows", "n"]
    assert (kept["ok"], kept["n"]) == (False, 10**30)
    assert (kept["rows"][:2], kept["rows"][-1]) == ([0, 1], 49_999)
    assert len(kept["out"]) > LIMIT / 3


def test_json_with_too_many_values_becomes_a_redacted_string():
    escaped = "".join(f"\\u{ord(character):04x}" for character in TOKEN)
    kept = kept_args_json(
        f'[{{"password": "abc"}}, "{escaped}", "\\ud800",' + "1," * 500_000 + "2]"
    )
    assert strict_loads(kept).startswith(f'[{{"password": "{MASK}"}}, "{MASK}"')
    assert len(kept.encode()) <= LIMIT


def test_a_consumed_payload_is_never_cut():
    value = "x" * (768 * 1024 - 2)
    assert kept_result(value) == value


def test_any_json_is_cut_to_valid_json_within_the_limit():
    rng = random.Random(2)

    def text():
        return rng.choice('a"\\\n\0é😀') * rng.choice([0, 3, 40, 3000])

    def value(depth):
        width = rng.choice([0, 1, 3, 12])
        match rng.randrange(4 if depth else 2):
            case 0:
                return text()
            case 1:
                return rng.choice([None, 1.5, 10**400])
            case 2:
                return [value(depth - 1) for _ in range(width)]
        return {text(): value(depth - 1) for _ in range(width)}

    for _ in range(300):
        limit = rng.choice([300, 2000, 9000])
        kept = cut_json(json.dumps(value(3)).encode(), limit)
        strict_loads(kept)
        assert len(kept.encode()) <= limit
