import itertools
import uuid

import pytest

from roundabout_sidecar.core import loop_score
from roundabout_sidecar.core.admitted import ResultClass
from roundabout_sidecar.core.state import LoopState
from tests.support.daemon import RARE_HEARTBEATS
from tests.support.events import Sender
from tests.support.permits import ask_permit

REFUSED = OSError("connection refused")


class Agent(Sender):
    def __init__(self, *arguments):
        super().__init__(*arguments)
        self._ids = (f"c{n}" for n in itertools.count())

    def call(self, tool="fetch", args=None, result=REFUSED, **fields):
        call_id = next(self._ids)
        started = self.tool_started(call_id, tool, args, **fields)
        if isinstance(result, Exception):
            return [started, self.tool_failed(call_id, str(result))]
        return [started, self.tool_completed(call_id, result)]

    def calls(self, calls):
        return [event for call in calls for event in self.call(*call)]

    def fails(self, times, tool="fetch"):
        return self.calls([(tool,)] * times)


async def loops(daemon, *types):
    records = await daemon.records(*(types or ["alert"]))
    return [record.alert for record in records if record.alert.kind == "loop"]


async def judge(daemon, calls):
    await daemon.store(*Agent().calls(calls))
    return await loops(daemon)


@pytest.mark.parametrize("shape", ["{}% done", "{} of 30 pods ready at 10:00:01", "queue: {}"])
async def test_one_call_whose_answer_moves_is_no_loop(daemon, shape):
    assert not await judge(daemon, [("status", {}, shape.format(n)) for n in range(30)])


@pytest.mark.parametrize("answer", [str, lambda _: "ok", lambda _: None, lambda _: ""])
async def test_batch_work_is_no_loop(daemon, answer):
    work = itertools.product(range(50), ["read", "edit", "lint"])
    assert not await judge(daemon, [(t, {"path": f"{n}.py"}, answer((n, t))) for n, t in work])


@pytest.mark.parametrize("report", [OSError, "Error: {}".format])
async def test_a_build_that_fails_anew_after_each_edit_is_no_loop(daemon, report):
    rounds = [
        [("edit", {"patch": n}, "ok"), ("build", {}, report(f"name_{n} is undefined"))]
        for n in range(10)
    ]
    assert not await judge(daemon, itertools.chain(*rounds))


@pytest.mark.parametrize("edited", ["ok", "changed line {}"])
async def test_edits_that_leave_the_same_build_error_raise_one_alert(daemon, edited):
    rounds = [[("edit", {"patch": n}, edited.format(n)), ("build",)] for n in range(12)]
    (alert,) = await judge(daemon, itertools.chain(*rounds))
    assert alert.rule == "recurring_failure"
    assert "build has met the same failure 6 times" in alert.message


async def test_a_batch_in_which_one_tool_always_finds_nothing_is_no_loop(daemon):
    rounds = [
        [("read", {"n": n}, f"text {n}"), ("grep", {"n": n}, "No matches")] for n in range(50)
    ]
    assert not await judge(daemon, itertools.chain(*rounds))


@pytest.mark.parametrize("width", [3, 10])
async def test_identical_parallel_calls_all_settle_without_an_alert(daemon, width):
    w, ids = Sender(), [f"c{n}" for n in range(width)]
    await daemon.store(*map(w.tool_started, ids), *map(w.tool_failed, ids))
    assert not await loops(daemon)
    assert len(await daemon.records("worker_tool_failed")) == width


@pytest.mark.parametrize("period", [2, 3, 4, 5])
async def test_a_cycle_raises_one_alert_that_names_it(daemon, period):
    w, tools, events = Agent(), [f"tool{n}" for n in range(period)], []
    for tool in tools * 8:
        events += [*w.call(tool, {}, f"from {tool}"), w.note(), w.usage(input_tokens=5)]
    await daemon.store(*events)
    (alert,) = await loops(daemon)
    assert alert.rule == "cycle"
    assert f"a cycle of {period} calls" in alert.message
    assert all(tool in alert.message for tool in tools)


async def test_varied_calls_that_meet_one_error_are_a_loop(daemon):
    (alert,) = await judge(daemon, [("pay", {"sum": n}, OSError("declined")) for n in range(10)])
    assert alert.rule == "same_failure"
    assert "the last to pay, met the same failure" in alert.message
    assert "declined" in alert.message


async def test_errors_that_each_name_another_file_are_no_loop(daemon):
    calls = [("read", {"part": n}, OSError(f"no such file: part{n}.txt")) for n in range(30)]
    assert not await judge(daemon, calls)


@pytest.mark.parametrize(
    "noisy",
    [
        lambda n: f"2031-04-05T10:00:{n:02}Z pending",
        lambda n: f"pending after {n}.5s",
        lambda n: f"pending, pid {4000 + n}",
        lambda n: f"pending {uuid.UUID(int=n)}",
        lambda n: {"state": "pending", "timestamp": 1_900_000_000 + n},
        lambda n: {"state": "pending", "duration_ms": n},
        lambda n: {"state": "pending", "pid": 4000 + n},
        lambda n: {"state": "pending", "id": str(uuid.UUID(int=n))},
    ],
)
async def test_noise_does_not_hide_a_repeat(daemon, noisy):
    (alert,) = await judge(daemon, [("status", {"job": 7}, noisy(n)) for n in range(10)])
    assert alert.rule == "repeat"
    assert "has given the same result 5 times" in alert.message


@pytest.mark.parametrize("result", ["same", REFUSED])
async def test_a_new_context_makes_a_repeat_new(daemon, result):
    w = Agent()
    await daemon.store(
        *(e for n in range(30) for e in w.call(result=result, context_digest=f"{n}"))
    )
    assert not await loops(daemon)


@pytest.mark.parametrize(
    ("policy", "traits"),
    [
        ("[loop]\npolling_seconds = 20", {"polling": True}),
        ("[tools.status]\npolling = true\ntimeout_seconds = 20", {}),
        ("", {"polling": True, "timeout_ms": 20_000}),
    ],
)
async def test_frozen_polling_alerts_only_past_its_limit(start_daemon, policy, traits):
    daemon, w = await start_daemon(RARE_HEARTBEATS + policy), Agent()
    await daemon.store(*(e for _ in range(30) for e in w.call("status", {}, "wait", traits=traits)))
    await daemon.advance(19)
    await daemon.store(*w.call("status", {}, "wait", traits=traits))
    assert not await loops(daemon)
    await daemon.advance(2)
    await daemon.store(*w.call("status", {}, "wait", traits=traits))
    assert [alert.rule for alert in await loops(daemon)] == ["polling"]
    await daemon.store(*w.call("status", {}, "done", traits=traits))
    assert await loops(daemon, "alert_cleared")


async def test_progress_clears_the_alert_and_a_relapse_raises_another(daemon):
    w = Agent()
    await daemon.store(*w.fails(4))
    assert not await loops(daemon, "alert_cleared")
    await daemon.store(*w.call("read", {}, "news"))
    assert len(await loops(daemon, "alert_cleared")) == 1
    await daemon.store(*w.fails(5))
    assert len(await loops(daemon)) == 2


async def test_a_loop_is_followed_across_restarts(daemon):
    w = Agent()
    for _ in range(4):
        await daemon.store(*w.call())
        await daemon.restart()
    (alert,) = await loops(daemon)
    assert "has failed the same way 3 times" in alert.message


def test_the_meter_stays_bounded():
    loop_state = LoopState()
    for n in range(1000):
        loop_score.observe(
            loop_state, loop_score.short(n), loop_score.short(~n), ResultClass.PLAIN, n
        )
    assert len(loop_state.history) == 8 * loop_score.REMEMBERED_CALLS


async def test_a_block_refuses_only_the_repeated_call(start_daemon):
    daemon, w = await start_daemon('[loop]\nladder = ["block"]'), Agent()
    await daemon.store(*w.call("read", {}, "text"), *w.fails(3))
    assert await ask_permit(daemon, w, "same", "fetch", args_json="{}") == "alert.loop"
    assert await ask_permit(daemon, w, "varied", "fetch", args_json='{"mirror": 2}') == "granted"
    assert await ask_permit(daemon, w, "earlier", "read", args_json="{}") == "granted"


async def test_the_ladder_climbs_by_repeats(start_daemon):
    policy = '[loop]\nladder = ["steer", "block", "cancel"]\nstep_repeats = 2'
    daemon, w = await start_daemon(policy), Agent()
    for times, actions in [(3, ["steer"]), (2, ["steer", "block"])]:
        await daemon.store(*w.fails(times))
        assert [a.action for a in await loops(daemon, "alert", "alert_escalated")] == actions
    await daemon.store(*w.fails(2))
    commands = [record.command for record in await daemon.records("command")]
    assert [command.WhichOneof("kind") for command in commands] == ["steer", "cancel"]
    assert commands[-1].cancel.alert_kind == "loop"


@pytest.mark.parametrize(
    ("policy", "expected"),
    [
        ("", ["notify"]),
        ('[loop]\npreset = "strict"', []),
        ("[workers.patient]\nloop.threshold = 100", []),
        ("[workers.other]\nloop.threshold = 100", ["notify"]),
        ("[tools.fetch]\nloop_threshold = 100", []),
        ('[tools.fetch]\nloop_ladder = ["cancel"]', ["cancel"]),
    ],
)
async def test_settings_apply_by_name_and_by_tool(start_daemon, policy, expected):
    daemon, w = await start_daemon(policy), Agent()
    await daemon.store(w.started(name="patient"), *w.fails(3))
    assert [alert.action for alert in await loops(daemon)] == expected
