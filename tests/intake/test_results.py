import pytest

from roundabout_sidecar.core.admitted import ResultClass
from roundabout_sidecar.intake.results import classify, mask_volatile


@pytest.mark.parametrize(
    "shape",
    [b"took 1%d ms", b"at 0x7f00aa0%d", b"[10:00:0%d] up", b"PID=%d", b"Process Group PGID: %d"],
)
@pytest.mark.parametrize("padding", [b"", b"word " * 20_000], ids=["short", "long"])
def test_noise_is_masked(shape, padding):
    assert mask_volatile(padding + shape % 1) == mask_volatile(padding + shape % 2)


@pytest.mark.parametrize("shape", [b"%d%% done", b"line %d", b'{"count": %d}', b"%d steps, 2s"])
def test_numbers_that_mean_something_are_kept(shape):
    assert mask_volatile(shape % 1) != mask_volatile(shape % 2)


@pytest.mark.parametrize("unit", [b"1", b"1.", b"1:", b"a", b"pid ", b"time=", b"0x"])
def test_a_flood_of_near_matches_is_masked_without_backtracking(unit):
    flood = unit * 500_000
    assert mask_volatile(flood + b" pid 1 in 1s") == mask_volatile(flood + b" pid 2 in 2s")


@pytest.mark.parametrize(
    ("result", "result_class"),
    [
        (b"Permission denied", ResultClass.FAILED),
        (b"ls: cannot access x", ResultClass.FAILED),
        (b"built with 0 errors", ResultClass.PLAIN),
        (b'{"error": null}', ResultClass.PLAIN),
        (b"ok", ResultClass.PLAIN),
        (b"[]", ResultClass.FINDINGS),
        (b"row " * 200 + b"error", ResultClass.FINDINGS),
    ],
)
def test_tone_comes_from_the_opening_words(result, result_class):
    assert classify(result) == result_class
