"""A worker's Conversation in its own process, where its code may report the same tool calls."""

import threading
from collections import deque
from typing import Any, Self, cast

from roundabout._providers.base import Reply
from roundabout._providers.base import ToolCall as AskedCall
from roundabout._types import notices
from roundabout._types.feedback import Receipt
from roundabout._types.waiting import Steps
from roundabout._worker import tool_definitions
from roundabout._worker.calls import ToolCall, Usage, usage_message
from roundabout._worker.conversation import Conversation, Exchange, ModelError
from roundabout._worker.worker import Worker
from roundabout.v1 import event_pb2

_MAX_UNCLAIMED = 64
_COUNTED_TWICE = (
    "A model call counts twice: instrument() saw it, and usage() gave its cost. "
    "To give a cost, make the call inside model_call()"
)

_lock = threading.Lock()


class WorkerTraffic(Conversation):
    @classmethod
    def of(cls, worker: Worker) -> Self:
        with _lock:
            if not isinstance(traffic := worker._traffic, cls):
                traffic = worker._traffic = cls(worker)
            return traffic

    def __init__(self, worker: Worker) -> None:
        super().__init__(worker)
        # An ordered set.
        self.under_way: dict[Exchange, None] = {}
        # The latest calls that usage() has not repeated. A reply may still be being read.
        self._unclaimed: deque[tuple[Reply, Receipt]] = deque(maxlen=_MAX_UNCLAIMED)

    def start_call(self, asked: AskedCall, *args: Any, **options: Any) -> Steps[None]:
        # A @tool records its own call, and asks for its own permit.
        if not _is_decorated(asked.name):
            yield from super().start_call(asked, *args, **options)

    def tool_call(self, start: event_pb2.ToolStarted, wanted: event_pb2.Permit | None) -> ToolCall:
        return _Block(self, start, wanted)

    def take_open_call(self, start: event_pb2.ToolStarted) -> str:
        """The id of a call like this that the model asked for, if any. The taker must end it."""
        with self._lock:
            for call in self._open:
                asked = call.record._start
                if asked.tool == start.tool and start.args_json in ("", asked.args_json):
                    self._open.remove(call)
                    return str(asked.call_id)
        return ""

    def expect_usage(self, reply: Reply, receipt: Receipt) -> None:
        with self._lock:
            self._unclaimed.append((reply, receipt))

    def claim_usage(self, usage: event_pb2.Usage) -> Receipt | None:
        with self._lock:
            matches = (each for each in self._unclaimed if _has_tokens(each[0], usage))
            if not (match := next(matches, None)):
                return None
            self._unclaimed.remove(match)
        if usage.HasField("cost_micro_usd"):
            # Dropping it could leave the call with no price, and a budget unenforced.
            notices.warn_once(_COUNTED_TWICE)
            return None
        return match[1]

    def charge_unfinished(self) -> None:
        for exchange in list(self.under_way):
            exchange.charge(ModelError("the worker ended before the reply was read to its end"))


def _has_tokens(reply: Reply, given: event_pb2.Usage) -> bool:
    """Programs differ on whether input includes what was cached."""
    read = usage_message(cast(Usage, reply.usage))
    inclusive = read.input_tokens + read.cache_read_tokens + read.cache_write_tokens
    has_input = given.input_tokens in (read.input_tokens, inclusive)
    return reply.usage_is_final and has_input and given.output_tokens == read.output_tokens


def _is_decorated(name: str) -> bool:
    declared = tool_definitions.declared
    functions = (each.function for each in list(declared.values()))
    return name in declared or any(getattr(each, "__name__", "") == name for each in functions)


class _Block(ToolCall):
    """A tool_call() block. If the model's request for it is open, it carries that call on."""

    __slots__ = ("_taken", "_traffic")

    def __init__(
        self, traffic: WorkerTraffic, start: event_pb2.ToolStarted, wanted: event_pb2.Permit | None
    ) -> None:
        reporter = traffic.worker._reporter
        super().__init__(reporter, start, wanted, Receipt(reporter.notifier))
        self._traffic = traffic
        self._taken = False

    def __enter__(self) -> Self:
        self._take()
        try:
            return super().__enter__()
        except BaseException as error:
            self._refused(error)
            raise

    async def __aenter__(self) -> Self:
        self._take()
        try:
            return await super().__aenter__()
        except BaseException as error:
            self._refused(error)
            raise

    def _take(self) -> None:
        if call_id := self._traffic.take_open_call(self._start):
            self._start.call_id, self._taken = call_id, True

    def _refused(self, error: BaseException) -> None:
        if self._taken:
            self._end(error, 1)

    def _permit(self) -> event_pb2.Permit | None:
        return None if self._taken and self._wanted is None else super()._permit()

    def _emit_start(self) -> None:
        if not self._taken:
            super()._emit_start()
