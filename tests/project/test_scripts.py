"""What the set-up scripts say on a system that lacks something."""

import shutil
import subprocess
from pathlib import Path

import pytest

SCRIPTS = Path(__file__).parents[2] / "scripts"


@pytest.fixture
def bare_path(tmp_path):
    """A PATH with shell utilities only: no Python and no package manager."""
    folder = tmp_path / "bin"
    folder.mkdir()
    for name in ("cat", "dirname", "grep", "mkdir", "mktemp", "rm"):
        (folder / name).symlink_to(shutil.which(name))
    return folder


@pytest.fixture
def run(tmp_path, bare_path):
    scripts = shutil.copytree(SCRIPTS, tmp_path / "a checkout" / "scripts")

    def run(name, **env):
        env["PATH"] = str(bare_path)
        return subprocess.run([scripts / name], env=env, capture_output=True, text=True)

    return run


def install(program, script):
    program.write_text(f"#!/bin/sh\n{script}\n")
    program.chmod(0o755)


def test_an_old_python_is_named(run, bare_path):
    install(bare_path / "python3", '[ "$1" = --version ] && echo Python 3.9.2')
    done = run("setup")
    assert done.returncode == 1
    assert "Python 3.11 or newer is needed, and python3 is Python 3.9.2" in done.stderr


def test_a_python_that_cannot_install_anything_is_named(run, bare_path):
    install(bare_path / "python3", '[ "$1" = -c ] && echo "$0"')
    done = run("setup")
    assert done.returncode == 1
    assert "neither ensurepip nor pip" in done.stderr


@pytest.mark.parametrize(("ci", "status"), [("", 0), ("true", 1)])
def test_programs_that_cannot_be_fetched_are_named_and_fatal_only_in_ci(run, bare_path, ci, status):
    install(bare_path / "buf", "")
    done = run("fetch-tools", CI=ci)
    assert done.returncode == status
    assert "Could not fetch: grpcurl promtool." in done.stderr
