"""What a tool needs before it can run, for @tool(requires=...)."""

import inspect
import os
import shutil
from collections.abc import Callable, Iterable
from dataclasses import dataclass

from roundabout._types.signals import reraise_if_from_handler

__all__ = ["Requirement", "check", "file", "program", "variable"]


@dataclass(frozen=True)
class Requirement:
    """Tested before each call, so it should be quick."""

    is_met: Callable[[], object]
    # What is wrong and how to fix it.
    message: str


def variable(name: str, hint: str = "") -> Requirement:
    """An environment variable that is set and not empty."""
    fix = hint or "Set it in the environment and start again."
    return Requirement(lambda: os.environ.get(name), f"{name} is not set. {fix}")


def program(name: str, hint: str = "") -> Requirement:
    """A program on the PATH."""
    fix = hint or "Install it, or add its folder to PATH."
    return Requirement(lambda: shutil.which(name), f"The program {name} was not found. {fix}")


def file(path: str | os.PathLike[str], hint: str = "") -> Requirement:
    """A file or folder. The path may start with ~."""
    message = f"{os.fspath(path)} does not exist. {hint or 'Create it and try again.'}"
    return Requirement(lambda: os.path.exists(os.path.expanduser(path)), message)


def check(predicate: Callable[[], object], hint: str) -> Requirement:
    """Anything else. A predicate that raises counts as unmet."""
    if not callable(predicate) or inspect.iscoroutinefunction(predicate):
        raise ValueError(f"check() takes a plain function, not {predicate!r}")
    return Requirement(predicate, hint)


def _listed(given: Requirement | str | Iterable[Requirement | str]) -> list[Requirement]:
    items = given if isinstance(given, Iterable) and not isinstance(given, str) else [given]
    listed = [variable(each) if isinstance(each, str) else each for each in items]
    if not all(isinstance(each, Requirement) for each in listed):
        raise ValueError(
            f"requires takes names of variables, or what roundabout.requires makes, not {given!r}"
        )
    return listed


def _unmet(requirements: Iterable[Requirement]) -> str:
    """Everything that is wrong, so that it can all be fixed at once."""
    problems = []
    for each in requirements:
        try:
            if not each.is_met():
                problems.append(each.message or "A check failed.")
        except Exception as error:
            reraise_if_from_handler(error)
            problems.append(f"{each.message} (Its check raised {type(error).__name__}.)")
    return " ".join(problems)
