"""How many real calls does redaction alter, and how long does intake take?

Usage: python benchmarks/redaction.py FOLDER [--show]

FOLDER holds *.jsonl.gz files, a run a line, with Anthropic-style tool_use and tool_result blocks.
"""

import argparse
import difflib
import gzip
import json
import sys
import time
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from roundabout.v1.event_pb2 import Event, Progress, ToolCompleted, ToolStarted
from roundabout_sidecar.core.policy import Policy
from roundabout_sidecar.intake.intake import Intake

MOST_ALTERED = 0.005


def call_events(tool: str, arguments: Any, result: Any) -> tuple[Event, Event]:
    started = ToolStarted(call_id="call_1", tool=tool, args_json=json.dumps(arguments))
    completed = ToolCompleted(call_id="call_1", result_json=json.dumps(result), duration_us=900)
    start, end = (
        Event(run_id="run-1", worker_id="worker-1", attempt="5f0c2a9e", seq=1, progress=progress)
        for progress in (Progress(tool_started=started), Progress(tool_completed=completed))
    )
    return start, end


def recorded_calls(folder: Path) -> Iterator[tuple[str, Any, Any]]:
    for path in sorted(folder.glob("*.jsonl.gz")):
        with gzip.open(path, "rt", encoding="utf-8") as lines:
            for line in lines:
                calls: list[list[Any]] = []
                by_id = {}
                for message in json.loads(line)["messages"]:
                    blocks = message["content"]
                    for block in blocks if isinstance(blocks, list) else ():
                        if block["type"] == "tool_use":
                            calls.append([block["name"], block["input"], None])
                            by_id[block["id"]] = calls[-1]
                        elif block["type"] == "tool_result":
                            by_id[block["tool_use_id"]][2] = block.get("content")
                yield from map(tuple, calls)


def payload(event: Event) -> str:
    return event.progress.tool_started.args_json or event.progress.tool_completed.result_json


def removed_lines(before: str, after: str) -> Iterator[str]:
    old, new = (json.dumps(json.loads(text)).split("\\n") for text in (before, after))
    for tag, start, end, _, _ in difflib.SequenceMatcher(None, old, new).get_opcodes():
        if tag != "equal":
            yield from (line.strip()[:200] for line in old[start:end][:3])


def microseconds_each(intake: Intake, event: Event) -> float:
    """The best of many short rounds, which leaves out other work on the machine."""
    rounds = []
    wire = event.SerializeToString()
    for turn in range(200):
        events = [Event.FromString(wire) for _ in range(100)]
        for index, each in enumerate(events):
            detail = getattr(each.progress, each.progress.WhichOneof("detail") or "")
            detail.call_id = f"call_{turn}_{index}"
        began = time.perf_counter()
        for each in events:
            intake.admit(each)
        rounds.append((time.perf_counter() - began) / len(events))
    return min(rounds) * 1e6


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--show", action="store_true", help="print the lines that were altered")
    options = parser.parse_args()
    intake = Intake(Policy(), b"benchmark", {})

    calls = altered = size = 0
    seconds = 0.0
    rules: Counter[str] = Counter()
    lines: Counter[str] = Counter()
    for call in recorded_calls(options.folder):
        calls += 1
        was_altered = False
        for event in call_events(*call):
            before = payload(event)
            size += len(before)
            began = time.perf_counter()
            admitted = intake.admit(event)
            seconds += time.perf_counter() - began
            if admitted.redactions:
                was_altered = True
                rules.update(admitted.redactions)
                if options.show:
                    lines.update(removed_lines(before, payload(event)))
        altered += was_altered
    if not calls:
        parser.error(f"no calls in {options.folder}/*.jsonl.gz")

    for line, count in lines.most_common():
        print(f"{count:5} {line}")
    print(f"altered: {altered} of {calls} calls ({altered / calls:.2%}); by rule: {dict(rules)}")
    print(f"recorded: {seconds / calls / 2 * 1e6:.1f} µs an event of {size // calls // 2} bytes")
    text = "drwxr-xr-x 2 app app 4096 Jan 12 10:31 reports\n" * 9
    start, end = call_events("bash", {"command": text, "cwd": "/srv"}, {"stdout": text, "code": 0})
    for name, event in (("tool_started", start), ("tool_completed", end)):
        print(f"clean {name}, {event.ByteSize()} bytes: {microseconds_each(intake, event):.1f} µs")
    return 0 if altered / calls < MOST_ALTERED else 1


if __name__ == "__main__":
    sys.exit(main())
