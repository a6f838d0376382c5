import asyncio
import inspect
import math
import subprocess
import sys

import pytest

import roundabout


@roundabout.tool
def add(a, b=0):
    return a + b


def test_a_worker_reports_its_work_in_order(captured):
    with roundabout.worker("Sum", worker_id="w", name="adder", labels={"a": "b"}, timeout=2) as w:
        assert roundabout.current() is w
        assert add(1, b=2) == 3
        w.progress("half way", fraction=0.5)
        w.result({"sum": 3}, partial=True)
    assert roundabout.current() is None
    started, call, answer, note, ending = captured.events
    assert (started.task, started.name, started.labels) == ("Sum", "adder", {"a": "b"})
    assert (started.limits.timeout_ms, started.limits.cost_micro_usd) == (2000, None)
    assert (call.tool, call.args, answer.result) == ("add", {"a": 1, "b": 2}, 3)
    assert call.call_id == answer.call_id
    assert (note.text, note.fraction) == ("half way", 0.5)
    assert (ending.type, ending.value, ending.partial) == ("worker_complete", {"sum": 3}, True)


def test_leaving_without_a_result_is_a_success(captured):
    with roundabout.worker("t"):
        pass
    with pytest.raises(SystemExit), roundabout.worker("t"):
        sys.exit(0)
    assert [ending.value for ending in captured.of_type("worker_complete")] == [None, None]


def test_an_exception_fails_the_call_and_the_worker_and_is_raised_again(captured):
    with pytest.raises(TypeError), roundabout.worker("t"):
        add(1, "x")
    assert captured.types[-2:] == ["worker_tool_failed", "worker_failed"]
    for event in captured.events[-2:]:
        assert event.error_type == "TypeError"
        assert "a + b" in event.traceback


def test_the_first_ending_stands(captured, caplog):
    with roundabout.worker("t") as w:
        w.fail("no disk", retryable=True)
        w.result(1)
        assert add(1) == 1
    assert captured.types == ["worker_started", "worker_failed"]
    assert (captured.events[1].message, captured.events[1].retryable) == ("no disk", True)
    assert "ended already" in caplog.text


async def test_a_tool_without_a_worker_is_a_plain_call(captured):
    @roundabout.tool(name="fetch")
    async def get(url: str) -> str:
        """Gets it."""
        return url

    assert (add(2, 2), await get("u"), captured.events) == (4, "u", [])
    assert inspect.iscoroutinefunction(get)
    assert (get.__doc__, str(inspect.signature(get))) == ("Gets it.", "(url: str) -> str")


def test_arguments_are_recorded_by_name_without_self(captured):
    class Shell:
        @roundabout.tool(action="execute", timeout=90, polling=True, preview=["command"])
        def run(self, command, *words, check=False, **more):
            return None

    with roundabout.worker("t"):
        Shell().run("ls", "-l", "/", check=True, user="me")
    call = captured.events[1]
    assert call.args == {"command": "ls", "words": ["-l", "/"], "check": True, "user": "me"}
    assert (call.traits.timeout_ms, call.traits.preview_fields) == (90_000, ["command"])


def test_calls_can_be_recorded_by_hand(captured):
    with roundabout.worker("t") as w:
        with w.tool_call("curl", {"url": "u"}) as call:
            call.result("503", cost_usd=0.002)
            call.fail("unavailable")
        with pytest.raises(OSError), w.model_call("m", step="plan") as turn:
            turn.usage(input_tokens=7)
            raise OSError("reset")
    _, _, failed, _, ended, _ = captured.events
    assert (failed.result, failed.message, failed.cost_micro_usd) == ("503", "unavailable", 2000)
    assert (ended.usage.model, ended.usage.input_tokens) == ("m", 7)
    assert (ended.step, ended.error) == ("plan", "OSError: reset")


async def test_context_nests_follows_threads_and_keeps_workers_apart(captured):
    both_open = asyncio.Barrier(2)

    async def child(number):
        async with roundabout.worker("child", worker_id=f"c{number}"):
            await both_open.wait()
            await asyncio.to_thread(add, number)

    async with roundabout.worker("parent", worker_id="p", run_id="r"):
        await asyncio.gather(child(1), child(2))
        add(3)
    calls = {call.worker_id: call.args["a"] for call in captured.of_type("worker_tool_started")}
    assert calls == {"c1": 1, "c2": 2, "p": 3}
    starts = captured.of_type("worker_started")
    assert [(s.run_id, s.parent_id) for s in starts] == [("r", ""), ("r", "p"), ("r", "p")]


def test_only_one_worker_takes_the_id_in_the_environment(captured, monkeypatch):
    for name, value in {"OWNER": "o", "RUN_ID": "r", "WORKER_ID": "w", "PARENT_ID": "p"}.items():
        monkeypatch.setenv(f"ROUNDABOUT_{name}", value)
    elsewhere = roundabout.worker("t", run_id="other")
    with roundabout.worker("t") as first:
        nested = roundabout.worker("t")
    second = roundabout.worker("t")
    assert (first.owner, first.run_id, first.worker_id, first.parent_id) == ("o", "r", "w", "p")
    assert (nested.parent_id, second.parent_id, elsewhere.parent_id) == ("w", "p", "")
    assert "w" not in (nested.worker_id, second.worker_id, elsewhere.worker_id)


@pytest.mark.parametrize(
    ("option", "value"),
    [
        ("worker_id", "a/b"),
        ("worker_id", "a\n"),
        ("run_id", ""),
        ("owner", "x" * 129),
        ("parent_id", 5),
        ("budget_usd", math.nan),
        ("max_turns", 1.5),
        ("timeout", 0),
        ("labels", {"n": 1}),
        ("labels", {"n": "x" * 1025}),
    ],
)
def test_a_bad_option_is_named_at_once(option, value):
    with pytest.raises(ValueError, match=option):
        roundabout.worker("t", **{option: value})


def test_cached_tokens_add_up_the_same_in_both_forms(captured):
    cache = {"cache_read_tokens": 128_955, "cache_write_tokens": 1_253}
    with roundabout.worker("t") as w:
        w.usage(input_tokens=5, **cache)
        w.usage(input_tokens=130_213, inclusive=True, **cache)
    exclusive, inclusive = (event.usage for event in captured.of_type("worker_model_ended"))
    assert exclusive == inclusive
    assert inclusive.input_tokens + sum(cache.values()) == 130_213


def test_a_suspended_worker_leaves_no_ending_and_the_next_attempt_has_its_checkpoint(captured):
    with roundabout.worker("t", run_id="r", worker_id="w") as w:
        assert w.last_checkpoint is None
        w.checkpoint({"page": 4})
        w.suspend("waiting for a person")
    assert captured.types[-1] == "worker_idle"
    with roundabout.worker("t", run_id="r", worker_id="w") as w:
        assert w.last_checkpoint == {"page": 4}


@pytest.mark.parametrize(("item", "count"), [("x", 800_000), ("x", 20 << 20), ([0], 1_100_000)])
def test_a_result_that_is_too_large_fails_the_worker_and_says_why(captured, item, count):
    with roundabout.worker("t") as w:
        w.checkpoint("small")
        w.checkpoint("x" * 800_000)
        w.result(item * count)
    ending = captured.events[-1]
    assert (ending.error_type, ending.partial) == ("ResultTooLarge", "small")
    assert "768 KiB" in ending.message


def test_importing_starts_nothing():
    check = (
        "import roundabout, signal, sys, threading;"
        "assert 'grpc' not in sys.modules and threading.active_count() == 1;"
        "assert signal.getsignal(signal.SIGTERM) is signal.SIG_DFL"
    )
    subprocess.run([sys.executable, "-c", check], check=True)
