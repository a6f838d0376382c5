import json
import subprocess
import sys

import pytest

from conformance import clients
from tests.support.process import missing

EXAMPLE = clients.ROOT / "examples" / "polyglot"


def locked(project):
    found = json.loads((project / "package-lock.json").read_text())["packages"].items()
    return {(path.rpartition("node_modules/")[2], each["version"]) for path, each in found if path}


@pytest.mark.timeout(400)
def test_python_cancels_go_and_typescript_workers_built_outside_the_checkout(sidecar, tmp_path):
    if toolchain := clients.lacking("TypeScript") or clients.lacking("Go"):
        missing(toolchain)
    clients.build_typescript()
    folder = tmp_path / "a project"
    clients.output(EXAMPLE / "build", folder)
    assert not (folder / "node_modules" / "roundabout-client").is_symlink()
    assert dict(locked(folder) - locked(clients.TYPESCRIPT)).keys() == {"roundabout-client"}

    command = [sys.executable, EXAMPLE / "supervisor.py", folder]
    done = subprocess.run(command, env=sidecar.env, capture_output=True, text=True, timeout=90)
    assert (done.returncode, done.stderr) == (0, "")
    for who in ("[Go] lead", "[TypeScript] access", "[TypeScript] error"):
        assert f"{who} stopped: that is enough" in done.stdout
    assert "[Python] 2 workers: 2 cancelled" in done.stdout

    endings = {record["worker_id"]: record for record in sidecar.export() if "outcome" in record}
    assert {worker: (r["outcome"], r.get("ancestors")) for worker, r in endings.items()} == {
        "supervisor": ("success", None),
        "lead": ("cancelled", ["supervisor"]),
        "access": ("cancelled", ["lead", "supervisor"]),
        "error": ("cancelled", ["lead", "supervisor"]),
    }
    assert not any(record.get("inferred") for record in endings.values())
    assert endings["lead"]["partial_result"] == ["access", "error"]
    assert all(endings[log]["partial_result"]["pages"] >= 2 for log in ("access", "error"))
