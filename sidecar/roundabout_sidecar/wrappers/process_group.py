"""A command in a process group of its own, so that signals reach all its processes."""

import contextlib
import math
import os
import queue
import select
import signal
import threading
import time
from collections.abc import Callable, Mapping

_FORWARDED = (
    signal.SIGHUP,
    signal.SIGINT,
    signal.SIGQUIT,
    signal.SIGTERM,
    signal.SIGUSR1,
    signal.SIGUSR2,
    signal.SIGTSTP,
    signal.SIGWINCH,
)
_TICK_SECONDS = 0.1


class CannotStart(Exception):
    def __init__(self, message: str, status: int) -> None:
        super().__init__(message)
        self.status = status


def _not_executed(program: str, error: OSError) -> CannotStart:
    """With the status that a shell uses."""
    if isinstance(error, FileNotFoundError):
        return CannotStart(f"{program}: command not found", 127)
    return CannotStart(f"{program}: {error.strerror}", 126)


class ProcessGroup:
    """Make it and wait for it on the main thread. Any thread may stop it."""

    def __init__(
        self,
        command: list[str],
        environment: Mapping[str, str],
        streams: Mapping[int, int],
        grace: float,
        controlling_terminal: str = "",
    ) -> None:
        """`streams` gives our descriptor for each of the command's that it does not inherit."""
        self.stopped = False
        self._grace = grace
        self._term_at = self._kill_at = math.inf
        self._status: int | None = None
        # Signals to pass on, and None to wake the wait. SimpleQueue is signal-safe.
        self._signals: queue.SimpleQueue[int | None] = queue.SimpleQueue()
        # What was ignored, as under nohup, stays ignored for the command.
        self._caught = [each for each in _FORWARDED if signal.getsignal(each) != signal.SIG_IGN]
        for each in self._caught:
            signal.signal(each, lambda number, _: self._signals.put(number))

        actions: list[tuple[object, ...]] = []
        if controlling_terminal:
            # The first terminal that a session's leader opens becomes the session's.
            actions.append((os.POSIX_SPAWN_OPEN, 0, controlling_terminal, os.O_RDWR, 0))
        actions += [(os.POSIX_SPAWN_DUP2, ours, theirs) for theirs, ours in streams.items()]
        try:
            if not command[0]:
                raise FileNotFoundError
            # Unlike fork, this is safe beside gRPC's threads.
            self.pid = os.posix_spawnp(
                command[0],
                command,
                environment,
                file_actions=actions,
                setsid=True,
                setsigdef=(signal.SIGPIPE, signal.SIGXFSZ),
            )
        except OSError as error:
            raise _not_executed(command[0], error) from None
        in_background(self._reap)

    def stop(self, after: float = 0) -> None:
        """Sends SIGTERM that many seconds from now, and SIGKILL after the grace."""
        self._term_at = min(self._term_at, time.monotonic() + after)
        self._signals.put(None)

    def kill(self) -> None:
        self._send(signal.SIGKILL)

    def wait(self, on_wake: Callable[[int | None], object]) -> int:
        """The exit status, or minus the signal that ended the command.

        `on_wake` is called several times a second, and with each signal before it is passed on.
        """
        # After a stop, wait for every process in the group to exit.
        while self._status is None or (self._kill_at < math.inf and self._send(0)):
            number = None
            with contextlib.suppress(queue.Empty):
                number = self._signals.get(timeout=_TICK_SECONDS)
            on_wake(number)
            if number == signal.SIGTSTP:
                self._pause()
            elif number:
                self._send(number)
            self._escalate(termed=number == signal.SIGTERM)
        for each in self._caught:
            signal.signal(each, signal.SIG_DFL)
        return self._status

    def stop_the_rest(self, on_wake: Callable[[int | None], object]) -> None:
        """Once the command has exited, stops the processes that it left in its group."""
        self._term_at = 0
        self._escalate(termed=False)
        self.wait(on_wake)

    def _escalate(self, termed: bool) -> None:
        now = time.monotonic()
        if now >= self._term_at and not self.stopped:
            self.stopped, self._kill_at = True, now + self._grace
            if not termed:
                self._send(signal.SIGTERM)
            self._send(signal.SIGCONT)
        elif now >= self._kill_at:
            self._kill_at = math.inf
            self._send(signal.SIGKILL)

    def _pause(self) -> None:
        # The kernel discards SIGTSTP for a group whose parent is in another session.
        self._send(signal.SIGSTOP)
        handler = signal.signal(signal.SIGTSTP, signal.SIG_DFL)
        signal.raise_signal(signal.SIGTSTP)
        signal.signal(signal.SIGTSTP, handler)
        self._send(signal.SIGCONT)

    def _send(self, number: int) -> bool:
        try:
            os.killpg(self.pid, number)
        except (ProcessLookupError, PermissionError):
            return False
        return True

    def _reap(self) -> None:
        self._status = os.waitstatus_to_exitcode(os.waitpid(self.pid, 0)[1])
        self._signals.put(None)


def in_background(function: Callable[..., object], *arguments: object) -> threading.Thread:
    thread = threading.Thread(target=function, args=arguments, daemon=True)
    thread.start()
    return thread


def write_all(descriptor: int, data: bytes) -> bool:
    """Returns False if the other end is closed."""
    left = memoryview(data)
    while left:
        try:
            left = left[os.write(descriptor, left) :]
        except BlockingIOError:
            select.select([], [descriptor], [])
        except OSError:
            return False
    return True
