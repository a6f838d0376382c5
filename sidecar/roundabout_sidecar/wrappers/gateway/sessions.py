"""The gateway's open workers: opened by their first request, and ended when done or long idle."""

import asyncio
import contextlib
import time
from collections.abc import AsyncIterator
from functools import partial

import roundabout
from roundabout._context import acting_as
from roundabout._types.options import Subscription
from roundabout_sidecar.wrappers.gateway.placement import Node, Place, Placer
from roundabout_sidecar.wrappers.gateway.session import Session
from roundabout_sidecar.wrappers.gateway.settings import Settings
from roundabout_sidecar.wrappers.gateway.spend import Spend, load_prices
from roundabout_sidecar.wrappers.gateway.store import Store

_TASK = "Model calls through the gateway"
_NAME_CHARS = 64
_MAX_SPENDS = 10_000
_SWEEPS_AN_IDLE_TIME = 10


class Sessions:
    """A worker that comes back is a new attempt under the same id, so its spend adds up."""

    def __init__(self, settings: Settings, store: Store) -> None:
        self._settings = settings
        self._store = store
        # Least recently used first. A worker always comes after its descendants.
        self._open: dict[Place, Session] = {}
        self._tasks: dict[Place, asyncio.Task[None]] = {}
        # Of sessions with a budget, least recently opened first. Each outlasts its worker.
        self._spends: dict[Place, Spend] = {}
        if settings.session_budget_usd is not None:
            load_prices()
        self.placer = Placer(settings.root, store, self._open.__contains__)
        # A run that is started again under the same ids is not bound by the last one's cancels.
        self._scope = settings.root._reporter.attempt.id if settings.root else ""
        self._sweeper = asyncio.create_task(self._sweep())

    async def aclose(self) -> None:
        self._sweeper.cancel()
        for place in list(self._open):
            self._end(place)
        await asyncio.gather(*self._tasks.values())

    @contextlib.asynccontextmanager
    async def use(self, lineage: list[Node], task: str) -> AsyncIterator[Session]:
        """The last one's session. Raises Cancelled if any of them is, or was, cancelled."""
        held: list[tuple[Place, Session]] = []
        try:
            for node in lineage:
                above = held[-1][1].worker if held else None
                session = await self._get(node, above, task if node is lineage[-1] else "")
                session.users += 1
                held.append((node.place, session))
                await session.opened.wait()
                session.check()
            yield session
        finally:
            for place, each in reversed(held):
                self._release(place, each)

    def spend_of(self, top: Place) -> Spend | None:
        """What the calls in this worker's tree count against."""
        return self._spends.get(top, self._settings.spend)

    def end_idle(self, now: float) -> None:
        oldest = now - self._settings.idle_seconds
        for place, session in list(self._open.items()):
            if session.used_at < oldest and self._may_end(session):
                self._end(place)

    async def _get(self, node: Node, above: roundabout.Worker | None, task: str) -> Session:
        place = node.place
        # Its last attempt must end before the next begins.
        while place not in self._open and (ending := self._tasks.get(place)):
            await asyncio.wait([ending])
        if session := self._open.get(place):
            return session
        root = self._settings.root if node == self.placer.root else None
        if not root and (reason := self._store.get("cancel", self._scope + place.key)):
            raise roundabout.Cancelled(reason)
        self._make_room()
        worker = root or (_new_worker(node, above, task) if above else self._new_top(node, task))
        is_done = node.is_subagent and bool(self._store.get("done", place.key))
        session = Session(worker, self._store, is_subagent=node.is_subagent, is_done=is_done)
        self._open[place] = session
        self._tasks[place] = session.start(partial(self._on_cancel, place, session))
        self._tasks[place].add_done_callback(lambda _: self._tasks.pop(place))
        return session

    def _new_top(self, node: Node, task: str) -> roundabout.Worker:
        budget = self._settings.session_budget_usd
        named = node._replace(name=self._settings.session_name or node.name)
        worker = _new_worker(named, None, task, budget)
        if budget is not None:
            spend = self._spends.pop(node.place, None) or Spend(budget)
            spend.defer_to_sidecar(worker)
            self._spends[node.place] = spend
            if len(self._spends) > _MAX_SPENDS:
                del self._spends[next(place for place in self._spends if place not in self._open)]
        return worker

    def _release(self, place: Place, session: Session) -> None:
        session.users -= 1
        session.used_at = time.monotonic()
        if self._open.get(place) is session:
            self._open[place] = self._open.pop(place)
            session.report_idle_soon()
            if session.is_finished:
                self._store.put("done", place.key, "yes")
                self._end(place)

    def _on_cancel(self, place: Place, session: Session, cancel: roundabout.Cancelled) -> None:
        if not cancel.superseded:
            # The sidecar lets a new attempt start once this one has confirmed the cancel.
            self._store.put("cancel", self._scope + place.key, str(cancel))
        elif self._open.get(place) is session:
            self._end(place)

    def _make_room(self) -> None:
        while len(self._open) >= self._settings.max_sessions:
            unused = (place for place, each in self._open.items() if self._may_end(each))
            if not (place := next(unused, None)):
                return
            self._end(place)

    def _may_end(self, session: Session) -> bool:
        return not session.users and session.worker is not self._settings.root

    def _end(self, place: Place) -> None:
        self._open.pop(place).close()

    async def _sweep(self) -> None:
        while True:
            await asyncio.sleep(self._settings.idle_seconds / _SWEEPS_AN_IDLE_TIME)
            self.end_idle(time.monotonic())
            self._store.prune_if_due()


def _new_worker(
    node: Node, above: roundabout.Worker | None, task: str, budget_usd: float | None = None
) -> roundabout.Worker:
    with acting_as(above):
        return roundabout.worker(
            task or _TASK,
            owner=node.place.owner or None,
            run_id=node.place.run_id,
            worker_id=node.place.worker_id,
            name=node.name[:_NAME_CHARS],
            budget_usd=budget_usd,
            # Nothing reads its messages but for steers.
            subscribe=Subscription(depth=0),
        )
