"""Report an agent's work to a Roundabout sidecar, and let a supervisor stop it.

@roundabout.tool
def search(query: str) -> list[str]: ...

with roundabout.worker("Find the cause of the outage") as w:
    w.result(search("outage"))
"""

from roundabout import _supervisor, requires
from roundabout._instrument import instrument
from roundabout._supervisor import *  # noqa: F403
from roundabout._transport.process import close, flush
from roundabout._types.errors import Cancelled, Denied, Expired, Interrupted
from roundabout._types.feedback import Feedback, Receipt
from roundabout._types.options import Subscription
from roundabout._worker.calls import ModelCall, ToolCall
from roundabout._worker.children import Child, Children, Limits
from roundabout._worker.messages import Message, Messages
from roundabout._worker.run import Run, run
from roundabout._worker.supervisor_tools import SupervisorTools
from roundabout._worker.tool import tool
from roundabout._worker.worker import Worker, current, worker

__all__ = [
    "Cancelled",
    "Child",
    "Children",
    "Denied",
    "Expired",
    "Feedback",
    "Interrupted",
    "Limits",
    "Message",
    "Messages",
    "ModelCall",
    "Receipt",
    "Run",
    "Subscription",
    "SupervisorTools",
    "ToolCall",
    "Worker",
    "close",
    "current",
    "flush",
    "instrument",
    "requires",
    "run",
    "tool",
    "worker",
]
__all__ += _supervisor.__all__
