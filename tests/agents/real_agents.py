"""The real agents behind `roundabout run --gateway`. `make test-agents` installs and runs them."""

import json
import socket
import subprocess
import sys
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

import pytest

from roundabout.v1 import record_pb2, service_pb2
from roundabout.v1.event_pb2 import Event
from tests.support.process import SidecarProcess, eventually, need_program
from tests.support.provider import Call, Provider, Turn
from tests.wrappers.behind_gateway import POLICY, REFUSAL, GatewayRun, costly

MODULES = Path(__file__).parent / "node_modules"
KEY = "made-up-key"
PRICED = {"model": "gpt-4o", "input_tokens": 1}
PAUSING = '[workers.patient]\nbudget.ladder = ["pause"]\n'
RULE = '[[rules]]\ntools = ["Bash"]\nmatches = "touch asked-"\napproval = "person"'
# The command line, with a line on stderr for each request that the gateway refuses.
COUNTING_REFUSALS = """
import sys
from roundabout_sidecar.cli.main import main
from roundabout_sidecar.wrappers.gateway.downstream import Downstream
refuse = Downstream.refuse
Downstream.refuse = lambda *given: print("[refused]", file=sys.stderr) or refuse(*given)
main()
"""


class Agent(NamedTuple):
    # Under node_modules. No install script has run, so two are in their platform's own package.
    program: str
    arguments: list[str]
    variables: dict[str, str]
    # Under the home folder.
    files: dict[str, str]
    shell_call: Callable[[str], Call]


def _codex_call(line):
    script = f"text((await tools.exec_command({json.dumps({'cmd': line})})).output)"
    return Call("exec", script)


AGENTS = {
    "claude": Agent(
        "@anthropic-ai/claude-code-linux-*/claude",
        ["--allowedTools", "Bash,Agent", "-p", "fix the build"],
        {
            "ANTHROPIC_API_KEY": KEY,
            "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
            "DISABLE_AUTOUPDATER": "1",
            "DISABLE_TELEMETRY": "1",
        },
        {},
        lambda line: Call("Bash", {"command": line}),
    ),
    "codex": Agent(
        "@openai/codex/bin/codex.js",
        ["exec", "--skip-git-repo-check", "-c", "sandbox_mode=danger-full-access", "fix the build"],
        {"CODEX_API_KEY": KEY},
        {
            ".codex/config.toml": "check_for_update_on_startup = false\n"
            "analytics.enabled = false\nfeatures.plugins = false\n"
        },
        _codex_call,
    ),
    "gemini": Agent(
        "@google/gemini-cli/bundle/gemini.js",
        ["--yolo", "--skip-trust", "-m", "gemini-2.5-pro", "-p", "fix the build"],
        {"GEMINI_API_KEY": KEY},
        {
            ".gemini/settings.json": json.dumps(
                {
                    "general": {"enableAutoUpdate": False, "enableAutoUpdateNotification": False},
                    "privacy": {"usageStatisticsEnabled": False},
                    "telemetry": {"enabled": False},
                    # Or it might stop the loop before we do.
                    "model": {"disableLoopDetection": True},
                }
            )
        },
        lambda line: Call("run_shell_command", {"command": line}),
    ),
    "opencode": Agent(
        "opencode-linux-*/bin/opencode",
        ["run", "-m", "anthropic/claude-sonnet-4-5", "fix the build"],
        {
            "ANTHROPIC_API_KEY": KEY,
            "OPENCODE_DISABLE_AUTOUPDATE": "1",
            "OPENCODE_DISABLE_MODELS_FETCH": "1",
            "OPENCODE_DISABLE_DEFAULT_PLUGINS": "1",
            "OPENCODE_DISABLE_LSP_DOWNLOAD": "1",
        },
        {".config/opencode/opencode.json": '{"permission": "allow", "share": "disabled"}'},
        lambda line: Call("bash", {"command": line, "description": "Run it"}),
    ),
}
each_agent = pytest.mark.parametrize("name", AGENTS)


@pytest.fixture(scope="module")
def shared_sidecar(tmp_path_factory):
    # The kernel puts these idle tunnels in every namespace, if their modules are loaded.
    interfaces = {name for _, name in socket.if_nameindex()} - {"tunl0", "sit0", "ip6tnl0"}
    assert interfaces == {"lo"}, "the agents must have no network: use `make test-agents`"
    sidecar = SidecarProcess(tmp_path_factory.mktemp("sidecar"), POLICY + PAUSING)
    # Its first model call waits for the price table, while a scripted model takes many turns.
    events = [
        Event(run_id="first", worker_id="w", progress=progress)
        for progress in ({"started": {}}, {"model_ended": {"usage": PRICED}})
    ]
    receipts = sidecar.start().stub.Publish(service_pb2.PublishRequest(events=events)).receipts
    assert [each.status for each in receipts] == [service_pb2.RECEIPT_STATUS_STORED] * 2
    yield sidecar
    sidecar.kill()


@pytest.fixture
def run(shared_sidecar, tmp_path, name):
    """Its PATH has this agent and a few tools, and so no agent that the machine has."""
    agent = AGENTS[name]
    with Provider() as provider:
        run = GatewayRun(shared_sidecar, provider, tmp_path)
        # The grace is long enough for an agent to exit on a busy machine.
        run.command_line = [sys.executable, "-c", COUNTING_REFUSALS, "run", "--grace", "30"]
        (run.bin / name).symlink_to(min(MODULES.glob(agent.program), key=lambda p: len(str(p))))
        for tool in ("node", "sh", "bash", "env", "cat", "touch"):
            (run.bin / tool).symlink_to(need_program(tool))
        run.env |= agent.variables | {"SHELL": str(run.bin / "bash"), "DO_NOT_TRACK": "1"}
        for path, text in agent.files.items():
            write(run.home / path, text)
        yield run


@pytest.fixture
def with_rule(shared_sidecar):
    def put_in_force(policy):
        def reloads():
            return shared_sidecar.log.read_text().count("policy_reloaded")

        before = reloads()
        shared_sidecar.config.write_text(policy)
        eventually(lambda: reloads() > before)

    put_in_force(POLICY + PAUSING + RULE)
    yield
    put_in_force(POLICY + PAUSING)


def write(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)


def script(run, turn):
    """`turn` answers the agent's own requests, and not those for a title or the like."""
    run.provider.reset(lambda prompt: turn(prompt) if prompt.tools else "A title")


def one_call_then_done(name):
    call = AGENTS[name].shell_call("echo $((6 * 7))-is-the-answer")
    return lambda prompt: "All fixed" if prompt.results else Turn(calls=[call])


def assert_stopped(done, reason, refusals=1):
    output = done.stdout + done.stderr
    assert done.returncode == 1, output  # Its own exit, and not a signal's.
    assert any(REFUSAL in line and reason in line for line in output.splitlines()), output
    # A request for a title may be refused too.
    assert refusals <= output.count("[refused]") <= 2, output


@each_agent
def test_it_works_with_exact_tokens(run, name):
    script(run, one_call_then_done(name))
    done = run("--gateway", "--", name, *AGENTS[name].arguments)
    assert done.returncode == 0, done.stdout + done.stderr
    assert "All fixed" in done.stdout
    assert any("42-is-the-answer" in "".join(each.results) for each in run.provider.prompts)
    assert all(KEY in str(each.headers) for each in run.provider.prompts)
    run.assert_exact(done, tool_calls=1)
    assert list(run.workers()) == ["w"]
    for path in AGENTS[name].files:
        assert "127.0.0.1" not in (run.home / path).read_text()


@each_agent
def test_a_budget_stops_it(run, name):
    script(run, lambda prompt: costly(AGENTS[name].shell_call(f"echo {prompt.number}")))
    done = run("--budget", "0.01", "--", name, *AGENTS[name].arguments)
    assert_stopped(done, "$0.01")
    assert sum(bool(each.tools) for each in run.provider.prompts) == 1
    assert run.workers()["w"].ending.outcome == record_pb2.OUTCOME_CANCELLED


@each_agent
def test_loop_policy_stops_it(run, name):
    # The reason quotes the call, and these words must not make a client retry or compact.
    call = AGENTS[name].shell_call("cat '429 rate limit: overloaded, prompt is too long'")
    script(run, lambda prompt: Turn(calls=[call]) if prompt.number < 30 else "Not stopped")
    done = run("--gateway", "--", name, *AGENTS[name].arguments)
    assert_stopped(done, "the same")
    # With no limit set, a call does not wait for the verdict on the one before it.
    assert 3 <= run.provider.calls <= 15
    assert run.workers()["w"].ending.outcome == record_pb2.OUTCOME_CANCELLED


@pytest.mark.parametrize("name", ["claude", "codex"])
def test_it_waits_at_its_budget_and_goes_on_after_a_limit_and_an_interrupt(run, name):
    def turn(prompt):
        if not prompt.results:
            return costly(AGENTS[name].shell_call("echo $((6 * 7))-is-the-answer"))
        stalls = Turn("word " * 50, cut_after=8, stall=True)
        return "All fixed" if run.provider.calls > 2 else stalls

    def worker():
        return run.workers()["w"]

    script(run, turn)
    options = "--name", "patient", "--budget", "0.01"
    with ThreadPoolExecutor() as pool:
        running = pool.submit(run, *options, "--", name, *AGENTS[name].arguments)
        eventually(lambda: "worker_waiting" in str(run.sidecar.export("--run", run.run_id)), 60)
        assert run.provider.calls == 1 and worker().paused.alert_kind == "budget"
        run.command(limit={"limits": {"cost_micro_usd": 50_000_000}})
        eventually(lambda: run.provider.calls == 2 and worker().open_calls)
        run.command(interrupt={})
        done = running.result()
    assert (done.returncode, "All fixed" in done.stdout) == (0, True), done.stdout + done.stderr
    assert done.stderr.count(f"roundabout limit {run.run_id}/w --budget USD") == 1
    assert "42-is-the-answer" in "".join(run.provider.prompts[-1].results)
    assert worker().totals.turns == run.provider.calls == 3


@pytest.mark.parametrize("name", ["claude"])
def test_claude_code_is_one_tree_with_each_call_once(run, name):
    def turn(prompt):
        if "look around" in prompt.said[0]:
            return one_call_then_done(name)(prompt)
        if prompt.results:
            return "The sub-agent is done"
        task = {"description": "Look", "prompt": "look around", "subagent_type": "general-purpose"}
        return Turn(calls=[Call("Agent", task | {"run_in_background": False})])

    # Its settings have the sidecar's own hooks, and a base URL that overrides the environment.
    settings = json.loads(run.sidecar.cli("hooks", "--web", run.sidecar.web).stdout)
    settings["env"] = {"ANTHROPIC_BASE_URL": run.env.pop("ANTHROPIC_BASE_URL")}
    write(run.home / ".claude/settings.json", json.dumps(settings))
    script(run, turn)
    done = run("--gateway", "--", name, *AGENTS[name].arguments)
    assert done.returncode == 0, done.stdout + done.stderr
    run.assert_exact(done, tool_calls=2)
    (child,) = (each for each in run.workers().values() if each.parent_id)
    assert (child.parent_id, child.name) == ("w", "general-purpose")
    assert (child.totals.turns, child.totals.calls) == (2, 1)
    assert child.ending.outcome == record_pb2.OUTCOME_SUCCESS
    session = run.provider.prompts[0].headers["x-claude-code-session-id"]
    request = service_pb2.ListWorkersRequest(run_id=session, include_finished=True)
    assert not run.sidecar.stub.ListWorkers(request).workers


@pytest.mark.parametrize("name", ["claude"])
def test_a_hook_puts_a_steer_in_claude_codes_own_history(run, name):
    def turn(prompt):
        if not prompt.results:
            run.command(steer={"text": "use the staging database"})
        return one_call_then_done(name)(prompt)

    script(run, turn)
    hook = {"hooks": [{"type": "command", "command": "touch hooked"}]}
    mine = json.dumps({"hooks": {"PreToolUse": [hook]}})
    done = run("--gateway", "--", name, "--settings", mine, *AGENTS[name].arguments)
    assert done.returncode == 0, done.stdout + done.stderr
    assert json.dumps(run.provider.prompts[-1].body).count("use the staging database") == 1
    (transcript,) = run.home.glob(".claude/projects/*/*.jsonl")
    assert "use the staging database" in transcript.read_text()
    assert (run.project / "hooked").exists()


@pytest.mark.parametrize("name", ["claude"])
@pytest.mark.parametrize("means", ["hooks", "gateway"])
def test_a_person_elsewhere_settles_headless_claude_codes_calls(run, name, means, with_rule):
    def turn(prompt):
        made = sum(bool(each.tools) for each in run.provider.prompts)
        return Turn(calls=[AGENTS[name].shell_call(f"touch asked-{made}")]) if made < 3 else "Done"

    def asked(file):
        workers = run.sidecar.stub.ListWorkers(service_pb2.ListWorkersRequest()).workers
        requests = (request for worker in workers for request in worker.open_requests)
        return next((each.request_id for each in requests if file in each.text), None)

    def with_hooks(*command):
        settings = run.sidecar.cli("hooks", "--web", run.sidecar.web, "--wait", 60).stdout
        write(run.home / ".claude/settings.json", settings)
        options = {"stdin": subprocess.DEVNULL, "capture_output": True, "text": True}
        return subprocess.run(command, env=run.env, cwd=run.project, timeout=100, **options)

    script(run, turn)
    launch = [with_hooks] if means == "hooks" else [run, "--gateway", "--"]
    with ThreadPoolExecutor() as pool:
        running = pool.submit(*launch, name, *AGENTS[name].arguments)
        first = eventually(lambda: asked("asked-1"), 60)
        assert not (run.project / "asked-1").exists()
        run.sidecar.cli("answer", first, "--approve")
        second = eventually(lambda: asked("asked-2"), 60)
        run.sidecar.cli("answer", second, "--deny", "--reason", "once is enough")
        done = running.result()
    assert done.returncode == 0, done.stdout + done.stderr
    assert [path.name for path in run.project.glob("asked-*")] == ["asked-1"]
    assert "once is enough" in done.stdout + "".join(run.provider.prompts[-1].results)


@pytest.mark.parametrize("name", ["claude", "codex"])
def test_a_budget_holds_through_a_script_with_no_sidecar(run, name):
    script(run, lambda prompt: costly(AGENTS[name].shell_call("touch ran")))
    run.without_sidecar()
    done = run("--budget", "0.01", "--", "sh", "-c", f'{name} "$@"', "sh", *AGENTS[name].arguments)
    assert_stopped(done, "$0.01", refusals=0)  # The inner run refuses.
    assert (run.project / "ran").exists()
    assert run.provider.calls == 1
    assert done.stderr.splitlines()[-1].startswith("roundabout: 1 model call, 1 tool call, 40,050")


@pytest.mark.parametrize("name", ["codex"])
def test_codex_is_seen_with_a_provider_from_a_profile(run, name):
    url = run.env.pop("OPENAI_BASE_URL")
    table = f'name = "Mine"\nbase_url = "{url}"\nenv_key = "CODEX_API_KEY"'
    profile = f'model_provider = "mine"\n[model_providers.mine]\n{table}'
    write(run.home / ".codex/work.config.toml", profile)
    script(run, lambda prompt: "All fixed")
    done = run("--gateway", "--", name, "exec", "--skip-git-repo-check", "-p", "work", "fix it")
    assert done.returncode == 0, done.stdout + done.stderr
    run.assert_exact(done, tool_calls=0)
