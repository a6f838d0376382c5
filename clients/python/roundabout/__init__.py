"""Report an agent's work to a Roundabout sidecar, and let a supervisor stop it.

@roundabout.tool
def search(query: str) -> list[str]: ...

with roundabout.worker("Find the cause of the outage") as w:
    w.result(search("outage"))
"""

from roundabout._calls import ModelCall, ToolCall
from roundabout._cancel import Cancelled
from roundabout._process import flush
from roundabout._tool import tool
from roundabout._worker import Worker, current, worker

__all__ = ["Cancelled", "ModelCall", "ToolCall", "Worker", "current", "flush", "tool", "worker"]
