"""What every framework's integration must do, against a real sidecar.

A test module supplies `agent(script, tools, name, **options)`, a fixture that builds a supervised
agent with `run()`, `run_sync()` and `stream()`. A script is given the text of all that the model
has been sent, and returns an answer or the (name, arguments) of a call. Each turn uses 100 input
tokens, of which 30 are read from a cache and 20 written to one, and 7 output tokens.
"""

import asyncio
import json
import os
import sys
import threading
import time
from importlib import import_module

import pytest

import roundabout
from roundabout.integrations import _agent_run
from roundabout.v1 import service_pb2, state_pb2
from tests.support.process import SidecarProcess, eventually, free_address

POLICY = """
[loop]
ladder = ["block", "cancel"]
step_repeats = 2

[tools.hang]
timeout_seconds = 0.2

[[rules]]
tools = ["pur*"]
arguments = ["folder"]
outside = ["/tmp"]
deny = true
reason = "keep to scratch files"
"""


def steps(*replies):
    """A script that gives these replies in turn, calling those that are functions."""
    remaining = list(replies)

    def script(heard):
        script.heard = heard
        reply = remaining.pop(0)
        return reply() if callable(reply) else reply

    return script


def search(query: str) -> str:
    """Searches."""
    return f"nothing on {query}"


def settle():
    assert roundabout.flush(20)


class Log:
    """The records of one test's run."""

    def __init__(self, sidecar, run_id):
        self._sidecar, self.run_id = sidecar, run_id

    def __call__(self, *types):
        settle()
        request = service_pb2.TimelineRequest(
            scope={"run_id": self.run_id}, filter={"include_types": types}
        )
        return [each for page in self._sidecar.stub.Timeline(request) for each in page.records]

    def workers(self):
        return list(dict.fromkeys(each.worker_id for each in self("worker_started")))

    def states(self):
        asks = [{"run_id": self.run_id, "worker_id": each} for each in self.workers()]
        reports = [self._sidecar.stub.Peek(service_pb2.PeekRequest(worker=w)).report for w in asks]
        names = [state_pb2.WorkerState.Name(each.worker.state) for each in reports]
        return [name.removeprefix("WORKER_STATE_").lower() for name in names]

    def target(self, index=0):
        return f"{self.run_id}/{self.workers()[index]}"


class Supervised:
    resumes_in_any_process = True
    ends_model_calls = True

    @pytest.fixture(scope="class")
    @staticmethod
    def shared_sidecar(tmp_path_factory):
        sidecar = SidecarProcess(tmp_path_factory.mktemp("sidecar"), POLICY).start()
        yield sidecar
        sidecar.kill()

    @pytest.fixture(autouse=True)
    def log(self, shared_sidecar, monkeypatch, request):
        for variable in list(os.environ):
            if variable.startswith(("ROUNDABOUT_", "LANGSMITH_", "LANGCHAIN_")):
                monkeypatch.delenv(variable)
        run_id = f"r{abs(hash(request.node.name))}"
        monkeypatch.setenv("ROUNDABOUT_ADDRESS", shared_sidecar.address)
        monkeypatch.setenv("ROUNDABOUT_RUN_ID", run_id)
        monkeypatch.setattr("roundabout._worker.reporter.OPEN_SECONDS", 20)
        monkeypatch.setattr("roundabout._worker.reporter.REPLY_SECONDS", 20)
        return Log(shared_sidecar, run_id)

    @pytest.fixture(params=["run", "run_sync", "stream"])
    def drive(self, request):
        async def drive(agent):
            if request.param == "run_sync":
                return await asyncio.to_thread(agent.run_sync)
            return await getattr(agent, request.param)()

        return drive

    async def test_a_run_is_reported_with_its_calls_and_disjoint_usage(self, agent, drive, log):
        script = steps(("search", {"query": "x"}), "done")
        assert await drive(agent(script, [search], "finder")) == "done"
        assert "nothing on x" in script.heard
        turn = ["worker_model_started", "worker_model_ended"]
        call = ["worker_tool_started", "worker_tool_completed"]
        records = [each for each in log() if each.HasField("event")]
        types = [each.type for each in records]
        assert types == ["worker_started", *turn, *call, *turn, "worker_complete"], types
        started, _, ended, called, *_ = (each.event.progress for each in records)
        assert (started.started.task, started.started.name) == ("Find it", "finder")
        assert json.loads(called.tool_started.args_json) == {"query": "x"}
        used = ended.model_ended.usage
        cached = used.cache_read_tokens, used.cache_write_tokens
        assert (used.input_tokens, cached, used.output_tokens) == (50, (30, 20), 7)
        assert records[-1].event.result.value_json == '"done"'
        assert roundabout.current() is None

    async def test_a_loop_is_blocked_then_cancelled_by_policy(self, agent, drive, log):
        heard = []

        def script(text):
            heard.append(text)
            assert len(heard) < 30, "the loop was never stopped"
            worker = roundabout.current()
            if log("command*"):
                eventually(lambda: worker.cancelled)
            elif log("alert"):
                # The block was pushed with the alert, so it arrives before a later receipt.
                assert worker.progress().wait(20).ok
            return "search", {"query": "x"}

        with pytest.raises(roundabout.Cancelled):
            await drive(agent(script, [search]))
        assert "The supervisor refused search" in heard[-1]
        assert [each.alert.kind for each in log("alert")] == ["loop"]
        assert log.states() == ["cancelled"]

    @pytest.mark.parametrize("how", ["run", "stream"])
    async def test_a_hung_tool_is_reported_stuck_and_a_cancel_stops_it(self, agent, how, log):
        hanging = asyncio.Event()

        async def hang() -> str:
            """Never returns."""
            hanging.set()
            await asyncio.Event().wait()

        running = asyncio.create_task(getattr(agent(steps(("hang", {})), [hang]), how)())
        await asyncio.wait_for(hanging.wait(), 20)
        (alert,) = eventually(lambda: log("alert"))
        assert (alert.alert.kind, running.done()) == ("stuck", False)
        roundabout.cancel(log.target(), "too slow")
        with pytest.raises(roundabout.Cancelled, match="too slow"):
            await asyncio.wait_for(running, 20)
        assert log.states() == ["cancelled"]

    @pytest.mark.parametrize(
        ("how", "blocked_in", "decorated"),
        [
            ("run", "await", False),
            ("stream", "await", True),
            ("run", "sleep", False),
            ("run_sync", "sleep", True),
            ("run", "lock", True),
            ("run_sync", "lock", False),
            ("run_sync", "lock", True),
            ("stream", "lock", False),
        ],
    )
    async def test_an_interrupt_reaches_the_model_as_a_tool_error(
        self, agent, log, how, blocked_in, decorated, monkeypatch
    ):
        release = threading.Event()
        if runs_on := blocked_in == "lock":
            monkeypatch.setattr("roundabout._worker.interrupts.rescue.GRACE_SECONDS", 0.02)

        async def fetch_async() -> str:
            """Never returns."""
            await asyncio.Event().wait()

        def fetch_sync() -> str:
            """Returns late."""
            return str(release.wait() if runs_on else time.sleep(600))

        fetch = fetch_async if blocked_in == "await" else fetch_sync
        script = steps((fetch.__name__, {}), "done")
        run = getattr(agent(script, [roundabout.tool(fetch) if decorated else fetch]), how)
        running = asyncio.create_task(asyncio.to_thread(run) if how == "run_sync" else run())
        try:
            await asyncio.to_thread(eventually, lambda: log("worker_tool_started"))
            roundabout.interrupt(log.target(), "the host is down")
            await asyncio.to_thread(eventually, lambda: log("worker_complete"))
        finally:
            release.set()
        assert await running == "done"
        assert f"The supervisor interrupted {fetch.__name__}: the host is down" in script.heard
        (failed,) = (each.event.progress.tool_failed for each in log("worker_tool_failed"))
        assert (failed.error_type, failed.still_running) == ("Interrupted", runs_on)
        eventually(lambda: len(log("worker_tool_exited")) == runs_on)
        assert not log("worker_tool_completed", "command_unable")

    async def test_an_interrupted_model_call_is_made_again_or_else_refused(self, agent, log):
        def hang():
            eventually(lambda: log("worker_model_started"))
            threading.Thread(target=roundabout.interrupt, args=[log.target()]).start()
            eventually(lambda: log("command_unable"))
            return "late"

        answer = await asyncio.to_thread(agent(steps(hang, "again"), []).run_sync)
        errors = [each.event.progress.model_ended.error for each in log("worker_model_ended")]
        if self.ends_model_calls:
            assert (answer, errors[0].partition(":")[0]) == ("again", "Interrupted")
        else:
            assert (answer, errors) == ("late", [""])

    async def test_a_pause_holds_the_next_turn_and_keeps_the_conversation(self, agent, drive, log):
        def search(query: str) -> str:
            """Searches."""
            roundabout.pause(log.target(), "lunch")
            eventually(lambda: roundabout.current()._reporter.is_paused)
            return f"nothing on {query}"

        script = steps(("search", {"query": "x"}), "done")
        running = asyncio.create_task(drive(agent(script, [search])))
        await asyncio.to_thread(eventually, lambda: log("worker_waiting"))
        assert len(log("worker_model_started")) == 1
        roundabout.steer(log.target(), "be brief")
        roundabout.resume(log.target())
        assert await running == "done"
        assert "nothing on x" in script.heard
        assert "be brief" in script.heard

    @pytest.mark.parametrize("decorate", [lambda function: function, roundabout.tool])
    async def test_a_denied_call_comes_back_to_the_model(self, agent, decorate, log):
        def erase() -> str:
            """Erases."""
            pytest.fail("a denied tool ran")

        script = steps(("erase", {}), "gave up")
        assert await agent(script, [decorate(erase)], grants=["search"]).run() == "gave up"
        assert "The supervisor refused erase" in script.heard
        assert log.states() == ["succeeded"]

    async def test_a_rule_denies_a_call_by_its_arguments(self, agent, log):
        purged = []

        def purge(folder: str) -> str:
            """Purges."""
            purged.append(folder)
            return "gone"

        script = steps(("purge", {"folder": "/tmp/../etc"}), ("purge", {"folder": "/tmp/a"}), "ok")
        assert await agent(script, [purge]).run() == "ok"
        assert purged == ["/tmp/a"]
        assert "keep to scratch files" in script.heard

    async def test_a_steer_reaches_the_next_turn_and_stays(self, agent, log):
        def steer():
            roundabout.steer(log.target(), "try the archive")
            eventually(lambda: log("command_delivered"))
            return "search", {"query": "x"}

        def obey():
            assert "try the archive" in script.heard
            return "search", {"query": "archive"}

        script = steps(steer, obey, "done")
        assert await agent(script, [search]).run() == "done"
        assert script.heard.count("try the archive") == 1
        assert log("command_applied")

    async def test_failures_of_a_tool_and_of_the_run_are_recorded(self, agent, drive, log):
        def broken() -> str:
            """Fails."""
            raise OSError("disk full")

        def give_up():
            raise OSError("disk full")

        with pytest.raises(OSError, match="disk full"):
            await drive(agent(steps(("broken", {}), give_up), [broken]))
        (failed,) = log("worker_tool_failed")
        assert failed.event.progress.tool_failed.message == "disk full"
        assert log.states() == ["failed"]

    async def test_sub_agents_are_children_and_can_be_cancelled_alone(self, agent, log):
        def be_cancelled():
            roundabout.cancel(log.target(2), "off topic")
            eventually(lambda: roundabout.current().cancelled)
            return "too late"

        async def delegate() -> str:
            """Asks the helper."""
            return await helper.run()

        script = steps(("delegate", {}), "done")
        lead, helper = agent(script, [delegate]), agent(steps(be_cancelled), [], "helper")
        async with roundabout.worker("Outer", worker_id="outer"):
            assert await lead.run() == "done"
        assert "The supervisor cancelled delegate: off topic" in script.heard
        parents = [each.event.progress.started.parent_id for each in log("worker_started")]
        assert parents == ["", "outer", log.workers()[1]]
        assert log.states() == ["succeeded", "succeeded", "cancelled"]

    async def test_a_decorated_tool_is_recorded_once(self, agent, log):
        decorated = roundabout.tool(name="lookup")(search)
        await agent(steps(("search", {"query": "x"}), "done"), [decorated]).run()
        assert [each.tool for each in log("worker_tool_started")] == ["lookup"]

    async def test_a_pause_is_idle_and_resuming_carries_on_the_worker(
        self, pause, log, monkeypatch
    ):
        monkeypatch.delenv("ROUNDABOUT_RUN_ID")

        def first_turn():
            log.run_id = roundabout.current().run_id
            return "search", {"query": "x"}

        resume = await pause(steps(first_turn, "done"), search)
        assert log.states() == ["idle"]
        if self.resumes_in_any_process:
            _agent_run._paused.clear()
        assert await resume() == "done"
        assert log.states() == ["succeeded"]
        assert not log("worker_tool_failed")

    async def test_the_agent_runs_with_the_sidecar_down(self, agent, drive, monkeypatch):
        monkeypatch.setenv("ROUNDABOUT_ADDRESS", free_address())
        script = steps(("search", {"query": "x"}), "done")
        assert await drive(agent(script, [search])) == "done"
        assert "nothing on x" in script.heard

    def test_a_bad_option_is_refused_at_once(self, agent):
        with pytest.raises(ValueError, match="budget_usd"):
            agent(steps(), [], budget_usd=-1)

    def test_a_missing_framework_names_the_extra(self, monkeypatch):
        module = f"roundabout.integrations.{self.extra.replace('-', '_')}"
        monkeypatch.delitem(sys.modules, module)
        monkeypatch.setitem(sys.modules, self.needs, None)
        with pytest.raises(ImportError, match=rf"pip install ..\[{self.extra}\]"):
            import_module(module)
