import json

import roundabout
from roundabout import SupervisorTools
from tests.sdk.supervisor.support import Puppet


def test_both_shapes_define_the_same_tools():
    tools = SupervisorTools(print)
    anthropic = {each["name"]: each["input_schema"] for each in tools.anthropic()}
    openai = {each["function"]["name"]: each["function"]["parameters"] for each in tools.openai()}
    assert list(anthropic) == [
        *("spawn", "wait", "peek", "steer", "answer", "cancel"),
        *("interrupt", "pause", "resume", "limit", "retry"),
    ]
    assert json.loads(json.dumps(openai)) == anthropic


def test_a_model_runs_a_child_from_spawn_to_result(connected, patient):
    launched = []
    tools = SupervisorTools(lambda child, _: launched.append(Puppet(connected, child.worker_id)))
    with roundabout.worker("lead", run_id="r", budget_usd=1):
        assert "Budget: $1.00." in tools.call("spawn", '{"task": "dig", "budget_usd": 5}')
        (child,) = launched
        named = {"worker": child.worker_id}
        child.ask("q1")
        assert "(request q1): Which region?" in tools.call("wait", {})
        tools.call("answer", {"request_id": "q1", "text": "north"})
        assert "Refused (settled)" in tools.call("answer", {"request_id": "q1", "text": "south"})
        tools.call("steer", {**named, "text": "hurry"})
        assert [c.answer.value_json or c.steer.text for c in child.commands()] == [
            '"north"',
            "hurry",
        ]
        assert "running" in tools.call("peek", named)

        child.seek_approval("p1", "PERSON")
        assert "a person's approval" in tools.call("wait", {})
        approval = {"request_id": "p1", "text": "fine", "decision": "approve"}
        assert "Refused (forbidden)" in tools.call("answer", approval)
        assert "timed out" in tools.call("wait", {"timeout_seconds": 0})

        child.finish()
        assert tools.call("wait", {}).endswith("Result: done")
        assert "nothing to wait for" in tools.call("wait", {})
        assert "Refused (finished)" in tools.call("cancel", named)


def test_mistakes_come_back_as_text(connected, patient):
    def launch(child, arguments):
        launched.append(child)
        raise OSError("no such program")

    launched, tools, outsider = [], SupervisorTools(launch), Puppet(connected, "outsider")
    with roundabout.worker("lead", run_id="r"):
        for name, arguments, expected in [
            ("fly", {}, "there is no tool 'fly'"),
            ("peek", "{", "not JSON"),
            ("peek", "[]", "a JSON object"),
            ("peek", {}, "peek needs worker"),
            ("peek", {"worker": "other/w"}, "another run"),
            ("wait", {"workers": "w"}, "a list of strings"),
            ("wait", {"workers": ["typo"]}, "Refused (not_found)"),
            ("wait", {"seconds": 1}, "and not 'seconds'"),
            ("wait", {"wake_on_trouble": "yes"}, "true or false"),
            ("limit", {"worker": "w", "max_calls": 1.5}, "a whole number"),
            ("limit", {"worker": "w"}, "limit needs a budget"),
            ("retry", {"worker": "outsider"}, "not a worker that you spawned"),
            ("cancel", {"worker": "outsider"}, "Refused (forbidden)"),
            ("spawn", {"task": "dig", "budget_usd": -1}, "budget_usd must be"),
            ("spawn", {"task": "dig"}, "OSError: no such program"),
        ]:
            assert expected in tools.call(name, arguments)
    assert not outsider.commands()
    assert roundabout.supervise(launched[0], timeout=20).status == "cancelled"


async def test_the_async_dispatcher_awaits_an_async_launch(connected, patient):
    async def launch(child, arguments):
        Puppet(connected, child.worker_id).finish(json.dumps(arguments["task"]))

    tools = SupervisorTools(launch)
    async with roundabout.worker("lead", run_id="r"):
        for task in ("dig", "sift"):
            await tools.call_async("spawn", {"task": task})
        text = await tools.call_async("wait", {})
    assert text.startswith("2 workers: 2 success") and "dig" in text and "sift" in text
