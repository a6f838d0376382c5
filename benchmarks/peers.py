"""Other systems, each installed when first needed into an environment of its own."""

import json
import pickle
import subprocess
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from benchmarks.drivers import Call, Findings
from benchmarks.harness import ROOT, Bench, Unavailable
from benchmarks.load import Load

_UV = ROOT / ".tools" / "uv" / "bin" / "uv"


@dataclass(frozen=True)
class Peer:
    # Of its environment.
    name: str
    requirements: tuple[str, ...]

    def install(self, bench: Bench) -> Path:
        """Returns its Python."""
        if not bench.with_peers:
            raise Unavailable("--no-peers was given")
        folder = ROOT / ".tools" / "peers" / self.name
        python, stamp = folder / "bin" / "python", folder / "installed.txt"
        wanted = " ".join(self.requirements)
        if not (python.exists() and stamp.exists() and stamp.read_text() == wanted):
            print(f"Installing {wanted} into {folder.relative_to(ROOT)}", file=sys.stderr)
            self._uv("venv", "--clear", "--python", sys.executable, folder)
            self._uv("pip", "install", "--compile-bytecode", "--python", python, *self.requirements)
            stamp.write_text(wanted)
        return python

    def _uv(self, *arguments: str | Path) -> None:
        try:
            subprocess.run([_UV, "--quiet", *arguments], check=True)
        except (OSError, subprocess.CalledProcessError) as error:
            raise Unavailable(f"{self.requirements[0]} could not be installed") from error


PHOENIX = Peer(
    "phoenix",
    # It does not start with newer releases of the other two.
    (
        "arize-phoenix==20.26.1",
        "opentelemetry-instrumentation==0.66b0",
        "opentelemetry-sdk==1.45.0",
    ),
)
AGENTFS = Peer("agentfs", ("agentfs-sdk==0.6.4", "pyturso==0.4.4"))
JETSTREAM = Peer("jetstream", ("nats-py==2.17.0",))
OTEL = Peer("otel", ("opentelemetry-sdk==1.46.2", "opentelemetry-exporter-otlp-proto-grpc==1.46.1"))
LITELLM = Peer("litellm", ("litellm[proxy]==1.108.22",))
PEERS = (PHOENIX, AGENTFS, JETSTREAM, OTEL, LITELLM)


def drive(python: Sequence[str | Path], driver: str, **work: object) -> Findings:
    command = [*python, "-m", f"benchmarks.drivers.{driver}"]
    done = subprocess.run(
        command, input=pickle.dumps(work), stdout=subprocess.PIPE, cwd=ROOT, check=True
    )
    findings: Findings = json.loads(done.stdout.splitlines()[-1])
    return findings


def own_network(peer: str) -> list[str]:
    """What to put before a command to run it with nothing but a loopback of its own."""
    for flags in (["--net"], ["--net", "--map-root-user"]):
        prefix = ["unshare", *flags, "sh", "-c", 'ip link set lo up && exec "$@"', "sh"]
        try:
            subprocess.run([*prefix, "true"], capture_output=True, check=True)
        except (OSError, subprocess.CalledProcessError):
            continue
        return prefix
    raise Unavailable(f"`unshare` and `ip` cannot give {peer} a network namespace of its own here")


def calls_of(load: Load) -> list[Call]:
    """Each call's two events as one. A recorded call that never ended has no result."""
    calls: dict[tuple[str, str], Call] = {}
    for event in load:
        worker, progress = f"{event.run_id}/{event.worker_id}", event.progress
        if progress.HasField("tool_started"):
            start = progress.tool_started
            call = Call(worker, start.call_id, start.tool, start.args_json, "", "")
            calls[worker, start.call_id] = call
        elif progress.HasField("tool_completed"):
            key, result = (worker, progress.tool_completed.call_id), progress.tool_completed
            if key in calls:
                calls[key] = calls[key]._replace(result_json=result.result_json)
        elif progress.HasField("tool_failed"):
            key, failure = (worker, progress.tool_failed.call_id), progress.tool_failed
            if key in calls:
                error = failure.message or "failed"
                calls[key] = calls[key]._replace(result_json=failure.result_json, error=error)
    return list(calls.values())


def rate(count: int, seconds: float, read: float) -> float:
    if read != count:
        raise RuntimeError(f"the peer was sent {count:,} and gave back {read:,}")
    return count / seconds
