"""Failures that tools return as values."""

import json
import subprocess
import sys

import pytest

from tests.intake.helpers import INTAKE, MASK, TOKEN, event
from tests.metrics.support import samples

ENVELOPE = {"ok": False, "user_message": "No seats", "error_type": "SoldOut", "data": None}
BLOCKS = [{"type": "text", "text": "No"}, {"type": "image"}, {"type": "text", "text": "seats"}]


def admit(result, **fields):
    call = {"call_id": "c", "result_json": json.dumps(result), "duration_us": 5, **fields}
    return INTAKE.admit(event(tool_completed=call)).event.progress


@pytest.mark.parametrize("form", [dict, json.dumps, repr, lambda v: f"\n{json.dumps(v, indent=2)}"])
@pytest.mark.parametrize(
    ("envelope", "error_type", "message"),
    [
        (ENVELOPE, "SoldOut", "No seats"),
        ({"ok": False}, "", ""),
        ({"ok": False, "error": {"message": "No seats"}, "error_type": 7}, "", "No seats"),
        ({"isError": True, "content": BLOCKS}, "", "No\nseats"),
        ({"is_error": True, "content": "No seats"}, "", "No seats"),
    ],
)
def test_an_envelope_is_a_failure(form, envelope, error_type, message):
    failed = admit(form(envelope)).tool_failed
    assert (failed.error_type, failed.message) == (error_type, message)
    assert (failed.call_id, failed.duration_us) == ("c", 5)
    assert json.loads(failed.result_json) == form(envelope)


@pytest.mark.parametrize("text", ["Error: gone", "\n Error: gone", "<tool-error>gone</tool-error>"])
def test_text_that_starts_as_an_error_is_a_failure(text):
    assert admit(text).tool_failed.message == "gone"


NOT_ENVELOPES = {
    "none": None,
    "ok": {"ok": True, "cached": False},
    "falsy": {"ok": 0, "cached": False},
    "quoted": {"ok": "false"},
    "not an error": {"isError": False, "done": True},
    "nested": {"data": ENVELOPE},
    "listed": [ENVELOPE],
    "mentioned": "No Error: all is well",
    "huge": ENVELOPE | {"data": "x " * 200_000},
    "huge literal": repr(ENVELOPE | {"data": [1] * 20_000}),
    "deep literal": "{'ok': False, 'a': " + "[" * 5000 + "]" * 5000 + "}",
    "deep json": '{"ok": false, "a": ' + "[" * 50_000 + "]" * 50_000 + "}",
    "long sum": "{'ok': False, 'a': " + "1+" * 10_000 + "1}",
    "unfinished": "{'ok': False, ",
    "code": "{'ok': False, 'a': print('hello')}",
    "unhashable": "{'ok': False, []: 1}",
    "nul": "{'ok': False, 'a': '\0'}",
}


@pytest.mark.parametrize("name", NOT_ENVELOPES)
def test_other_values_are_results(name, capfd):
    assert admit(NOT_ENVELOPES[name]).WhichOneof("detail") == "tool_completed"
    assert capfd.readouterr() == ("", "")


def test_the_workers_flag_wins_both_ways():
    assert admit(ENVELOPE, is_error=False).WhichOneof("detail") == "tool_completed"
    assert admit({"ok": True}, is_error=True).WhichOneof("detail") == "tool_failed"
    assert admit(ENVELOPE, is_error=True).tool_failed.message == "No seats"


@pytest.mark.parametrize("form", [dict, json.dumps, repr])
def test_a_secret_in_the_message_is_redacted(form):
    failed = admit(form({"ok": False, "user_message": f"Bad {TOKEN}"})).tool_failed
    assert failed.message == f"Bad {MASK}"
    assert TOKEN not in str(failed)


def test_a_long_message_of_one_line_is_kept():
    assert admit("Error: " + "gone " * 2000).tool_failed.message.startswith("gone gone")


def test_stray_escapes_in_a_literal_print_no_warning():
    result = json.dumps(r"{'ok': False, 'user_message': 'C:\dir'}")
    code = "from roundabout_sidecar.intake.error_results import failure_in\n"
    code += f"print(failure_in({result!r}).message)"
    done = subprocess.run([sys.executable, "-Walways", "-c", code], capture_output=True, text=True)
    assert (done.stdout, done.stderr) == ("C:\\dir\n", "")


WORKER = """
import sys
import roundabout

@roundabout.tool
def book():
    return {"ok": False, "error_type": "SoldOut", "user_message": "Bad " + sys.argv[1]}

with roundabout.worker("Book a seat"):
    assert book()["ok"] is False
"""


def test_a_returned_failure_reaches_metrics_and_export(sidecar):
    subprocess.run([sys.executable, "-c", WORKER, TOKEN], env=sidecar.env, check=True, timeout=60)
    exported = sidecar.cli("export").stdout
    [line] = [line for line in exported.splitlines() if "worker_tool_failed" in line]
    assert "SoldOut" in line
    assert f"Bad {MASK}" in line
    assert "worker_tool_completed" not in exported
    assert TOKEN not in exported
    assert samples(sidecar.get("/metrics"))["tool_calls_total failed book"] == 1
