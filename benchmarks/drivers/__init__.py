"""Programs that put one system through a piece of work, each in that system's own environment.

They share only this module, which needs nothing but the standard library.
"""

import json
import pickle
import sys
import time
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

# Paced in bursts, because an SDK that is shedding events would be measured doing something else.
BURST = 50
_PAUSE_SECONDS = 0.04

# What a driver measured, by name.
Findings = dict[str, float]


class Call(NamedTuple):
    worker: str
    call_id: str
    tool: str
    args_json: str
    result_json: str
    error: str


def serve(drive: Callable[..., Findings]) -> None:
    """Takes the arguments from stdin, and gives the findings as the last line of stdout."""
    print(json.dumps(drive(**pickle.load(sys.stdin.buffer))))


def values(call: Call) -> tuple[Any, Any]:
    """Its arguments and result, as the agent's code would hold them."""
    return json.loads(call.args_json or "null"), json.loads(call.result_json or "null")


def time_calls(
    calls: Sequence[Call],
    instrument: Callable[[str, Callable[[Any], Any]], Callable[[Any], Any]],
    flush: Callable[[], object],
) -> Findings:
    """Microseconds a call, for tools that only return their result. The first burst warms up."""
    results: list[Any] = []

    def tool(request: Any) -> Any:
        return results.pop()

    tools = {name: instrument(name, tool) for name in {call.tool for call in calls}}
    work = [(tools[call.tool], *values(call)) for call in calls]
    results.extend(result for _, _, result in reversed(work))

    def burst(first: int) -> float:
        began = time.perf_counter()
        for function, request, _ in work[first : first + BURST]:
            function(request)
        seconds = time.perf_counter() - began
        time.sleep(_PAUSE_SECONDS)
        return seconds

    burst(0)
    flush()
    processor = time.process_time()
    caller = sum(map(burst, range(BURST, len(work), BURST)))
    flush()
    scale = 1e6 / (len(work) - BURST)
    return {"caller": caller * scale, "processor": (time.process_time() - processor) * scale}
