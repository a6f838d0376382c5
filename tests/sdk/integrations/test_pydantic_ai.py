import json
from types import SimpleNamespace

import pytest
from pydantic_ai import Agent, DeferredToolRequests, RunContext, Tool
from pydantic_ai.messages import ModelResponse, TextPart, ToolCallPart
from pydantic_ai.models.function import DeltaToolCall, FunctionModel
from pydantic_ai.usage import RequestUsage

import roundabout
from roundabout.integrations.pydantic_ai import Roundabout
from tests.sdk.integrations.frameworks import Supervised, steps

USAGE = {"input_tokens": 100, "cache_read_tokens": 30, "cache_write_tokens": 20, "output_tokens": 7}


@pytest.fixture(autouse=True)
def offline(monkeypatch):
    monkeypatch.setattr("pydantic_ai.models.ALLOW_MODEL_REQUESTS", False)


def scripted(script):
    async def respond(messages, info):
        reply = script(str(messages))
        part = TextPart(reply) if isinstance(reply, str) else ToolCallPart(*reply)
        return ModelResponse([part], usage=RequestUsage(**USAGE))

    async def stream(messages, info):
        reply = script(str(messages))
        yield (
            reply if isinstance(reply, str) else {0: DeltaToolCall(reply[0], json.dumps(reply[1]))}
        )

    return FunctionModel(respond, stream_function=stream)


@pytest.fixture
def agent(monkeypatch):
    # A streamed FunctionModel would estimate its usage.
    usage = property(lambda _: RequestUsage(**USAGE), lambda *_: None)
    monkeypatch.setattr(
        "pydantic_ai.models.function.FunctionStreamedResponse._usage", usage, raising=False
    )

    def build(script, tools, name="agent", **options):
        built = Agent(
            scripted(script), tools=tools, name=name, capabilities=[Roundabout(**options)]
        )

        async def run():
            return (await built.run("Find it")).output

        async def stream():
            async with built.run_stream("Find it") as result:
                return await result.get_output()

        return SimpleNamespace(
            run=run, stream=stream, run_sync=lambda: built.run_sync("Find it").output
        )

    return build


@pytest.fixture
def pause():
    async def start(script, function):
        built = Agent(
            scripted(script),
            tools=[Tool(function, requires_approval=True)],
            output_type=[str, DeferredToolRequests],
            capabilities=[Roundabout()],
        )
        paused = await built.run("Find it")

        async def resume():
            answers = paused.output.build_results(approve_all=True)
            history = paused.all_messages()
            return (await built.run(message_history=history, deferred_tool_results=answers)).output

        return resume

    return start


class TestPydanticAI(Supervised):
    extra, needs = "pydantic-ai", "pydantic_ai"

    async def test_the_run_context_is_no_argument_of_a_decorated_tool(self, agent, log):
        @roundabout.tool
        def fetch(ctx: RunContext, page: int) -> str:
            return "empty"

        await agent(steps(("fetch", {"page": 1}), "done"), [fetch]).run()
        (call,) = log("worker_tool_started")
        assert json.loads(call.event.progress.tool_started.args_json) == {"page": 1}
