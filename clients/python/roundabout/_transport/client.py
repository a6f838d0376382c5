"""A supervisor's gRPC client: unary calls and the Monitor stream. Import it lazily."""

import threading
import time
from collections import deque
from collections.abc import Callable
from typing import Any, Self, TypeVar

import grpc

from roundabout._transport.channel import default_address, open_channel
from roundabout._types.errors import Closed, Refused, Unreachable
from roundabout.v1 import service_pb2
from roundabout.v1.service_pb2 import MonitorResponse
from roundabout.v1.service_pb2_grpc import EventServiceStub

Reply = TypeVar("Reply")

# How long to wait where the connection is refused, and for a sidecar that is slow or has to
# come back.
CONNECT_SECONDS = 5.0
RECONNECT_SECONDS = 60.0

_RETRY_SECONDS = 0.1
_UNREAD_FRAMES = 64
_AUTH_FAILURES = (grpc.StatusCode.UNAUTHENTICATED, grpc.StatusCode.PERMISSION_DENIED)


def is_outage(error: grpc.RpcError) -> bool:
    """Whether trying again may help. A proxy may report a lost sidecar with almost any status."""
    if refusal := _refusal(error):
        return refusal.code == "unavailable"
    if error.code() == grpc.StatusCode.RESOURCE_EXHAUSTED:
        return "larger than max" not in (error.details() or "")
    return error.code() not in _AUTH_FAILURES


class SupervisorClient:
    """Retries across a restart of the sidecar. Any thread may close it, which ends every wait."""

    def __init__(self, address: str | None) -> None:
        self.address = address or default_address()
        self._channel = open_channel(self.address)
        self.stub = EventServiceStub(self._channel)
        self._closed = False
        self._answered = False
        # Whether the first try to fail did so at once. A slow sidecar keeps a try waiting.
        self._turned_away: bool | None = None
        self._changed = threading.Condition()
        self._frames: deque[MonitorResponse] = deque()
        self._failure: Exception | None = None
        self._down_since: float | None = None
        self._retry_forever = False
        # The last failure that was not a plain failure to connect.
        self._cause = ""
        self._woken = False

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    @property
    def lost(self) -> bool:
        """Whether the stream has broken or been refused, and is not back."""
        return self._down_since is not None and (self._answered or bool(self._turned_away))

    def close(self) -> None:
        with self._changed:
            if self._closed:
                return
            self._closed = True
            self._changed.notify_all()
        self._channel.close()

    def call(
        self, method: Callable[..., Reply], request: Any, timeout: float | None = None
    ) -> Reply:
        """Retries through an outage, so the request must be safe to repeat."""
        began = time.monotonic()

        def seconds_left() -> float:
            return began + (timeout or self._patience()) - time.monotonic()

        while True:
            try:
                reply = method(request, timeout=max(seconds_left(), _RETRY_SECONDS))
            except (grpc.RpcError, ValueError) as error:
                self._note_failure(error, began)
                if failure := self._permanent_error(error):
                    raise failure from None
                if seconds_left() <= _RETRY_SECONDS:
                    raise _refusal(error) or self._unreachable() from None
                self._pause()
            else:
                self._answered, self._cause = True, ""
                return reply

    def subscribe(self, subscribe: service_pb2.Subscribe, retry_forever: bool = False) -> None:
        """Opens the one Monitor stream, which reconnects and resumes from its last cursor."""
        self._down_since = time.monotonic()
        self._retry_forever = retry_forever
        threading.Thread(
            target=self._follow, args=(subscribe,), name="roundabout-monitor", daemon=True
        ).start()

    def frames(self, until: float | None = None) -> list[MonitorResponse]:
        """All that has arrived. Empty if the monotonic time `until`, or wake(), came first."""
        with self._changed:
            while not (self._closed or self._frames or self._woken):
                if self._failure:
                    raise self._failure
                now = time.monotonic()
                give_up = None
                if self._down_since and not self._retry_forever:
                    give_up = self._down_since + self._patience()
                if give_up and now >= give_up:
                    raise self._unreachable()
                if until is not None and now >= until:
                    break
                waits = [when - now for when in (until, give_up) if when is not None]
                self._changed.wait(min(waits, default=None))
            if self._closed:
                raise Closed
            taken = list(self._frames)
            self._frames.clear()
            self._woken = False
            self._changed.notify_all()
            return taken

    def wake(self) -> None:
        with self._changed:
            self._woken = True
            self._changed.notify_all()

    def _follow(self, subscribe: service_pb2.Subscribe) -> None:
        began = time.monotonic()
        while not self._failure:
            try:
                opening = [service_pb2.MonitorRequest(subscribe=subscribe)]
                # Older grpcio is slow to reconnect unless a call is waiting for the channel.
                # The first try does not wait, so that it shows whether anything is listening.
                wait = self._answered or self._turned_away is not None
                for frame in self.stub.Monitor(iter(opening), wait_for_ready=wait):
                    subscribe.cursor = frame.cursor or subscribe.cursor
                    self._receive(frame)
            except (grpc.RpcError, ValueError) as error:
                self._note_failure(error, began)
                self._failure = self._permanent_error(error)
            with self._changed:
                self._down_since = self._down_since or time.monotonic()
                self._changed.notify_all()
            self._pause()

    def _receive(self, frame: MonitorResponse) -> None:
        with self._changed:
            self._answered, self._down_since, self._cause = True, None, ""
            self._changed.wait_for(lambda: self._closed or len(self._frames) < _UNREAD_FRAMES)
            self._frames.append(frame)
            self._changed.notify_all()

    def _pause(self) -> None:
        with self._changed:
            self._changed.wait_for(lambda: self._closed, _RETRY_SECONDS)

    def _note_failure(self, error: Exception, began: float) -> None:
        if self._turned_away is None and isinstance(error, grpc.RpcError):
            timed_out = error.code() == grpc.StatusCode.DEADLINE_EXCEEDED
            self._turned_away = not timed_out and time.monotonic() - began < CONNECT_SECONDS

    def _patience(self) -> float:
        return CONNECT_SECONDS if self._turned_away and not self._answered else RECONNECT_SECONDS

    def _permanent_error(self, error: Exception) -> Exception | None:
        """What to raise, or None if trying again may help."""
        if self._closed:
            return Closed()
        if not isinstance(error, grpc.RpcError):
            return error
        message = f"the call to {self.address} failed with {error.code().name}: {error.details()}"
        wrong_port = error.code() == grpc.StatusCode.UNIMPLEMENTED and not self._answered
        if is_outage(error) and not wrong_port:
            if error.code() not in (grpc.StatusCode.UNAVAILABLE, grpc.StatusCode.DEADLINE_EXCEEDED):
                self._cause = message
            return None
        if refusal := _refusal(error):
            return refusal
        if error.code() in _AUTH_FAILURES:
            return Refused("forbidden", message)
        if error.code() == grpc.StatusCode.RESOURCE_EXHAUSTED:
            return Refused("limit", message)
        return Unreachable(message)

    def _unreachable(self) -> Unreachable:
        if self._answered:
            cause = f" ({self._cause})" if self._cause else ""
            return Unreachable(f"the sidecar at {self.address} has stopped answering{cause}")
        if self._cause:
            return Unreachable(self._cause)
        if not self._turned_away:
            return Unreachable(
                f"{self.address} has not answered in time; the sidecar there may be overloaded "
                "or stopped, or the network may be dropping its packets"
            )
        return Unreachable(
            f"no sidecar at {self.address}; start one with `roundabout serve`, "
            "or name its gRPC port with ROUNDABOUT_ADDRESS"
        )


def _refusal(error: Exception) -> Refused | None:
    if isinstance(error, grpc.RpcError):
        for trailer in error.trailing_metadata() or ():
            if trailer.key == "roundabout-refusal":
                return Refused(str(trailer.value), error.details() or "")
    return None
