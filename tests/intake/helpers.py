"""Builds events and made-up secrets for the intake tests."""

import json
import random
import string

from roundabout.v1.event_pb2 import Event, Progress
from roundabout_sidecar.core.policy import parse_policy
from roundabout_sidecar.intake.intake import Intake

MASK = "[REDACTED]"
ALNUM = string.ascii_letters + string.digits


def make_intake(policy="", key=b"key", **environ):
    return Intake(parse_policy(policy), key, environ)


INTAKE = make_intake()


def event(**fields):
    details = {name: fields.pop(name) for name in list(fields) if name in _DETAILS}
    if details:
        fields["progress"] = details
    return Event(**{"run_id": "r", "worker_id": "w"} | fields)


_DETAILS = set(Progress.DESCRIPTOR.fields_by_name)


def call(args_json="{}", **fields):
    return event(tool_started={"call_id": "c", "tool": "t", "args_json": args_json} | fields)


def kept_text(text, intake=INTAKE):
    return intake.admit(event(note={"text": text})).event.progress.note.text


def kept_args_json(args_json, intake=INTAKE):
    return intake.admit(call(args_json)).event.progress.tool_started.args_json


def kept_args(value, intake=INTAKE):
    return strict_loads(kept_args_json(json.dumps(value), intake))


def kept_output(value, intake=INTAKE):
    admitted = intake.admit(event(tool_completed={"result_json": json.dumps(value)}))
    return strict_loads(admitted.event.progress.tool_completed.result_json)


def kept_result(value, intake=INTAKE):
    admitted = intake.admit(event(result={"value_json": json.dumps(value)}))
    return strict_loads(admitted.event.result.value_json)


def strict_loads(text):
    """Fails on NaN, infinities and lone surrogates."""
    value = json.loads(text)
    json.dumps(value, allow_nan=False, ensure_ascii=False).encode()
    return value


def noise(length, alphabet=ALNUM, seed=0):
    return "".join(random.Random(seed).choices(alphabet, k=length))


def pem_line(word):
    return f"-----{word} RSA PRIVATE " + "KEY-----"


def shaped_secrets(seed=0):
    """Pairs of a rule and a secret of its shape."""

    def body(length, alphabet=ALNUM):
        return noise(length, alphabet, seed)

    capitals = string.ascii_uppercase + "234567"
    return [
        ("openai", "sk-" + body(48)),
        ("openai", "sk-proj-" + body(120, ALNUM + "_-")),
        ("anthropic", "sk-ant-api03-" + body(95, ALNUM + "_-")),
        ("anthropic", "sk-ant-oat01-" + body(95)),
        *(("github", f"gh{kind}_" + body(36)) for kind in "pousr"),
        ("github", "ghs_" + body(520, ALNUM + "._-") + "a"),
        ("github", "github_pat_" + body(82)),
        *(("aws", prefix + body(16, capitals)) for prefix in ("AKIA", "ASIA", "ABIA", "ACCA")),
        ("aws", "ABSK" + body(110)),
        ("aws", "bedrock-api-key-" + body(110)),
        ("slack", "xoxb-" + body(12, string.digits) + "-" + body(24)),
        ("slack", "xapp-1-" + body(40)),
        ("stripe", "sk_live_" + body(24)),
        ("stripe", "rk_test_" + body(24)),
        ("stripe", "whsec_" + body(32)),
        ("google", "AIza" + body(35)),
        ("google", "AQ." + body(50)),
        ("google", "ya29." + body(80)),
        ("google", "GOCSPX-" + body(28)),
        ("gitlab", "glpat-" + body(27) + ".01." + body(9)),
        ("gitlab", "glrt-" + body(20)),
        ("huggingface", "hf_" + body(34)),
        ("npm", "npm_" + body(36)),
        ("jwt", f"eyJ{body(20)}.eyJ{body(40)}.{body(43)}"),
    ]


TOKEN = "ghp_" + noise(36)
PASSWORD = "hunter" + noise(4, string.digits)
