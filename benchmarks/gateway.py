"""What `roundabout gateway` adds to a model call, beside LiteLLM's proxy."""

import statistics
import sys
from collections.abc import Iterator
from pathlib import Path

from benchmarks.drivers import Findings
from benchmarks.drivers.gateway import HISTORY_BYTES, STREAMS
from benchmarks.harness import Bench, Figure, Row, Unavailable, median_of, ratio, skipped
from benchmarks.peers import LITELLM, drive, own_network

# A row's name, its finding, its unit, and the most that it may be of LiteLLM's.
_COMPARED = (
    ("processor time a request", "request_processor", "ms", 0.1),
    ("added latency", "request_latency", "ms", 0.1),
    ("processor time, 10 ms apart", "spaced_processor", "ms", 0.1),
    ("added latency, 10 ms apart", "spaced_latency", "ms", 0.1),
    ("a Chat chunk", "chat_chunk", "ms", 0.5),
    ("a Messages chunk", "messages_chunk", "ms", 0.5),
    ("memory", "memory", "MB", 0.25),
)
_DIFFERENCE = (
    "  LiteLLM translates and routes each call, and without a database stores nothing. The gateway"
    " passes bytes on, and reports each call to a sidecar, whose own work is given apart."
)


def measure(bench: Bench) -> Iterator[Row]:
    if not Path("/proc/self/stat").exists():
        raise Unavailable("this system has no /proc")
    try:
        litellm, isolated = str(LITELLM.install(bench)), own_network("LiteLLM")
    except Unavailable as cause:
        litellm, isolated = None, []
        yield skipped("Gateway against LiteLLM", str(cause))
    with bench.scratch() as folder:
        work = {"seconds": bench.seconds, "rounds": bench.rounds, "folder": str(folder)}
        found = drive([*isolated, sys.executable], "gateway", litellm=litellm, **work)

    for name, key, unit, target in _COMPARED:
        for side, title in (("ours", f"Gateway, {name}"), ("budgeted", "  With a budget")):
            ours, theirs = _rounds(found, side, key), _rounds(found, "theirs", key)
            if ours and theirs:
                yield ratio(title, f"{unit} for LiteLLM", ours, theirs, at_most=target)
            elif ours:
                yield _median(title, ours, unit)
    yield _median("Sidecar's time a request", _rounds(found, "ours", "request_sidecar"), "ms")
    yield _median("  10 ms apart", _rounds(found, "ours", "spaced_sidecar"), "ms")
    for name, key in (("processor time", "turn_processor"), ("added latency", "turn_latency")):
        title = f"Gateway, {HISTORY_BYTES // 1000} KB turn, {name}"
        yield _median(title, _rounds(found, "ours", key), "ms", at_most=5)
        yield _median("  With a budget", _rounds(found, "budgeted", key), "ms", at_most=5)
        if litellm:
            yield _median("  LiteLLM", _rounds(found, "theirs", key), "ms")
    note = (
        f"{found['streams_seconds']:.1f} s for a script of {found['streams_scripted_seconds']:.1f};"
        f" {found['streams_share']:.0%} of a core, {found['streams_memory']:.0f} MB"
    )
    whole = found["streams_whole"]
    yield Figure("Gateway, concurrent streams", whole, "whole", at_least=STREAMS, note=note)
    yield Figure("Gateway, growth with a slow client", found["slow_client"], "MB", under=5)
    if litellm:
        yield _DIFFERENCE


def _rounds(found: Findings, side: str, key: str) -> list[float]:
    return [value for name, value in found.items() if name.startswith(f"{side}/{key}/")]


def _median(name: str, samples: list[float], unit: str, at_most: float | None = None) -> Figure:
    return Figure(name, statistics.median(samples), unit, at_most=at_most, note=median_of(samples))
