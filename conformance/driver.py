"""The runner's end of a driver process."""

import contextlib
import json
import os
import queue
import subprocess
import tempfile
import threading
from collections.abc import Mapping, Sequence

from conformance.expectations import Failure, Json, untag

PATIENCE_SECONDS = 60
# The largest integer below which a double holds every one.
_SAFE_INTEGER = 2**53 - 1


class Driver:
    def __init__(self, command: Sequence[str], env: Mapping[str, str]) -> None:
        self._stderr = tempfile.TemporaryFile()  # noqa: SIM115
        self._process = subprocess.Popen(
            command, env=env, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=self._stderr
        )
        # Both pipes have a thread, so that a driver that hangs cannot hang the runner.
        self._commands: queue.SimpleQueue[bytes] = queue.SimpleQueue()
        self._replies: queue.SimpleQueue[bytes] = queue.SimpleQueue()
        for target in self._write, self._read:
            threading.Thread(target=target, daemon=True).start()

    def send(self, command: Json) -> None:
        tagged = json.loads(json.dumps(command), parse_int=_tag_if_large)
        self._commands.put(json.dumps(tagged).encode() + b"\n")

    def reply(self) -> Json:
        try:
            line = self._replies.get(timeout=PATIENCE_SECONDS)
        except queue.Empty:
            raise Failure(f"no reply came in {PATIENCE_SECONDS} s") from None
        if not line:
            raise Failure("the driver ended without replying")
        with contextlib.suppress(ValueError):
            if isinstance(reply := json.loads(line, object_hook=untag), dict):
                return reply
        raise Failure(f"the reply is not a JSON object: {line[:200]!r}")

    def finish(self) -> None:
        """Ends its input, after which it must exit by itself."""
        self._commands.put(b"")
        try:
            status = self._process.wait(PATIENCE_SECONDS)
        except subprocess.TimeoutExpired:
            raise Failure(f"the driver ran on for {PATIENCE_SECONDS} s after its input") from None
        if status:
            raise Failure(f"the driver exited with status {status}")

    def stderr(self) -> str:
        # pread leaves alone the file position, which the driver shares.
        file = self._stderr.fileno()
        return os.pread(file, os.fstat(file).st_size, 0).decode(errors="replace")

    def kill(self) -> str:
        """Returns the end of its stderr."""
        # Killed first, or it might see the end of its input and finish its workers.
        self._process.kill()
        self._commands.put(b"")
        self._process.wait()
        with self._stderr:
            return self.stderr()[-3000:].strip()

    def _write(self) -> None:
        assert self._process.stdin
        with contextlib.suppress(BrokenPipeError), self._process.stdin as stdin:
            while line := self._commands.get():
                stdin.write(line)
                stdin.flush()

    def _read(self) -> None:
        assert self._process.stdout
        with self._process.stdout as stdout:
            for line in stdout:
                self._replies.put(line)
        self._replies.put(b"")


def _tag_if_large(digits: str) -> int | Json:
    return int(digits) if abs(int(digits)) <= _SAFE_INTEGER else {"$int": digits}
