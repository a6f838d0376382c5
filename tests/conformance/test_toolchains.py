"""Without Node or Go, the other clients' checks are named and skipped, except in CI."""

import shutil
import subprocess

import pytest

from conformance import clients


@pytest.fixture
def old_node_only(tmp_path, monkeypatch):
    (tmp_path / "dirname").symlink_to(shutil.which("dirname"))
    for name in ("node", "npm"):
        (tmp_path / name).write_text('#!/bin/sh\n[ "$1" = --version ] && echo v18.19.0\n')
        (tmp_path / name).chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))


def test_the_suite_knows_what_is_lacking(old_node_only):
    assert list(map(clients.lacking, clients.LANGUAGES)) == [None, "Node 20 or newer", "Go"]


@pytest.mark.parametrize("action", ["lint", "test"])
def test_make_names_what_it_skips_and_ci_skips_nothing(old_node_only, monkeypatch, action):
    def run(ci):
        monkeypatch.setenv("CI", ci)
        script = clients.ROOT / "scripts" / "clients"
        return subprocess.run([script, action], capture_output=True, text=True)

    done = run("")
    assert done.returncode == 0
    assert done.stderr.splitlines() == [
        "SKIPPED the TypeScript client: Node 20 or newer is missing",
        "SKIPPED the Go client: Go is missing",
    ]
    done = run("true")
    assert done.returncode == 1
    assert "Node 20 or newer is needed" in done.stderr
