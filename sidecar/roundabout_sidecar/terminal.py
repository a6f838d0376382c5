"""Writing to the terminal. Text from workers and files passes through `printable` first."""

import signal
import sys
from collections.abc import Iterable

from roundabout._types.notices import printable as printable


def write_lines(lines: Iterable[bytes]) -> None:
    sys.stdout.buffer.write(b"".join(line + b"\n" for line in lines))
    sys.stdout.buffer.flush()


def say(*lines: str) -> None:
    encoding = sys.stdout.encoding
    write_lines(printable(line).encode(encoding, "backslashreplace") for line in lines)


def complain(message: str) -> None:
    print(f"roundabout: {printable(message)}", file=sys.stderr, flush=True)


def exit_on_termination() -> None:
    """Turn SIGTERM and SIGHUP into SystemExit, so that cleanup code runs."""
    for number in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, lambda number, _: sys.exit(128 + number))
