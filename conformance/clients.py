"""Builds the clients of this checkout, safely when several processes ask at once."""

import fcntl
import re
import shutil
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

ROOT = Path(__file__).parents[1]
TYPESCRIPT = ROOT / "clients" / "typescript"
GO = ROOT / "clients" / "go"
LANGUAGES = ("Python", "TypeScript", "Go")

_BUILT = ROOT / ".tools" / "clients"


def lacking(language: str) -> str | None:
    """What this machine would need for that client, if anything."""
    if language == "Go" and not shutil.which("go"):
        return "Go"
    if language == "TypeScript":
        found = shutil.which("npm") and shutil.which("node")
        major = found and re.match(r"v(\d+)", output("node", "--version"))
        return None if major and int(major[1]) >= 20 else "Node 20 or newer"
    return None


def driver(language: str) -> list[str]:
    if language == "TypeScript":
        return ["node", str(build_typescript() / "conformance" / "driver.js")]
    if language == "Go":
        return [str(build_go("conformance", "-race"))]
    return [sys.executable, str(ROOT / "conformance" / "python_driver.py")]


def build_typescript() -> Path:
    """Returns the build's folder. One that is up to date is left alone: it may be in use."""
    build = TYPESCRIPT / "build"
    with _alone("typescript"):
        installed = TYPESCRIPT / "node_modules" / ".package-lock.json"
        if _stale(installed, [TYPESCRIPT / "package-lock.json"]):
            output("npm", "ci", "--no-audit", "--no-fund", cwd=TYPESCRIPT)
        folders = set(TYPESCRIPT.iterdir()) - {build, installed.parent}
        sources = [*TYPESCRIPT.glob("*.json"), *(p for f in folders for p in f.rglob("*.ts"))]
        if _stale(stamp := build / ".built", sources):
            output("npm", "run", "build", cwd=TYPESCRIPT)
            stamp.touch()
    return build


def build_go(program: str, *flags: str) -> Path:
    binary = _BUILT / f"go-{program}"
    with _alone("go"):
        output("go", "build", *flags, "-o", binary, f"./internal/{program}", cwd=GO)
    return binary


def output(*command: str | Path, cwd: Path = ROOT) -> str:
    """Raises RuntimeError, with all that the program said, if it fails."""
    done = subprocess.run(command, cwd=cwd, capture_output=True, text=True)
    if done.returncode:
        raise RuntimeError(f"{' '.join(map(str, command))} failed:\n{done.stdout}{done.stderr}")
    return done.stdout


def _stale(product: Path, sources: list[Path]) -> bool:
    newest = max(source.stat().st_mtime for source in sources)
    return not product.exists() or product.stat().st_mtime < newest


@contextmanager
def _alone(name: str) -> Iterator[None]:
    _BUILT.mkdir(parents=True, exist_ok=True)
    with (_BUILT / f"{name}.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield
