"""The Dockerfile's steps and the manifests' command lines, run without a container engine.

Two things are rewritten: absolute paths move into a temporary folder, and each listener moves to a
free port on loopback.
"""

import contextlib
import json
import os
import re
import secrets
import shutil
import signal
import subprocess
import sys
import urllib.request
from pathlib import Path

import pytest

from tests.auth.support import certificate
from tests.deploy.manifests import (
    DEPLOY,
    NATIVE,
    ROOT,
    SERVERS,
    WITH_GATEWAY,
    WITH_TLS,
    pod_spec,
    rendered,
    sidecar_container,
)
from tests.support.process import eventually, free_address, missing
from tests.support.provider import Provider, Turn, Usage, turns

INSTRUCTIONS = re.findall(r"^([A-Z]+) (.*)", (DEPLOY / "Dockerfile").read_text(), re.M)
ENTRYPOINT = json.loads(dict(INSTRUCTIONS)["ENTRYPOINT"])

# Whichever test comes first downloads and installs every dependency.
pytestmark = pytest.mark.timeout(300)


@pytest.fixture(scope="module")
def image(tmp_path_factory):
    """The folder of programs that the build stage makes."""
    root = tmp_path_factory.mktemp("image")
    context = root / "src"
    for name in re.findall(r"^!(.*)", (ROOT / ".dockerignore").read_text(), re.M):
        (context / name).parent.mkdir(parents=True, exist_ok=True)
        (shutil.copytree if (ROOT / name).is_dir() else shutil.copy)(ROOT / name, context / name)
    path = f"{ROOT}/.tools/uv/bin:{os.environ['PATH']}"
    if not shutil.which("pip", path=path):
        missing("pip")
    stage = INSTRUCTIONS[
        INSTRUCTIONS.index(("FROM", "base AS build")) : INSTRUCTIONS.index(("FROM", "base"))
    ]
    prefixes = {"RUN": "", "ENV": "export "}
    script = "\n".join(prefixes[word] + rest for word, rest in stage if word in prefixes)
    env = os.environ | {"PATH": path, "UV_PYTHON": os.path.realpath(sys.executable)}
    command = ["sh", "-ec", script.replace("/opt/", f"{root}/opt/")]
    subprocess.run(command, cwd=context, env=env, check=True)
    # The last stage has no source.
    shutil.rmtree(context)
    return root / "opt/roundabout/bin"


class Pod:
    """Does the kubelet's part for a workload: volumes, variables and command lines."""

    def __init__(self, folder, root, image, spawn, secrets):
        self.root, self._spawn = root, spawn
        self.spec, self.container = pod_spec(folder), sidecar_container(folder)
        self.addresses = {port: free_address() for port in ("7411", "7412", "7413", "7414")}
        self.env = {
            "PATH": f"{image}:{os.defpath}",
            "ROUNDABOUT_ADDRESS": self.addresses["7411"],
            "ROUNDABOUT_GRPC": self.addresses["7411"],
            "ROUNDABOUT_WEB": self.addresses["7412"],
        }
        self.secrets = secrets
        self.maps = maps = {each["metadata"]["name"]: each.get("data") for each in rendered(folder)}
        volumes = {volume["name"]: volume for volume in self.spec["volumes"]}
        for mount in self.container["volumeMounts"]:
            match volumes.get(mount["name"]):
                case {"configMap": {"name": name}}:
                    self.project(mount["mountPath"], maps[name])
                case {"secret": {"secretName": name, "defaultMode": mode}}:
                    self.project(mount["mountPath"], secrets[name], mode)
                case _:
                    Path(f"{root}{mount['mountPath']}").mkdir(parents=True)

    def project(self, mount, files, mode=0o644):
        """Writes a new version aside, and then swaps one link."""
        folder = Path(f"{self.root}{mount}")
        version = folder / f"..{secrets.token_hex(4)}"
        version.mkdir(parents=True)
        for name, text in files.items():
            (version / name).write_text(text)
            (version / name).chmod(mode)
            with contextlib.suppress(FileExistsError):
                (folder / name).symlink_to(f"..data/{name}")
        (folder / "..next").symlink_to(version.name)
        (folder / "..next").replace(folder / "..data")

    def start(self, container):
        def moved(word):
            word = re.sub(r"[\d.]+:(741\d)", lambda found: self.addresses[found[1]], word)
            return word.replace("=/", f"={self.root}/")

        words = [*container.get("command", ENTRYPOINT), *container.get("args", [])]
        env = self.env.copy()
        for source in container.get("envFrom", ()):
            if "configMapRef" in source:
                env |= self.maps[source["configMapRef"]["name"]]
            elif not source["secretRef"].get("optional"):
                env |= self.secrets[source["secretRef"]["name"]]
        for each in container.get("env", ()):
            env[each["name"]] = moved(f"={each['value']}")[1:]
        return self._spawn(*map(moved, words), env=env)

    def answers(self, path):
        url = f"http://{self.addresses['7413']}{path}"
        with contextlib.suppress(OSError), urllib.request.urlopen(url, timeout=5) as response:
            return response.read().decode()


@pytest.fixture
def make_pod(tmp_path, image, spawn):
    return lambda folder, secrets=None: Pod(folder, tmp_path / "pod", image, spawn, secrets)


def logged(process, event):
    return process.log.read_text().count(f'"{event}"')


def children_of(process):
    listed = Path(f"/proc/{process.pid}/task/{process.pid}/children")
    return [int(pid) for pid in listed.read_text().split()]


def check_native_sidecar(pod):
    sidecar = pod.start(pod.container)
    assert pod.start(pod.container["lifecycle"]["postStart"]["exec"]).wait(20) == 0
    agent = pod.start(pod.spec["containers"][0])
    succeeded = 'roundabout_workers_finished_total{outcome="succeeded"} 1.0'
    eventually(lambda: succeeded in (pod.answers("/metrics") or ""))
    agent.terminate()
    agent.wait(20)
    return sidecar


def check_recovery(pod, sidecar):
    pod.project("/etc/roundabout/policy", {"policy.toml": "[stuck]\ntool_seconds = 9\n"})
    eventually(lambda: logged(sidecar, "policy_reloaded"))
    (daemon,) = children_of(sidecar)
    os.kill(daemon, signal.SIGKILL)
    eventually(lambda: logged(sidecar, "ready") == 2)
    assert logged(sidecar, "restarting") == 1


def check_server(pod, token):
    server = pod.start(pod.container)
    eventually(lambda: server.poll() or logged(server, "ready"))
    for probe in ("startupProbe", "readinessProbe", "livenessProbe"):
        assert pod.answers(pod.container[probe]["httpGet"]["path"])
    if "--console=*" in pod.container["args"]:
        eventually(lambda: "roundabout_fleet_connected 1.0" in pod.answers("/metrics"))
    ps = {"command": ["roundabout"], "args": ["ps"]}
    assert pod.start(ps).wait(20) != 0
    pod.env["ROUNDABOUT_TOKEN"] = token
    assert pod.start(ps).wait(20) == 0
    return server


def stops_cleanly(process):
    process.terminate()
    return process.wait(20) == 0 and logged(process, "stopped") == 1


@pytest.mark.parametrize("folder", NATIVE)
def test_a_native_sidecar_serves_its_agent_reloads_and_outlives_a_crash(make_pod, folder):
    pod = make_pod(folder)
    sidecar = check_native_sidecar(pod)
    if folder == NATIVE[0]:
        check_recovery(pod, sidecar)
    assert stops_cleanly(sidecar)


def test_a_gateway_holds_an_unmodified_agent_to_its_budget(make_pod):
    pod = make_pod(WITH_GATEWAY, {"provider-keys": {"OPENAI_API_KEY": "sk-made-up"}})
    container, (agent,) = pod.spec["initContainers"][1], pod.spec["containers"]
    probe = container["startupProbe"]["exec"]
    assert pod.start(probe).wait(20) != 0
    with Provider(turns(Turn("hello", usage=Usage(input=1_000_000)))) as provider:
        pod.env["ROUNDABOUT_UPSTREAM"] = f"openai={provider.url} anthropic= gemini="
        sidecar, gateway = pod.start(pod.container), pod.start(container)
        eventually(lambda: logged(sidecar, "ready") and logged(gateway, "ready"))
        assert pod.start(probe).wait(20) == 0
        assert [pod.start(agent).wait(20) for _ in range(2)] == [0, 1]
        assert provider.calls == 1
    cancelled = 'roundabout_workers_finished_total{outcome="cancelled"} 1.0'
    eventually(lambda: cancelled in pod.answers("/metrics"))
    assert (pod.root / "state/roundabout/gateway.db").exists()
    assert stops_cleanly(gateway)


def test_the_pod_starts_even_if_its_sidecar_never_does(make_pod):
    pod = make_pod(NATIVE[0])
    hook = pod.container["lifecycle"]["postStart"]["exec"]["command"]
    hurried = [word.replace("+ 10", "+ 0.3") for word in hook]
    assert hurried != hook
    assert pod.start({"command": hurried}).wait(20) == 0


@pytest.mark.parametrize("folder", [*SERVERS, WITH_TLS])
def test_a_server_passes_its_probes_and_asks_for_a_token(make_pod, folder, nats_url, tmp_path):
    token = secrets.token_hex()
    given = {
        "roundabout-tokens": {"tokens": f"ada viewer {token}\n"},
        "roundabout-tls": {file.name: file.read_text() for file in certificate(tmp_path, "tls")},
        "roundabout-fleet": {
            "ROUNDABOUT_NATS": nats_url,
            "ROUNDABOUT_FINGERPRINT_KEY": secrets.token_hex(),
        },
    }
    pod = make_pod(folder, given)
    if folder == WITH_TLS:
        pod.env["ROUNDABOUT_TLS_CA"] = str(tmp_path / "tls.crt")
    assert stops_cleanly(check_server(pod, token))
