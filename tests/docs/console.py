"""Runs the `console` blocks of a page, and compares what they print with what the page shows.

A line that is only `...` stands for any lines, and `...` within a line for any text. Spacing,
times, ages, positions, hashes and generated call ids may differ.
"""

import re
import shlex
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

from tests.support.process import ROUNDABOUT

ROOT = Path(__file__).parents[2]

_PROGRAMS = {"roundabout": ROUNDABOUT, "python": [sys.executable], "grpcurl": ["grpcurl"]}
_VARYING = re.compile(
    r"\d{4}-\d\d-\d\d[ T][\d:.]+Z?|\S+ ago\b|@\d+|\b[0-9a-f]{16}\b|\b[0-9a-f]{8}-\d+"
)


class Example(NamedTuple):
    command: str
    shown: str

    def run(self, env):
        """Returns its standard output. There is no shell, so a command is one program."""
        program, *arguments = shlex.split(self.command, comments=True)
        command = [*_PROGRAMS[program], *arguments]
        done = subprocess.run(command, cwd=ROOT, env=env, capture_output=True, text=True)
        assert done.returncode == 0, f"$ {self.command}\n{done.stderr}"
        return done.stdout

    def matches(self, printed):
        pattern = "".join(
            r"(?:.*\n)*" if line == "..." else ".*".join(map(re.escape, line.split("..."))) + "\n"
            for line in _steady_lines(self.shown)
        )
        return bool(re.fullmatch(pattern, "".join(f"{line}\n" for line in _steady_lines(printed))))

    def check(self, env):
        printed = self.run(env)
        assert self.matches(printed), f"$ {self.command}\n{printed}\nThe page shows:\n{self.shown}"


def blocks(page, language):
    """The fenced blocks of a page, whose path is given from the repository's root."""
    return re.findall(rf"^```{language}\n(.*?)^```", (ROOT / page).read_text(), re.M | re.S)


def examples(page):
    """Each `$ command` of a page, with the lines below it."""
    sessions = blocks(page, "console")
    entries = (entry for text in sessions for entry in re.split(r"^\$ ", text, flags=re.M)[1:])
    return [Example(*entry.split("\n", 1)) for entry in entries]


def _steady_lines(text):
    return [" ".join(_VARYING.sub("*", line).split()) for line in text.splitlines()]
