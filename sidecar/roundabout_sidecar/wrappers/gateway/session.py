"""One worker whose model calls pass through the gateway."""

import asyncio
import contextlib
import contextvars
import time
from collections.abc import AsyncIterator, Callable
from functools import partial

import roundabout
from roundabout._providers.base import Reply, Request
from roundabout._worker.conversation import Conversation
from roundabout.v1.event_pb2 import Idle
from roundabout_sidecar.wrappers.gateway import callers
from roundabout_sidecar.wrappers.gateway.store import Store

_MAX_CONVERSATIONS = 64
_IDLE_AFTER_SECONDS = 0.25


class Session:
    """Lives on the gateway's event loop."""

    def __init__(
        self, worker: roundabout.Worker, store: Store, *, is_subagent: bool, is_done: bool
    ) -> None:
        """`is_done` is for a sub-agent that has answered before, and may not take another turn."""
        self.worker = worker
        self.used_at = time.monotonic()
        # Requests under way, its descendants' included.
        self.users = 0
        self.opened = asyncio.Event()
        self._store = store
        self._is_subagent = is_subagent
        self._conversations: dict[str, Conversation] = {}
        self._calls: set[asyncio.Timeout] = set()
        self._no_calls = asyncio.Event()
        self._no_calls.set()
        self._closing = asyncio.Event()
        # The model of the last request that offered tools.
        self._agent_model: str | None = None
        self._awaits_results = False
        self._is_done = is_done
        self._is_idle = False
        self._idle_timer: asyncio.TimerHandle | None = None

    @property
    def is_finished(self) -> bool:
        """Whether it is a sub-agent that has given its answer, and nothing of it is under way."""
        return self._is_done and not self.users

    def start(self, on_cancel: Callable[[roundabout.Cancelled], None]) -> asyncio.Task[None]:
        """Opens the worker, unless it is open already, and holds it until `close` or a cancel."""
        return asyncio.create_task(self._run(on_cancel), context=contextvars.Context())

    def close(self) -> None:
        self._closing.set()

    def conversation(self, key: str, *, store_prompts: bool) -> Conversation:
        conversation = self._conversations.pop(key, None) or Conversation(
            self.worker,
            store_prompts=store_prompts,
            steers=self._store.steers(key),
            on_steer=partial(self._store.add_steer, key),
        )
        self._conversations[key] = conversation
        if len(self._conversations) > _MAX_CONVERSATIONS:
            self._conversations.pop(next(iter(self._conversations))).abandon_calls()
        return conversation

    def is_side_call(self, request: Request, client: str) -> bool:
        """Whether it is for a title, a summary or the like, and so not the agent's own turn."""
        if callers.offers_tools(request):
            self._agent_model = request.model
            return False
        if self._agent_model is None:
            return bool(client) and callers.is_small_model(request.model)
        return bool(client) or request.model != self._agent_model

    def note_turn(self, reply: Reply | None, conversation: Conversation) -> None:
        """The agent's own turn has ended. `reply` is None if it failed, or could not be read."""
        # Calls that were all denied bring no results.
        self._awaits_results = bool(reply and reply.calls and conversation.has_open_calls)
        answered = bool(reply and reply.stopped and not (self._awaits_results or reply.error))
        self._is_done = self._is_subagent and answered

    @contextlib.asynccontextmanager
    async def model_call(self) -> AsyncIterator[None]:
        """Raises Cancelled at once, or at any await in the block, if the worker is cancelled."""
        self.check()
        scope = asyncio.timeout(None)
        try:
            async with scope:
                self._calls.add(scope)
                self._no_calls.clear()
                self._is_idle = False
                yield
        except TimeoutError:
            if scope.expired():
                self.check()
            raise
        finally:
            self._calls.discard(scope)
            if not self._calls:
                self._no_calls.set()

    def check(self) -> None:
        self.worker._check_cancelled()

    def report_idle_soon(self) -> None:
        """Not at once, so that a quick run of calls does not add an event for each."""
        if self._idle_timer is None:
            loop = asyncio.get_running_loop()
            self._idle_timer = loop.call_later(_IDLE_AFTER_SECONDS, self._report_if_idle)

    def _report_if_idle(self) -> None:
        self._idle_timer, attempt = None, self.worker._reporter.attempt
        has_open_calls = any(each.has_open_calls for each in self._conversations.values())
        is_busy = self._calls or has_open_calls or self._awaits_results
        is_open = self.opened.is_set() and not (self._closing.is_set() or attempt.closed)
        if is_open and not (is_busy or attempt.idle or self.worker.cancelled):
            self._is_idle = True
            self.worker._reporter.emit("idle", Idle(reason="waiting for the next model call"))

    async def _run(self, on_cancel: Callable[[roundabout.Cancelled], None]) -> None:
        try:
            with contextlib.suppress(roundabout.Cancelled):
                if self.worker._reporter.is_open:
                    await self._hold()
                    return
                async with self.worker:
                    await self._hold()
                    for conversation in self._conversations.values():
                        conversation.abandon_calls()
                    self.worker.result(partial=self._awaits_results)
        finally:
            self.opened.set()
        if cancel := self.worker._reporter.cancellation.requested:
            on_cancel(cancel)

    async def _hold(self) -> None:
        loop, reporter = asyncio.get_running_loop(), self.worker._reporter

        def on_news() -> None:
            with contextlib.suppress(RuntimeError):  # The loop is closed.
                if self.worker.cancelled:
                    loop.call_soon_threadsafe(self._stop_calls)
                elif self._is_idle and not reporter.attempt.idle:
                    # A note of the command's output has ended the pause.
                    loop.call_soon_threadsafe(self.report_idle_soon)

        with reporter.notifier.subscribed(on_news):
            try:
                await reporter.notifier.run_async(reporter.meter.until_started(reporter.sink))
                self.opened.set()
                await self._closing.wait()
            finally:
                # The calls that a cancel cuts are charged before the worker ends.
                self._stop_calls()
                await self._no_calls.wait()

    def _stop_calls(self) -> None:
        # Once taken, the cancel cannot be revoked.
        if self._calls and self.worker._reporter.cancellation.take():
            for scope in self._calls:
                if not scope.expired():
                    scope.reschedule(0)
