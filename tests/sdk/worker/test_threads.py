"""No thread or child process takes a tool call past its worker's guards."""

import asyncio
import contextvars
import subprocess
import sys
import textwrap
from concurrent.futures import ThreadPoolExecutor

import pytest

import roundabout
from roundabout._types import notices
from tests.sdk.support import finish, records

POLICY = '[tools.listed]\napproval = "person"\n[tools.plain]\n[tools.ungranted]\n'


@roundabout.tool(approval="person")
def deploy():
    return "ran"


@roundabout.tool
def plain():
    return roundabout.current()


def in_thread(function, *arguments):
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(function, *arguments).result()


async def test_a_thread_s_call_belongs_to_the_only_worker(captured):
    async with roundabout.worker("t") as w:
        assert in_thread(plain) is w
        assert await asyncio.get_running_loop().run_in_executor(None, deploy) == "ran"
        captured.deny("deploy")
        with pytest.raises(roundabout.Denied):
            in_thread(deploy)
    assert [each.permit.tool for each in captured.of_type("worker_request")] == ["deploy"] * 2
    assert [each.tool for each in captured.of_type("worker_tool_completed")] == ["plain", "deploy"]
    assert (in_thread(deploy), in_thread(plain)) == ("ran", None)


@pytest.mark.parametrize(
    ("options", "function"), [({}, deploy), ({"grants": []}, plain), ({"max_calls": 9}, plain)]
)
def test_among_several_workers_a_guarded_call_is_refused(connected, patient, options, function):
    with (
        roundabout.worker("t"),
        roundabout.worker("t", **options),
        pytest.raises(roundabout.Denied, match=r"copy_context\(\).run") as denied,
    ):
        in_thread(function)
    assert denied.value.rule == "ambiguous"


def test_among_several_workers_another_call_runs_and_says_so(captured, caplog, monkeypatch):
    monkeypatch.setattr(notices, "_said", {})
    with roundabout.worker("t"), roundabout.worker("t") as inner:
        assert in_thread(plain) is None
        assert in_thread(contextvars.copy_context().run, plain) is inner
    assert "A call of plain is not recorded" in caplog.text


def test_a_thread_does_not_escape_a_limit(connected, patient):
    ran = []
    with pytest.raises(roundabout.Cancelled), roundabout.worker("t", max_calls=3):
        for n in range(20):
            in_thread(roundabout.tool(ran.append), n)
    assert 3 <= len(ran) <= 4


PROGRAM = """
import multiprocessing, sys, threading, roundabout
roundabout._worker.reporter.OPEN_SECONDS = roundabout._worker.reporter.REPLY_SECONDS = 20

@roundabout.tool(approval="person")
def deploy(): pass
@roundabout.tool
def listed(): pass
@roundabout.tool
def ungranted(): pass
@roundabout.tool
def plain(): pass

def attempt(name):
    try:
        globals()[name]()
        return "ran"
    except roundabout.Denied as denied:
        return denied.rule or denied.actor

def pool():
    return multiprocessing.get_context(sys.argv[1]).Pool(1)

if __name__ == "__main__":
"""


def start_program(sidecar, tmp_path, monkeypatch, method, body):
    monkeypatch.setenv("ROUNDABOUT_ADDRESS", sidecar.address)
    (path := tmp_path / "program.py").write_text(PROGRAM + textwrap.indent(body, " "))
    command = [sys.executable, "-W", "ignore::DeprecationWarning", path, method]
    return subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)


@pytest.mark.parametrize(
    ("method", "made"),
    [("fork", "early"), ("fork", "late"), ("spawn", "early"), ("forkserver", "late")],
)
def test_a_child_process_asks_for_its_parent_s_worker(
    start_sidecar, tmp_path, monkeypatch, method, made
):
    sidecar = start_sidecar(POLICY)
    body = f"""
    children = pool() if {made == "early"} else None
    grants = ["deploy", "listed", "plain"]
    with roundabout.worker("t", run_id="r", worker_id="w", grants=grants):
        children = children or pool()
        print(*children.map(attempt, ["deploy", "listed", "ungranted", "plain"]))
    with roundabout.worker("t", max_calls=2, run_id="limited") as w:
        outcomes = children.map(attempt, ["plain"] * 6)
        print(outcomes.count("ran") in (2, 3), outcomes[-1], flush=True)
        children.close()
        children.join()
    """
    program = start_program(sidecar, tmp_path, monkeypatch, method, body)
    for tool, settle in (("deploy", roundabout.approve), ("listed", roundabout.deny)):
        outcome = roundabout.supervise("r/w", timeout=60)
        assert outcome.request.tool == tool
        settle(outcome.request)
    _, output, errors = finish(program)
    first, second = output.splitlines()
    assert first.split()[::2] == ["ran", "grant"], errors
    assert [word == "ran" for word in first.split()] == [True, False, False, True]
    assert second == "True cancelled"
    ran = [each for each in records(sidecar, "worker_tool_completed") if each.run_id == "r"]
    assert (ran[0].event.progress.tool_completed.tool, ran[0].ancestors) == ("deploy", ["w"])


def test_a_child_process_is_refused_among_several_workers_and_free_with_none(
    sidecar, tmp_path, monkeypatch
):
    body = """
    with pool() as children:
        print(children.apply(attempt, ["deploy"]))
        with roundabout.worker("t"), roundabout.worker("t"):
            print(children.apply(attempt, ["deploy"]))
        print(children.apply(attempt, ["deploy"]))
    """
    program = start_program(sidecar, tmp_path, monkeypatch, "fork", body)
    assert finish(program)[:2] == (0, "ran\nambiguous\nran\n")
