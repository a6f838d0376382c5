"""Relays a command's standard streams: through a pseudo-terminal for a terminal, else a pipe."""

import contextlib
import math
import os
import select
import signal
import termios
import threading
import time
import tty
from collections.abc import Iterator

from roundabout_sidecar.wrappers.process.output_sample import Sample
from roundabout_sidecar.wrappers.process_group import in_background, write_all

_CHUNK_BYTES = 1 << 16
# The most that a pipe holds. Anything beyond was written after the command ended.
_BUFFERED_BYTES = 1 << 20


class _Output:
    """Copies what the command writes to one of our descriptors."""

    def __init__(self, target: int) -> None:
        self.target = target
        self.sample = Sample()
        self.is_terminal = os.isatty(target)
        self.source, self.commands_end = os.openpty() if self.is_terminal else os.pipe()
        if self.is_terminal:
            termios.tcsetattr(self.commands_end, termios.TCSANOW, termios.tcgetattr(target))
            self.resize()

    def resize(self) -> None:
        if self.is_terminal:
            with contextlib.suppress(termios.error):
                termios.tcsetwinsize(self.source, termios.tcgetwinsize(self.target))

    def disable_newline_translation(self) -> None:
        """For when our own terminal still translates them."""
        modes = termios.tcgetattr(self.commands_end)
        modes[tty.OFLAG] &= ~termios.OPOST
        termios.tcsetattr(self.commands_end, termios.TCSANOW, modes)

    def copy(self, ended: int) -> None:
        left = _BUFFERED_BYTES
        while left > 0 and self.source in (ready := select.select([self.source, ended], [], [])[0]):
            try:
                chunk = os.read(self.source, _CHUNK_BYTES)
            except OSError:  # A pseudo-terminal raises EIO once its other end is closed.
                chunk = b""
            if not chunk:
                self.sample.finish()
                return
            self.sample.feed(chunk)
            if not write_all(self.target, chunk) and not self.is_terminal:
                os.close(self.source)  # The command gets the SIGPIPE that it would have.
                return
            left -= len(chunk) if ended in ready else 0
        self._relay_with_cat()

    def _relay_with_cat(self) -> None:
        """Start `cat`, so that the command's background processes keep their output."""
        if not self.is_terminal:
            actions = [
                (os.POSIX_SPAWN_DUP2, self.source, 0),
                (os.POSIX_SPAWN_DUP2, self.target, 1),
                (os.POSIX_SPAWN_OPEN, 2, os.devnull, os.O_WRONLY, 0),
            ]
            with contextlib.suppress(OSError):
                os.posix_spawnp("cat", ["cat"], os.environ, file_actions=actions)


class Streams:
    def __init__(self) -> None:
        out = _Output(1)
        # Where both go to one place, one relay keeps their order.
        err = out if os.path.sameopenfile(1, 2) else _Output(2)
        self._outputs = [out] if err is out else [out, err]
        self._copiers: list[threading.Thread] = []
        self._ended, self._announce_end = os.pipe()
        self.for_command = {1: out.commands_end, 2: err.commands_end}
        # In a pipeline or in the background, other processes may be reading the keyboard.
        interactive = out.is_terminal and os.isatty(0) and _in_foreground()
        self.controlling_terminal = os.ttyname(out.commands_end) if interactive else ""
        for output in self._outputs:
            if output.is_terminal and not (interactive and output is out):
                output.disable_newline_translation()

    @contextlib.contextmanager
    def relayed(self) -> Iterator[None]:
        """Enter once the command has started, and leave once it has ended."""
        with contextlib.ExitStack() as stack:
            if self.controlling_terminal:
                with contextlib.suppress(termios.error):
                    stack.callback(_restore, termios.tcgetattr(0))
                    # Not TCSAFLUSH, which would lose what was typed ahead.
                    tty.setraw(0, termios.TCSANOW)
                in_background(self._copy_keys)
            for output in self._outputs:
                os.close(output.commands_end)
                self._copiers.append(in_background(output.copy, self._ended))
            yield

    def drain(self, seconds: float = math.inf) -> None:
        """Passes on the last of the output. Call it when the command has ended."""
        os.write(self._announce_end, b".")
        deadline = time.monotonic() + min(seconds, threading.TIMEOUT_MAX / 2)
        for copier in self._copiers:
            copier.join(max(0, deadline - time.monotonic()))

    def on_signal(self, number: int | None) -> None:
        if number == signal.SIGWINCH:
            for output in self._outputs:
                output.resize()

    def take_sample(self) -> str:
        return "\n".join(filter(None, (output.sample.take() for output in self._outputs)))

    def _copy_keys(self) -> None:
        with contextlib.suppress(OSError):
            while self._ended not in select.select([0, self._ended], [], [])[0]:
                keys = os.read(0, _CHUNK_BYTES)
                if not (keys and write_all(self._outputs[0].source, keys)):
                    return


def _in_foreground() -> bool:
    try:
        return os.tcgetpgrp(0) == os.getpgrp()
    except OSError:  # It is not our controlling terminal, so there is no job control.
        return True


def _restore(modes: list[int | list[bytes | int]]) -> None:
    with contextlib.suppress(termios.error):  # The terminal has hung up.
        termios.tcsetattr(0, termios.TCSANOW, modes)
