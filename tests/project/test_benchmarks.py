"""The benchmarks keep working. How fast things are is for `make bench` to say."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

from benchmarks.__main__ import MEASURES
from benchmarks.harness import Figure, percentile
from benchmarks.loads import synthetic
from benchmarks.workload import EVENT_BYTES


def bench(*arguments):
    command = [sys.executable, "-m", "benchmarks", *arguments]
    return subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, text=True)


@pytest.mark.parametrize("name", MEASURES)
def test_each_measure_gives_a_figure_and_leaves_nothing_behind(name, tmp_path):
    done = bench(name, "--seconds", "0.1", "--dir", tmp_path, "--runs", tmp_path)
    assert done.returncode == 0, done.stderr
    _machine, figures = done.stdout.split("\n\n")
    assert re.search(r"  [\d,.]*[1-9]", figures)
    assert not list(tmp_path.iterdir())


def test_an_unknown_measure_is_refused_with_the_known_ones():
    done = bench("thruput")
    assert done.returncode == 2
    assert "no measure named 'thruput'; there are throughput" in done.stderr


def test_the_load_has_events_of_the_stated_size():
    assert EVENT_BYTES <= synthetic(2_000).mean_bytes <= EVENT_BYTES * 1.05


def test_a_missed_target_is_said():
    assert Figure("rate", 9, "", at_least=10).row().endswith("MISSED")
    assert Figure("rate", 10, "", at_least=10).row().endswith("met")
    assert Figure("delay", 10, "", under=10).row().endswith("MISSED")
    assert Figure("delay", 9, "", under=10).row().endswith("met")


def test_a_percentile_is_the_nearest_rank():
    assert percentile(range(1000, 0, -1), 99) == 990
    assert percentile([3, 1, 2], 99) == 3
