from types import SimpleNamespace
from typing import Any
from uuid import uuid4

import pytest
from langchain.agents import create_agent
from langchain.agents.middleware import HumanInTheLoopMiddleware
from langchain_core.language_models.fake_chat_models import FakeMessagesListChatModel
from langchain_core.messages import AIMessage
from langchain_core.outputs import ChatGeneration, ChatResult
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode
from langgraph.types import Command, interrupt

from roundabout.integrations.langchain import Roundabout
from tests.sdk.integrations.frameworks import Supervised, search, steps

ASK = {"messages": [("user", "Find it")]}
USAGE = {
    "input_tokens": 100,
    "output_tokens": 7,
    "total_tokens": 107,
    "input_token_details": {"cache_read": 30, "cache_creation": 20},
}


class Scripted(FakeMessagesListChatModel):
    script: Any

    def bind_tools(self, tools, **kwargs):
        return self

    def _generate(self, messages, *args, **kwargs):
        reply = self.script(str(messages))
        if isinstance(reply, str):
            message = AIMessage(reply, usage_metadata=USAGE)
        else:
            call = {"name": reply[0], "args": reply[1], "id": uuid4().hex}
            message = AIMessage("", tool_calls=[call], usage_metadata=USAGE)
        return ChatResult(generations=[ChatGeneration(message=message)])


def scripted(script):
    return Scripted(script=script, responses=[])


def answer(state):
    return state["messages"][-1].content


@pytest.fixture
def agent():
    def build(script, tools, name="agent", **options):
        built = create_agent(scripted(script), tools, name=name, middleware=[Roundabout(**options)])

        async def run():
            return answer(await built.ainvoke(ASK))

        async def stream():
            return answer([each async for each in built.astream(ASK, stream_mode="values")][-1])

        return SimpleNamespace(run=run, stream=stream, run_sync=lambda: answer(built.invoke(ASK)))

    return build


@pytest.fixture
def pause():
    async def start(script, function):
        middleware = [Roundabout(), HumanInTheLoopMiddleware({function.__name__: True})]
        built = create_agent(
            scripted(script), [function], middleware=middleware, checkpointer=InMemorySaver()
        )
        config = {"configurable": {"thread_id": uuid4().hex}}
        await built.ainvoke(ASK, config)

        async def resume():
            approval = Command(resume={"decisions": [{"type": "approve"}]})
            return answer(await built.ainvoke(approval, config))

        return resume

    return start


class TestLangChain(Supervised):
    extra, needs = "langchain", "langchain.agents.middleware"

    def test_a_tool_node_of_a_graph_of_ones_own_is_supervised_across_an_interrupt(self, log):
        def confirm() -> str:
            """Asks a person."""
            return interrupt("Sure?")

        model, hooks = scripted(steps(("confirm", {}))), Roundabout()
        graph = StateGraph(MessagesState)
        graph.add_node("model", lambda state: {"messages": [model.invoke(state["messages"])]})
        graph.add_node("tools", ToolNode([confirm], wrap_tool_call=hooks.wrap_tool_call))
        built = graph.add_edge(START, "model").add_edge("model", "tools").compile(InMemorySaver())
        config = {"configurable": {"thread_id": uuid4().hex}}
        built.invoke(ASK, config)
        assert log.states() == ["idle"]
        assert answer(built.invoke(Command(resume="yes"), config)) == "yes"
        assert log.states() == ["succeeded"]
        assert len(log("worker_tool_completed")) == 2

    def test_each_prompt_of_a_thread_is_a_worker_and_a_retry_carries_it_on(self, log):
        def fail():
            raise OSError("no route")

        model = scripted(steps("first", fail, "second"))
        built = create_agent(model, middleware=[Roundabout()], checkpointer=InMemorySaver())
        config = {"configurable": {"thread_id": uuid4().hex}}
        built.invoke(ASK, config)
        with pytest.raises(OSError, match="no route"):
            built.invoke(ASK, config)
        assert log.states() == ["succeeded", "failed"]
        assert answer(built.invoke(None, config)) == "second"
        assert log.states() == ["succeeded", "succeeded"]

    def test_a_static_breakpoint_ends_the_worker_until_it_is_resumed(self, log):
        built = create_agent(
            scripted(steps(("search", {"query": "x"}), "done")),
            [search],
            middleware=[Roundabout()],
            checkpointer=InMemorySaver(),
            interrupt_before=["tools"],
        )
        config = {"configurable": {"thread_id": uuid4().hex}}
        built.invoke(ASK, config)
        assert log.states() == ["succeeded"]
        assert answer(built.invoke(None, config)) == "done"
        assert [each.worker_id for each in log("worker_tool_completed")] == log.workers()
