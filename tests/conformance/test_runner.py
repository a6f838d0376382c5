"""The suite fails a client that is wrong, and says why."""

import subprocess
import sys

import pytest

from conformance import clients, runner
from conformance.expectations import Failure, expand, matches, require_all

PYTHON_DRIVER = clients.driver("Python")


def conformance(*arguments):
    command = [sys.executable, "-m", "conformance", *arguments]
    return subprocess.run(command, cwd=clients.ROOT, capture_output=True, text=True)


def faulty_driver(old, new):
    source = (clients.ROOT / "conformance" / "python_driver.py").read_text()
    assert old in source
    return [sys.executable, "-c", source.replace(old, new)]


def test_the_command_checks_any_driver():
    done = conformance("--only", "endings", "--", *PYTHON_DRIVER)
    assert (done.returncode, done.stdout.splitlines()[-1]) == (0, "1 of 1 scenarios passed")

    chatty = [sys.executable, "-c", "import sys; print('hello'); sys.exit('no client here')"]
    done = conformance("--only", "endings", "--", *chatty)
    assert done.returncode == 1
    assert "FAILED endings: at step 1" in done.stdout
    assert "the reply is not a JSON object: b'hello" in done.stdout


def test_a_missing_driver_is_named():
    done = conformance("--", "./no-such-driver")
    assert done.returncode == 2
    assert "there is no program named './no-such-driver'" in done.stderr


@pytest.mark.parametrize(
    ("name", "old", "new", "complaint"),
    [
        ("large-integers", 'int(value["$int"])', 'float(value["$int"])', "9007199254740993"),
        ("reporting", "_current().usage(**usage)", "pass", 'not "worker_model_ended"'),
        ("permits", "args, **permit)", "args)", 'error is null, not "denied"'),
        ("endings", "Driver().serve()", "Driver().serve(); sys.exit('oh')", "status 1\n.*\noh"),
    ],
)
def test_a_faulty_client_fails(sidecar, name, old, new, complaint):
    with pytest.raises(Failure, match=complaint):
        runner.run(name, runner.load(name), faulty_driver(old, new), sidecar)


def test_named_fields_are_compared_exactly():
    assert matches({"a": {"b": [1]}, "other": 2}, {"a": {"b": [1.0]}, "absent": None})
    assert not matches({"a": {"b": 1, "c": None}}, {"a": {"b": 1}})
    assert not matches({"a": [1, 2]}, {"a": [1]})
    assert not matches({"a": True}, {"a": 1})
    assert not matches({"a": "text"}, {"a": {"$contains": "other"}})
    assert not matches({"a": {"b": 1}}, {"a": {"$has": {"b": 2}}})


@pytest.mark.parametrize("numbers", ["1", "122", "21"])
def test_events_may_not_be_lost_repeated_or_reordered(numbers):
    expected = expand([{"text": "{n}", "times": 2}])
    assert expected == [{"text": "1"}, {"text": "2"}]
    with pytest.raises(Failure):
        require_all("the events", [{"text": n} for n in numbers], expected)
