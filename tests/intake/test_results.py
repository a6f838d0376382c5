import pytest

from roundabout_sidecar.core.admitted import Tone
from roundabout_sidecar.intake.results import steady, tone_of


@pytest.mark.parametrize("shape", [b"took 1%d ms", b"at 0x7f00aa0%d", b"[10:00:0%d] up", b"PID=%d"])
@pytest.mark.parametrize("padding", [b"", b"word " * 20_000], ids=["short", "long"])
def test_noise_is_masked(shape, padding):
    assert steady(padding + shape % 1) == steady(padding + shape % 2)


@pytest.mark.parametrize("shape", [b"%d%% done", b"line %d", b'{"count": %d}', b"%d steps, 2s"])
def test_numbers_that_mean_something_are_kept(shape):
    assert steady(shape % 1) != steady(shape % 2)


@pytest.mark.parametrize("unit", [b"1", b"1.", b"1:", b"a", b"pid ", b"time=", b"0x"])
def test_a_flood_of_near_matches_is_masked_without_backtracking(unit):
    flood = unit * 500_000
    assert steady(flood + b" pid 1 in 1s") == steady(flood + b" pid 2 in 2s")


@pytest.mark.parametrize(
    ("result", "tone"),
    [
        (b"Permission denied", Tone.FAILED),
        (b"ls: cannot access x", Tone.FAILED),
        (b"built with 0 errors", Tone.PLAIN),
        (b'{"error": null}', Tone.PLAIN),
        (b"ok", Tone.PLAIN),
        (b"[]", Tone.FINDINGS),
        (b"row " * 200 + b"error", Tone.FINDINGS),
    ],
)
def test_tone_comes_from_the_opening_words(result, tone):
    assert tone_of(result) == tone
