"""Seeded tool calls that vary as an agent's do, at about 500 bytes an event on the wire."""

import json
import random
from collections.abc import Iterator

from roundabout.v1 import event_pb2

EVENT_BYTES = 500

_PROSE = """
def load(path): return json.loads(Path(path).read_text())  # raises if the "config" is absent
Traceback (most recent call last): File "/srv/app/orders/views.py", line 212, in checkout
2031-04-09T11:02:17Z WARN pool=primary retry=3 latency_ms=418 upstream timed out
SELECT id, status, total FROM orders WHERE customer_id = 88213 ORDER BY created_at DESC;
The refund was approved on Tuesday, and the café's invoice should show it within five days.
drwxr-xr-x 4 app app 4096 src/billing/ tests/test_invoice.py::test_rounding PASSED [ 42%]
https://docs.example.com/guide/install?page=2&lang=en commit 9fceb02d0ae598e95dc970b74767f19372d6
"""
_WORDS = _PROSE.replace("\n", " \n ").split(" ")
_TOOLS = {
    "bash": "command",
    "edit_file": "replacement",
    "http_post": "body",
    "run_sql": "query",
    "search": "pattern",
    "send_message": "text",
}


class Workload:
    def __init__(self, seed: int) -> None:
        self._random = random.Random(seed)
        self._corpus = " ".join(self._random.choices(_WORDS, k=50_000))

    def text(self, mean_length: int) -> str:
        length = self._random.randint(mean_length // 2, mean_length * 3 // 2)
        start = self._random.randrange(len(self._corpus) - length)
        return self._corpus[start : start + length]

    def calls(self) -> Iterator[event_pb2.Progress]:
        """An endless series of calls: each one's start, then its end."""
        while True:
            call_id = f"call_{self._random.getrandbits(64):016x}"
            tool = self._random.choice(list(_TOOLS))
            args = {
                _TOOLS[tool]: self.text(338),
                "options": {"cwd": "/srv/app", "limit": self._random.randrange(1000)},
            }
            yield event_pb2.Progress(
                tool_started=event_pb2.ToolStarted(
                    call_id=call_id, tool=tool, args_json=json.dumps(args)
                )
            )
            result = {"output": self.text(383), "exit_code": 0}
            yield event_pb2.Progress(
                tool_completed=event_pb2.ToolCompleted(
                    call_id=call_id,
                    result_json=json.dumps(result),
                    duration_us=self._random.randrange(1_000, 2_000_000),
                )
            )
