"""This checkout's speed against a git revision's, in alternating rounds.

Both sides get this checkout's load and installed dependencies. To compare another load, write a
function from a Bench to a speed and pass it to `compare`.
"""

import compileall
import dataclasses
import math
import subprocess
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from benchmarks.harness import ROOT, Bench, Figure, Row, Unavailable, ratio
from benchmarks.load import Load
from benchmarks.loads import on_both
from benchmarks.throughput import EVENTS_A_SECOND_ASKED, ingest

_TARGET = 0.9
# The sidecar imports the generated messages from the Python SDK, so both come from the revision.
_SOURCES = ("sidecar", "clients/python")


def measure(bench: Bench) -> Iterator[Row]:
    # An even number, so that each side goes first equally often.
    rounds = 2 * math.ceil(bench.seconds / 4)
    with at_revision(bench) as earlier:

        def flood(load: Load) -> Iterator[Row]:
            def speed(side: Bench) -> float:
                return load.events / ingest(side, load).until_stored

            name = f"Flood against {bench.against}, {load.name}"
            yield compare(name, "events/s", speed, bench, earlier, rounds)

        yield from on_both(bench, EVENTS_A_SECOND_ASKED, flood)


def compare(
    name: str, unit: str, speed: Callable[[Bench], float], ours: Bench, theirs: Bench, rounds: int
) -> Figure:
    """The median ratio of the two sides' speeds, where higher is better."""
    our_speeds: list[float] = []
    their_speeds: list[float] = []
    sides = [(ours, our_speeds), (theirs, their_speeds)]
    for _ in range(rounds):
        for side, speeds in sides:
            speeds.append(speed(side))
        sides.reverse()
    return ratio(name, unit, our_speeds, their_speeds, at_least=_TARGET)


@contextmanager
def at_revision(bench: Bench) -> Iterator[Bench]:
    """A bench whose sidecars, and their child processes, run the code of `bench.against`."""
    archive = subprocess.run(
        ["git", "-C", ROOT, "archive", "--end-of-options", bench.against, *_SOURCES],
        capture_output=True,
    )
    if archive.returncode:
        raise Unavailable(f"cannot unpack {bench.against}: {archive.stderr.decode().strip()}")
    with bench.scratch() as folder:
        subprocess.run(["tar", "-x", "-C", folder], input=archive.stdout, check=True)
        # Or its first round would pay for compiling what it imports late.
        compileall.compile_dir(folder, quiet=1)
        path = ":".join(str(folder / source) for source in _SOURCES)
        yield dataclasses.replace(bench, command=("env", f"PYTHONPATH={path}", *bench.command))
