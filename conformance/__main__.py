"""Runs the conformance scenarios against a driver. See docs/protocol.md."""

import argparse
import shutil
import sys
import tempfile
import time
from pathlib import Path

from conformance.expectations import Failure
from conformance.runner import SCENARIOS, load, run
from tests.support.process import SidecarProcess


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m conformance", description=__doc__)
    parser.add_argument(
        "--only", action="append", choices=SCENARIOS, metavar="NAME", help=", ".join(SCENARIOS)
    )
    parser.add_argument("command", nargs="+", help="the driver and its arguments, after --")
    options = parser.parse_args()
    if not shutil.which(options.command[0]):
        parser.error(f"there is no program named {options.command[0]!r}")

    names = list(dict.fromkeys(options.only or SCENARIOS))
    with tempfile.TemporaryDirectory(prefix="conformance-") as folder:
        sidecar = SidecarProcess(Path(folder))
        try:
            sidecar.start()
            passed = sum(_passes(name, options.command, sidecar) for name in names)
        finally:
            sidecar.kill()
    print(f"{passed} of {len(names)} scenarios passed")
    return 0 if passed == len(names) else 1


def _passes(name: str, command: list[str], sidecar: SidecarProcess) -> bool:
    began = time.monotonic()
    try:
        run(name, load(name), command, sidecar)
    except Failure as failure:
        print(f"FAILED {name}: {failure}".replace("\n", "\n    "), flush=True)
        return False
    print(f"ok     {name} ({time.monotonic() - began:.1f} s)", flush=True)
    return True


if __name__ == "__main__":
    sys.exit(main())
