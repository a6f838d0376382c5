"""What deploy/ holds, as kubectl and Prometheus see it."""

import functools
import subprocess
from pathlib import Path

import yaml

from tests.support.process import need_program

ROOT = Path(__file__).parents[2]
DEPLOY = ROOT / "deploy"
NATIVE = ["examples/deployment", "examples/job"]
WITH_GATEWAY = "examples/gateway"
SERVERS = ["shared", "console"]
# The overlay that the docs give for TLS.
WITH_TLS = "../../tests/deploy/with-tls"


@functools.cache
def rendered(folder):
    command = [need_program("kubectl"), "kustomize", DEPLOY / "kubernetes" / folder]
    return list(yaml.safe_load_all(subprocess.check_output(command)))


def workload(folder):
    (found,) = (each for each in rendered(folder) if "template" in each.get("spec", {}))
    return found


def pod_spec(folder):
    return workload(folder)["spec"]["template"]["spec"]


def sidecar_container(folder):
    spec = pod_spec(folder)
    return spec.get("initContainers", spec["containers"])[0]


def monitoring_spec(name):
    return yaml.safe_load((DEPLOY / "monitoring" / name).read_text())["spec"]


def rules_in(spec):
    return [rule for group in spec["groups"] for rule in group["rules"]]
