"""The far end of a pseudo-terminal."""

import os
import pty
import re
import select
import termios

from tests.support.process import eventually


class Terminal:
    def __init__(self, launch):
        self._launch = launch
        self._end, self.device = pty.openpty()
        self._seen = b""
        self.resize(120, 24)

    def run(self, *arguments, env):
        streams = dict.fromkeys(("stdin", "stdout", "stderr"), self.device)
        return self._launch(*arguments, env=env | {"TERM": "xterm"}, **streams)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        os.close(self._end)
        os.close(self.device)

    def resize(self, width, height):
        self.height = height
        termios.tcsetwinsize(self.device, (height, width))

    def type(self, keys):
        os.write(self._end, keys.encode())

    def output(self):
        while select.select([self._end], [], [], 0)[0]:
            self._seen += os.read(self._end, 65536)
        return self._seen.decode(errors="replace")

    def screen(self):
        """For a program that moves to the start of a row and writes all of it."""
        rows = dict(re.findall(r"\x1b\[(\d+);1H((?:[^\x1b]|\x1b\[[\d;]*m)*)", self.output()))
        text = "\n".join(rows.get(str(y + 1), "").rstrip() for y in range(self.height))
        return re.sub(r"\x1b\[[\d;]*m", "", text)

    def shows(self, pattern):
        return eventually(lambda: re.search(pattern, self.screen()))
