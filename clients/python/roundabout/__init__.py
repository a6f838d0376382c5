"""Report an agent's work to a Roundabout sidecar, and let a supervisor stop it.

@roundabout.tool
def search(query: str) -> list[str]: ...

with roundabout.worker("Find the cause of the outage") as w:
    w.result(search("outage"))
"""

from roundabout import _supervisor, requires
from roundabout._calls import ModelCall, ToolCall
from roundabout._cancel import Cancelled
from roundabout._children import Child, Children, Limits
from roundabout._feedback import Denied, Expired, Feedback, Receipt
from roundabout._messages import Message, Messages
from roundabout._options import Subscription
from roundabout._process import close, flush
from roundabout._run import Run, run
from roundabout._supervisor import *  # noqa: F403
from roundabout._tool import tool
from roundabout._worker import Worker, current, worker

__all__ = [
    "Cancelled",
    "Child",
    "Children",
    "Denied",
    "Expired",
    "Feedback",
    "Limits",
    "Message",
    "Messages",
    "ModelCall",
    "Receipt",
    "Run",
    "Subscription",
    "ToolCall",
    "Worker",
    "close",
    "current",
    "flush",
    "requires",
    "run",
    "tool",
    "worker",
]
__all__ += _supervisor.__all__
