"""`roundabout run --gateway`, with a small agent. tests/agents has the real ones."""

import sys

import pytest

from roundabout.v1 import record_pb2
from roundabout_sidecar.cli.main import main
from tests.support.process import ROUNDABOUT, SidecarProcess
from tests.support.provider import Call, Provider, Turn, turns
from tests.wrappers.behind_gateway import POLICY, REFUSAL, GatewayRun, costly

# With the argument "stubborn", it does not exit when it is refused. With "calm", it exits with 0.
AGENT = [
    sys.executable,
    "-c",
    """
import json, os, sys, time, urllib.request
messages = [{"role": "user", "content": "a private" + " prompt"}]
while True:
    body = json.dumps({"model": "gpt-4o", "messages": messages}).encode()
    try:
        reply = urllib.request.urlopen(os.environ["OPENAI_BASE_URL"] + "/chat/completions", body)
    except urllib.error.HTTPError as error:
        print(json.load(error)["error"]["message"], flush=True)
        time.sleep(60 * ("stubborn" in sys.argv))
        sys.exit(0 if "calm" in sys.argv else 3)
    messages.append(json.load(reply)["choices"][0]["message"])
    for call in messages[-1].get("tool_calls") or sys.exit():
        messages.append({"role": "tool", "tool_call_id": call["id"], "content": "found"})
""",
]
INNER_RUN = [*ROUNDABOUT, "run", "--gateway", "--"]
SEARCH = Call("search", {"query": "x"})


@pytest.fixture(scope="module")
def shared_sidecar(tmp_path_factory):
    sidecar = SidecarProcess(tmp_path_factory.mktemp("sidecar"), POLICY)
    yield sidecar.start()
    sidecar.kill()


@pytest.fixture
def run(shared_sidecar, tmp_path):
    with Provider(turns(Turn(calls=[SEARCH]), "done")) as provider:
        yield GatewayRun(shared_sidecar, provider, tmp_path)


def stored(run):
    return run.sidecar.cli("export", "--run", run.run_id).stdout


def test_it_counts_each_call_and_stores_no_prompt(run, tmp_path):
    done = run("--gateway", "--", *AGENT)
    assert (done.returncode, len(done.stderr.splitlines())) == (0, 1), done.stderr
    run.assert_exact(done, tool_calls=1)
    assert "a private prompt" not in stored(run)
    assert not list(tmp_path.glob("roundabout*"))


def test_a_nested_run_counts_each_call_once_and_stores_prompts_if_the_outer_does(run):
    done = run("--gateway", "--store-prompts", "--", *INNER_RUN, *AGENT)
    run.assert_exact(done, tool_calls=1)
    assert "a private prompt" in stored(run)


@pytest.mark.parametrize(("manner", "status"), [("plain", 3), ("calm", 1)])
def test_a_refused_agent_exits_by_itself_and_the_run_fails(run, manner, status):
    run.provider.reset(turns(costly(SEARCH)))
    done = run("--budget", "0.01", "--", *AGENT, manner)
    assert (done.returncode, run.provider.calls) == (status, 1)
    assert done.stdout.startswith(REFUSAL)
    assert "roundabout: stopped the command: " in done.stderr
    assert run.workers()["w"].ending.outcome == record_pb2.OUTCOME_CANCELLED


def test_an_agent_whose_last_call_passes_the_budget_keeps_its_status(run):
    run.provider.reset(turns(costly()))
    assert run("--budget", "0.01", "--", *AGENT).returncode == 0


@pytest.mark.parametrize("between", [[], INNER_RUN], ids=["direct", "nested"])
def test_with_no_sidecar_the_budget_holds_and_a_signal_follows(run, between):
    run.provider.reset(turns(costly(SEARCH)))
    run.without_sidecar()
    done = run("--budget", "0.3", "--grace", "0.5", "--", *between, *AGENT, "stubborn")
    assert done.returncode < 0
    assert run.provider.calls == 2
    assert done.stdout.startswith(REFUSAL)
    *_, why, totals = done.stderr.splitlines()
    assert why.endswith("over the limit of $0.30")
    assert totals.startswith("roundabout: 2 model calls, 2 tool calls, 80,100 tokens, $0.50")


def test_it_says_when_the_budget_did_not_apply(run):
    done = run("--budget", "2", "--", sys.executable, "-c", "")
    assert (done.returncode, done.stderr) == (
        0,
        "roundabout: no model call came through the gateway, so the budget did not apply\n",
    )


def test_a_bad_base_url_starts_nothing(run):
    run.env["ANTHROPIC_BASE_URL"] = "localhost:8000"
    done = run("--gateway", "--", *AGENT)
    assert (done.returncode, run.provider.calls) == (78, 0)
    assert "not started: ANTHROPIC_BASE_URL must be an http" in done.stderr


@pytest.mark.parametrize(
    ("flags", "error"),
    [
        *((["--budget", bad], "give US dollars") for bad in ("$2", "", "0", "-1", "nan", "inf")),
        (["--store-prompts"], "needs --gateway"),
    ],
)
def test_a_bad_option_is_named(flags, error, capsys, monkeypatch):
    monkeypatch.setattr(sys, "argv", ["roundabout", "run", *flags, "--", "true"])
    with pytest.raises(SystemExit) as ended:
        main()
    assert ended.value.code == 2
    assert error in capsys.readouterr().err


def test_without_a_gateway_the_environment_is_kept_and_aiohttp_is_not_loaded(run):
    run.env["PYTHONPROFILEIMPORTTIME"] = "1"
    done = run("--", "/bin/sh", "-c", "echo $OPENAI_BASE_URL")
    assert done.stdout == f"{run.provider.url}/v1\n"
    assert "process_group" in done.stderr
    assert "aiohttp" not in done.stderr
