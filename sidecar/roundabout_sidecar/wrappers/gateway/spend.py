"""The gateway's own totals, which hold a budget while no sidecar answers."""

import asyncio
import contextlib
import functools
import time
import weakref
from collections.abc import Callable, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, cast

import roundabout
from roundabout._types import format, notices
from roundabout._types.values import to_micro_usd
from roundabout._worker.calls import Usage, usage_message
from roundabout.v1 import event_pb2, record_pb2
from roundabout_sidecar.core import pricing
from roundabout_sidecar.prices.cards import DAY, Query, RateCard
from roundabout_sidecar.prices.child_process import Lookup
from roundabout_sidecar.prices.unpriced import Unpriced
from roundabout_sidecar.records.cost import Totals, cost_of_turn
from roundabout_sidecar.records.format import cost_text, count, dollars, shorten
from roundabout_sidecar.wrappers import worker_process

NO_CALLS = "no model call came through the gateway"
_SIDECAR_SECONDS = 1.0
_MAX_CARDS = 1024

# One thread loads the table and looks up each new model, so the event loop never waits.
_pricing = ThreadPoolExecutor(1, "roundabout-prices")
_cards: dict[Query, RateCard | None] = {}


@functools.cache
def _table() -> Lookup:
    return Lookup(None)


def _card(query: Query) -> RateCard | None:
    if query not in _cards:
        if len(_cards) >= _MAX_CARDS:
            _cards.clear()
        _cards[query] = _table().answer([query]).cards[0]
    return _cards[query]


def load_prices() -> Future[Any]:
    """Begin to load the table, so that no call waits for it."""
    return _pricing.submit(_table)


class Spend:
    """What some model calls have used, at the built-in table's prices."""

    def __init__(self, budget_usd: float | None = None) -> None:
        self._budget = to_micro_usd(budget_usd)
        self._worker: Callable[[], roundabout.Worker | None] = lambda: None
        self._totals = Totals()
        self.model_calls = 0
        self.stopped_a_call = False
        self._tool_calls = 0
        self._priced = load_prices()

    def defer_to_sidecar(self, worker: roundabout.Worker) -> None:
        """Name the worker that holds this budget, and under which the calls are reported.

        A sidecar that answers for it then decides, since its policy may have other prices.
        """
        # Weakly, since the totals of a session are kept long after its worker has ended.
        self._worker = weakref.ref(worker)
        worker._reporter.meter.self_enforced.add("cost_micro_usd")

    def add(self, usage: Mapping[str, Any], *, failed: bool = False) -> None:
        """Count a model call. One with no tokens is unmeasured, unless it failed."""
        ended = event_pb2.ModelEnded(
            usage=usage_message(cast(Usage, usage)), error="failed" if failed else ""
        )
        self.model_calls += 1
        day, time_of_day = divmod(time.time_ns() // 1000, DAY)
        query = Query(ended.usage.provider, ended.usage.model, ended.usage.service_tier, day)
        # Only if no earlier call is being charged, so that one thread at a time adds to the totals.
        if self._priced.done() and (card := _cards.get(query)):
            self._charge(ended, query, time_of_day, card)
        else:
            self._priced = _pricing.submit(self._charge, ended, query, time_of_day)

    def count_tool_calls(self, number: int) -> None:
        self._tool_calls += number

    async def refusal(self) -> str | None:
        """Why the next model call must not be made, if it must not."""
        self._follow_terms()
        if self._budget is None:
            return None
        # Only this call's wait may be cancelled, and not the pricing of an earlier one.
        if self.model_calls and not self._priced.done():
            await asyncio.shield(asyncio.wrap_future(self._priced))
        totals = self._totals
        if totals.cost <= self._budget or await self._sidecar_decides():
            return None
        spent = cost_text(totals.cost, totals.estimated_turns, totals.unpriced_turns)
        return f"it has used {spent}, over the limit of {dollars(self._budget)}"

    def summary(self) -> str:
        """One line of calls, tokens and cost. It blocks, so call it off the event loop."""
        self._priced.result()
        totals: Totals | record_pb2.Totals = self._totals
        cost, tool_calls = self._totals.cost, self._tool_calls
        if (stored := self._stored_totals()) and stored.turns >= totals.turns:
            totals, cost, tool_calls = stored, stored.cost_micro_usd, stored.calls
        if not totals.turns:
            return NO_CALLS
        calls = f"{count(totals.turns, 'model call')}, {count(tool_calls, 'tool call')}"
        line = f"{calls}, {_tokens(totals)}, {_cost(cost, totals)}"
        if totals.unpriced_turns:
            line += f"; the cost of {count(totals.unpriced_turns, 'model call')} is unknown"
            line += "" if self._budget is None else ", so the budget could not be enforced in full"
        return line

    def _charge(
        self,
        ended: event_pb2.ModelEnded,
        query: Query,
        time_of_day: int,
        card: RateCard | None = None,
    ) -> None:
        usage = ended.usage
        if usage.model and pricing.needs_price(usage):
            Unpriced(usage, query, time_of_day, 1).charge(card or _card(query))
        added = cost_of_turn(ended)
        self._totals.add(added)
        # A sidecar that answers gives this warning itself.
        if added.unpriced_turns and self._budget is not None and not self._sidecar_answers():
            call = f"a call to {shorten(usage.model)}" if usage.model else "a model call"
            cause = "reported no usage" if added.unmeasured_turns else "has no known cost"
            notices.warn_once(f"the budget is not fully enforced: {call} {cause}")

    def _follow_terms(self) -> None:
        """A `limit` command replaces the budget, also for when the sidecar is next away."""
        worker = self._worker()
        if self._budget is not None and worker and worker._reporter.attempt.receipted_seq:
            limits = worker._reporter.meter.limits
            if limits.HasField("cost_micro_usd"):
                self._budget = limits.cost_micro_usd

    def _sidecar_answers(self) -> bool:
        return bool((worker := self._worker()) and worker._reporter.is_heard)

    async def _sidecar_decides(self) -> bool:
        if (worker := self._worker()) and self._sidecar_answers():
            reporter = worker._reporter
            # A frozen sidecar is noticed only by waiting for it. The call itself meets any refusal.
            with contextlib.suppress(roundabout.Cancelled, roundabout.Denied):
                if wait := reporter.meter.before_call(reporter.sink, blocking=False):
                    await reporter.notifier.run_async(wait)
        return self._sidecar_answers()

    def _stored_totals(self) -> record_pb2.Totals | None:
        worker = self._worker()
        if not (worker and self._sidecar_answers() and roundabout.flush(_SIDECAR_SECONDS)):
            return None
        peeked = worker_process.peek(worker, worker.worker_id, _SIDECAR_SECONDS)
        return peeked.report.worker.subtree_totals if peeked else None


def _tokens(totals: Totals | record_pb2.Totals) -> str:
    cached = totals.cache_read_tokens + totals.cache_write_tokens
    tokens = totals.input_tokens + cached + totals.output_tokens
    if not totals.unmeasured_turns:
        return count(tokens, "token")
    return f"at least {count(tokens, 'token')}" if tokens else "tokens unknown"


def _cost(micro_usd: int, totals: Totals | record_pb2.Totals) -> str:
    return format.cost(micro_usd / 1e6, totals.unpriced_turns, totals.estimated_turns)
