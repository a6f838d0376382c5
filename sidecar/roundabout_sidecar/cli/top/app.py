"""The loop that draws the screen and reads keys."""

import os
import re
import select
import termios
from collections.abc import Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.region import Region
from rich.text import Text

from roundabout_sidecar.cli.top.board import Board
from roundabout_sidecar.cli.top.screen import Screen
from roundabout_sidecar.errors import SetupError

_TICK_SECONDS = 0.2
_KEYBOARD = 0
_KEY = re.compile(rb"\x1b[\[O]([0-9;]*[A-Z~])|(.)", re.DOTALL)
_QUIT = (b"q", b"Q", b"\x03", b"\x04")
_FAR = 10**6
# By letter, or by what follows the escape: the lines and the pages to scroll.
_SCROLLS = {
    **dict.fromkeys((b"k", b"A"), (-1, 0)),
    **dict.fromkeys((b"j", b"B"), (1, 0)),
    **dict.fromkeys((b"b", b"5~"), (0, -1)),
    **dict.fromkeys((b" ", b"6~"), (0, 1)),
    **dict.fromkeys((b"g", b"H", b"1~"), (-_FAR, 0)),
    **dict.fromkeys((b"G", b"F", b"4~"), (_FAR, 0)),
}


def require_terminal() -> Console:
    console = Console()
    if not (os.isatty(_KEYBOARD) and console.file.isatty()) or console.is_dumb_terminal:
        raise SetupError("top needs a terminal; use `roundabout ps` or `roundabout watch` instead")
    return console


def run(board: Board, console: Console) -> None:
    """Returns when the user quits."""
    with _single_keys(), console.screen():
        _show(board, console)


def _show(board: Board, console: Console) -> None:
    screen = Screen(board)
    drawn: dict[int, Text] = {}
    while True:
        board.catch_up()
        width, height = (max(1, side) for side in os.get_terminal_size())
        if console.size != (width, height):
            console.size = width, height
            drawn.clear()
        with console:
            for y, line in enumerate(screen.lines(width, height)):
                if drawn.get(y) != line:
                    drawn[y] = line
                    console.update_screen(line, region=Region(0, y, width, 1))
        for key in _keys(_TICK_SECONDS):
            if key in _QUIT:
                return
            screen.scroll(*_SCROLLS.get(key, (0, 0)))


def _keys(timeout: float) -> list[bytes]:
    if not select.select([_KEYBOARD], [], [], timeout)[0]:
        return []
    typed = os.read(_KEYBOARD, 1024) or _QUIT[0]
    return [escaped or plain for escaped, plain in _KEY.findall(typed)]


@contextmanager
def _single_keys() -> Iterator[None]:
    """Ctrl-C and Ctrl-Z become keys too, so that neither leaves the terminal in this mode."""
    before = termios.tcgetattr(_KEYBOARD)
    *unchanged, local_modes, in_speed, out_speed, characters = termios.tcgetattr(_KEYBOARD)
    local_modes &= ~(termios.ECHO | termios.ICANON | termios.ISIG)
    characters[termios.VMIN], characters[termios.VTIME] = 1, 0
    try:
        mode = [*unchanged, local_modes, in_speed, out_speed, characters]
        termios.tcsetattr(_KEYBOARD, termios.TCSANOW, mode)
        yield
    finally:
        termios.tcsetattr(_KEYBOARD, termios.TCSANOW, before)
