"""Waiting for workers, from sync and async code."""

import contextlib
import inspect
import threading
from collections.abc import Awaitable, Callable, Collection, Iterable
from typing import TYPE_CHECKING, Any, TypedDict, Unpack, cast, overload

from roundabout._context import current_worker
from roundabout._supervisor import control
from roundabout._supervisor.decisions import Decision
from roundabout._supervisor.outcome import Outcome, Outcomes
from roundabout._supervisor.reports import CheckIn
from roundabout._supervisor.targets import Target, is_current_worker, is_target, label, to_ref
from roundabout._supervisor.threads import OnLoop, off_loop
from roundabout._supervisor.watch import Options, Watch
from roundabout._types.values import to_text

if TYPE_CHECKING:
    from roundabout._transport.client import SupervisorClient

Callback = Callable[[CheckIn], Decision]
AsyncCallback = Callable[[CheckIn], Decision | Awaitable[Decision]]


class Settings(TypedDict, total=False):
    # Seconds to wait. None waits for as long as it takes.
    timeout: float | None
    cancel_on_timeout: bool
    # None is policy's interval.
    check_in_seconds: float | None
    # Also return when a target, or a descendant, is in trouble.
    wake_on_trouble: bool
    # Ids of requests to leave to someone else, and of problems not to wake for.
    skip: Collection[str]
    owner: str | None
    address: str | None


@overload
def supervise(  # type: ignore[overload-overlap]
    targets: Target, *, on_checkin: Callback | None = None, **settings: Unpack[Settings]
) -> Outcome: ...
@overload
def supervise(
    targets: Iterable[Target], *, on_checkin: Callback | None = None, **settings: Unpack[Settings]
) -> Outcomes: ...
def supervise(
    targets: Target | Iterable[Target],
    *,
    on_checkin: Callback | None = None,
    **settings: Unpack[Settings],
) -> Outcome | Outcomes:
    """Waits until each target has ended, or one of them or its descendants asks something.

    on_checkin gets a CheckIn for each worker on a timer and on an alert, and returns a decision.
    Settings: timeout, cancel_on_timeout, check_in_seconds, wake_on_trouble, skip, owner, address.
    """
    if inspect.iscoroutinefunction(on_checkin):
        raise ValueError("on_checkin is async, so use supervise_async")
    return _Supervision(targets, on_checkin, settings).run(on_checkin)


@overload
async def supervise_async(  # type: ignore[overload-overlap]
    targets: Target, *, on_checkin: AsyncCallback | None = None, **settings: Unpack[Settings]
) -> Outcome: ...
@overload
async def supervise_async(
    targets: Iterable[Target],
    *,
    on_checkin: AsyncCallback | None = None,
    **settings: Unpack[Settings],
) -> Outcomes: ...
async def supervise_async(
    targets: Target | Iterable[Target],
    *,
    on_checkin: AsyncCallback | None = None,
    **settings: Unpack[Settings],
) -> Outcome | Outcomes:
    """supervise() for async code. Cancelling it ends the wait and leaves the workers alone."""
    supervision = _Supervision(targets, on_checkin, settings)
    decide = OnLoop(on_checkin) if on_checkin else None
    try:
        return await off_loop(lambda: supervision.run(decide))
    finally:
        supervision.close()
        if decide:
            decide.close()


def check_settings(on_checkin: object, settings: Settings) -> Options:
    if unknown := settings.keys() - Settings.__optional_keys__:
        raise TypeError(f"supervise() got an unexpected keyword argument {min(unknown)!r}")
    if on_checkin is not None and not callable(on_checkin):
        raise ValueError(f"on_checkin must be a function, not {on_checkin!r}")
    skip = settings.get("skip", ())
    return Options(
        _seconds(settings.get("timeout"), "timeout"),
        settings.get("cancel_on_timeout", False),
        _seconds(settings.get("check_in_seconds"), "check_in_seconds"),
        {skip} if isinstance(skip, str) else skip,
        settings.get("wake_on_trouble", False),
    )


class _Supervision:
    def __init__(
        self, targets: Target | Iterable[Target], on_checkin: object, settings: Settings
    ) -> None:
        self._options = check_settings(on_checkin, settings)
        self._single = is_target(targets) or not isinstance(targets, Iterable)
        self._targets: list[Target] = [targets] if self._single else list(cast(Any, targets))  # type: ignore[list-item]
        self._named = [to_ref(target) for target in self._targets]
        self._settings = settings
        self._lock = threading.Lock()
        self._stopped = False
        self._client: SupervisorClient | None = None

    def run(self, decide: Callable[[CheckIn], object] | None) -> Outcome | Outcomes:
        if not self._targets:
            return Outcomes()
        me = current_worker()
        reason = to_text("for " + ", ".join(map(label, self._named)))
        waiting = me._waiting(reason, self._wake) if me else contextlib.nullcontext()
        with contextlib.closing(self), waiting:
            client = self._connect()
            owner = self._settings.get("owner")
            refs = [control.resolve(client, target, owner) for target in self._targets]
            if own := next(filter(is_current_worker, refs), None):
                raise ValueError(f"{label(own)} cannot wait for itself")
            # A Child and an Outcome keep the ids of the problems that they have been told of.
            told = [getattr(target, "_told", frozenset[str]()) for target in self._targets]
            outcomes = Watch(client, refs, told, self._options, decide).run()
        for target, outcome in zip(self._targets, outcomes, strict=True):
            if remember := getattr(target, "_remember", None):
                remember(outcome)
        return outcomes[0] if self._single else Outcomes(outcomes)

    def close(self) -> None:
        with self._lock:
            self._stopped = True
            client, self._client = self._client, None
        if client:
            client.close()

    def _connect(self) -> "SupervisorClient":
        client = control.connect(self._settings.get("address"))
        with self._lock:
            self._client = client
            if self._stopped:
                client.close()
        return client

    def _wake(self) -> None:
        if client := self._client:
            client.wake()


def _seconds(value: float | None, option: str) -> float | None:
    is_number = isinstance(value, int | float) and not isinstance(value, bool)
    if value is not None and not (is_number and 0 <= value <= 1e9):
        raise ValueError(f"{option} must be seconds, from 0 to 1e9, not {value!r}")
    return value
