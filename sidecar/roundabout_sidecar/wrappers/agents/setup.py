"""Sets up every agent that a command is, or might start."""

import os
import re
import shlex
import shutil
import sys

from roundabout_sidecar.wrappers.agents import claude_code, codex, gemini_cli, opencode, sdks
from roundabout_sidecar.wrappers.agents.launch import Launch

# The agents that need flags as well as variables, by their program's name.
_NEED_FLAGS = {"claude": claude_code.set_up, "codex": codex.set_up}
_PACKAGES = {"@anthropic-ai/claude-code": "claude", "@openai/codex": "codex"}
_PACKAGE_RUNNERS = ("npx", "bunx", "pnpx")
_SHIMS = "roundabout-shims"


def set_up(launch: Launch) -> None:
    """Raises SetupError."""
    sdks.set_up(launch)
    gemini_cli.set_up(launch)
    opencode.set_up(launch)
    at, agent = _find_agent(launch.command)
    if agent in _NEED_FLAGS:
        launch.command[at + 1 :] = _NEED_FLAGS[agent](launch, launch.command[at + 1 :])
    _add_shims(launch, [name for name in _NEED_FLAGS if name != agent])


def _find_agent(command: list[str]) -> tuple[int, str]:
    """The place and the name of the program that the command runs."""
    program = os.path.basename(command[0])
    if program not in _PACKAGE_RUNNERS:
        return 0, program
    for at, argument in enumerate(command[1:], 1):
        if not argument.startswith("-") and command[at - 1] not in ("-p", "--package"):
            package = re.sub(r"(?<=.)@.*", "", argument)
            return at, _PACKAGES.get(package, package)
    return 0, program


def _add_shims(launch: Launch, agents: list[str]) -> None:
    """Where a script starts one of these by name, it starts under a `run` of its own."""
    folders = os.get_exec_path(launch.environment)
    path = os.pathsep.join(each for each in folders if os.path.basename(each) != _SHIMS)
    shims = launch.folder / _SHIMS
    # Also for our own command, which would otherwise be an enclosing run's shim.
    if "/" not in launch.command[0] and any(each.endswith(_SHIMS) for each in folders):
        launch.command[0] = shutil.which(launch.command[0], path=path) or launch.command[0]
    for agent in agents:
        if program := shutil.which(agent, path=path):
            run = [sys.executable, "-P", "-m", "roundabout_sidecar", "run", "--gateway", "--"]
            shims.mkdir(exist_ok=True)
            script = f'#!/bin/sh\nexec {shlex.join([*run, os.path.abspath(program)])} "$@"\n'
            (shims / agent).write_text(script)
            (shims / agent).chmod(0o700)
    launch.environment["PATH"] = f"{shims}{os.pathsep}{path}" if shims.exists() else path
