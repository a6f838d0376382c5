"""Agents on the real SDKs, and in Node and Go, that know nothing of the gateway."""

import asyncio
import subprocess
from functools import partial
from pathlib import Path

import pytest

from roundabout_sidecar.wrappers.gateway.spend import Spend
from tests.support.process import need_program
from tests.support.provider import Call, Turn, Usage, turns
from tests.wrappers.behind_gateway import COSTLY, POLICY, REFUSAL
from tests.wrappers.gateway.programs import sdk_agents
from tests.wrappers.gateway.rig import KEY, policy

PROGRAMS = Path(__file__).with_name("programs")
SDKS = ["openai_chat", "openai_responses", "anthropic_messages", "google_genai"]


def execute(*command):
    done = subprocess.run(command, capture_output=True, text=True, timeout=100)
    if done.returncode:
        raise RuntimeError(done.stderr)
    return done.stdout.strip()


@pytest.fixture(scope="module", params=[*SDKS, "node", "go"])
def program(request, tmp_path_factory):
    if request.param == "node":
        return partial(execute, need_program("node"), PROGRAMS / "agent.mjs")
    if request.param == "go":
        built = tmp_path_factory.mktemp("go") / "agent"
        execute(need_program("go"), "build", "-o", built, PROGRAMS / "agent.go")
        return partial(execute, built)
    return getattr(sdk_agents, request.param)


@pytest.fixture
def arrivals():
    """The requests that reached the gateway."""
    return []


@pytest.fixture
def run(program, rig, arrivals, monkeypatch):
    async def run(script, **settings):
        rig.provider.reset(script)
        await rig.start_under_root(admit=lambda request, _: arrivals.append(request), **settings)
        for prefix, upstream in [
            ("OPENAI", "openai"),
            ("ANTHROPIC", "anthropic"),
            ("GOOGLE_GEMINI", "gemini"),
        ]:
            monkeypatch.setenv(f"{prefix}_BASE_URL", f"{rig.gateway.url}/{upstream}")
            monkeypatch.setenv(f"{upstream.upper()}_API_KEY", KEY)
        monkeypatch.setenv("NO_PROXY", "127.0.0.1")
        return await asyncio.to_thread(program)

    return run


def search(query, **turn):
    return Turn(calls=[Call("search", {"query": query})], thinking="Where is it?", **turn)


async def test_tokens_and_calls_are_exact(run, rig, arrivals):
    usage = Usage(input=501, output=73, cache_read=307, cache_write=211, thinking=9)
    assert await run(turns(search("a"), search("b", usage=usage), "done")) == "done"
    totals, served = (await rig.worker("run/root")).subtree_totals, rig.provider.total
    assert (totals.turns, totals.calls, len(arrivals), rig.provider.calls) == (3, 2, 3, 3)
    cached = totals.cache_read_tokens, totals.cache_write_tokens
    assert (totals.input_tokens, totals.output_tokens) == (served.input, 87)
    assert cached == (367, served.cache_write)
    completed = await rig.daemon.records("worker_tool_completed")
    assert [each.event.progress.tool_completed.result_json for each in completed] == ['"found"'] * 2


async def test_a_budget_stops_it_with_one_refusal(run, rig, arrivals):
    script = turns(search("a"), search("b", usage=COSTLY), "not stopped")
    with pytest.raises(Exception, match=f"{REFUSAL}.*0.01"):
        await run(script, spend=Spend(0.01))
    assert (rig.provider.calls, len(arrivals)) == (2, 3)


@policy(POLICY)
async def test_loop_policy_stops_it_with_one_refusal(run, rig, arrivals):
    def script(prompt):
        # The sidecar judges what was reported so far, however busy the machine is.
        rig.root.progress().wait(20)
        return search("a") if prompt.number < 30 else "not stopped"

    with pytest.raises(Exception, match=REFUSAL):
        await run(script)
    assert [kind for _, kind, _ in await rig.daemon.alerts()][:1] == ["loop"]
    assert rig.provider.calls <= 8
    assert len(arrivals) <= rig.provider.calls + 1
