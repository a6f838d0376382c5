"""The frozen surface: the contract, and the Python SDK's public names."""

import ast
import inspect
import shutil
import subprocess
import typing
from pathlib import Path

import roundabout
import roundabout.testing
from tests.support.process import need_program

ROOT = Path(__file__).parents[2]
PINNED = Path(__file__).with_name("python_surface.txt")


def parameters(function):
    for each in inspect.signature(function).parameters.values():
        if typing.get_origin(each.annotation) is typing.Unpack:
            yield from typing.get_args(each.annotation)[0].__annotations__
        elif each.name != "self":
            yield each.name


def members(kind):
    """What its own classes define or annotate, and what their methods assign to `self`."""
    for base in kind.__mro__:
        if base.__module__.startswith("roundabout"):
            yield from vars(base)
            yield from inspect.get_annotations(base)
            for node in ast.walk(ast.parse(inspect.getsource(base))):
                match node:
                    case ast.Attribute(ast.Name("self"), name, ast.Store()):
                        yield name


def describe(name, thing):
    yield name
    if inspect.isfunction(thing):
        yield from (f"{name}({parameter})" for parameter in parameters(thing))
    elif inspect.isclass(thing):
        for member in members(thing):
            if not member.startswith("_"):
                yield from describe(f"{name}.{member}", getattr(thing, member, None))


def public_names():
    for module in (roundabout, roundabout.requires, roundabout.testing):
        for name in module.__all__:
            full_name = f"{module.__name__}.{name}".removeprefix("roundabout.")
            yield from describe(full_name, getattr(module, name))


def test_the_python_sdks_public_names_are_the_pinned_ones():
    pinned, found = set(PINNED.read_text().split()), set(public_names())
    assert not pinned - found, "users rely on these names"
    assert not found - pinned, f"make these private, or add them to {PINNED.name} for good"


def test_a_breaking_change_to_the_contract_fails_its_check(tmp_path):
    need_program("buf")
    for folder in ("proto", "scripts"):
        shutil.copytree(ROOT / folder, tmp_path / folder)
    contract = tmp_path / "proto/roundabout/v1/event.proto"
    contract.write_text(contract.read_text().replace("uint64 seq = 5;", "uint64 seq = 50;"))
    done = subprocess.run([tmp_path / "scripts/check-proto"], capture_output=True, text=True)
    assert done.returncode != 0
    assert 'field "5" with name "seq"' in done.stdout
    assert "generate" not in done.stderr, "it went on to the next check"
