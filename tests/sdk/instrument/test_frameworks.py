"""Frameworks on top of the instrumented SDKs, with an adapter and without."""

import agents
import pydantic_ai
import pytest
import smolagents
from agents.run import set_default_agent_runner
from langchain.agents import create_agent
from langchain_openai import ChatOpenAI
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode, tools_condition
from pydantic_ai.models.openai import OpenAIChatModel
from pydantic_ai.providers.openai import OpenAIProvider

import roundabout
from roundabout._types.gateway import URL_VARIABLE
from roundabout.integrations import langchain, openai_agents
from roundabout.integrations import pydantic_ai as for_pydantic_ai
from tests.sdk.instrument.agents_by_hand import client_for, create, tokens, tool_events
from tests.support.process import eventually
from tests.support.provider import Call, Turn, turns

TURN = (50, 30, 20, 7)
ASKED = {"messages": [("user", "Find it")]}


@pytest.fixture(autouse=True)
def offline_and_restored(monkeypatch):
    for variable in ("LANGSMITH_TRACING", "LANGCHAIN_TRACING_V2"):
        monkeypatch.delenv(variable, raising=False)
    monkeypatch.setenv("OPENAI_AGENTS_DISABLE_TRACING", "1")
    monkeypatch.setattr(agents.AgentBase, "get_all_tools", agents.AgentBase.get_all_tools)
    yield
    set_default_agent_runner(None)


def search(query: str) -> str:
    """Searches.

    Args:
        query: What for.
    """
    return f"nothing on {query}"


def search_again(prompt):
    return Turn(calls=[Call("search", {"query": f"topic {prompt.number}"})])


def steering(log):
    def script(prompt):
        roundabout.steer(log.target(), "try the archive")
        eventually(lambda: log("command_delivered"))
        return search_again(prompt)

    return script


def own_graph(provider):
    model = ChatOpenAI(model="m", base_url=f"{provider.url}/v1").bind_tools([search])
    graph = StateGraph(MessagesState)
    graph.add_node("think", lambda state: {"messages": [model.invoke(state["messages"])]})
    graph.add_node("tools", ToolNode([search]))
    graph.add_edge(START, "think")
    graph.add_conditional_edges("think", tools_condition)
    graph.add_edge("tools", "think")
    return graph.compile()


@pytest.mark.parametrize("how", ["invoke", "astream"])
async def test_a_graph_of_ones_own_is_steered_and_stopped_by_its_budget(provider, log, how):
    provider.reset(turns(steering(log), search_again))
    graph = own_graph(provider)
    with pytest.raises(roundabout.Cancelled, match="over the limit"):
        async with roundabout.worker("Find it", budget_usd=0.3):
            if how == "invoke":
                graph.invoke(ASKED)
            else:
                [each async for each in graph.astream(ASKED, stream_mode="messages")]
    assert tokens(log) == [TURN] * 3
    assert [each.heard.count("try the archive") for each in provider.prompts] == [0, 1, 1]
    assert tool_events(log)[:4] == ["started", "completed"] * 2


def test_smolagents_is_steered_and_stopped_by_its_budget(provider, log):
    provider.reset(turns(steering(log), search_again))
    model = smolagents.OpenAIModel("m", client=client_for("chat"))
    agent = smolagents.ToolCallingAgent([smolagents.tool(search)], model, verbosity_level=-1)
    with (
        pytest.raises(roundabout.Cancelled, match="over the limit"),
        roundabout.worker("Find it", budget_usd=0.3),
    ):
        agent.run("Find it")
    assert tokens(log) == [TURN] * 3
    assert [each.heard.count("try the archive") for each in provider.prompts] == [0, 1, 1]
    # It sends each result as a user's message.
    assert tool_events(log)[:4] == ["started", "completed"] * 2
    assert "nothing on topic 1" in str(log("worker_tool_completed")[0])


async def run_langchain(provider, tool, streamed):
    model = ChatOpenAI(model="m", base_url=f"{provider.url}/v1", stream_usage=True)
    agent = create_agent(model, [tool], middleware=[langchain.Roundabout()])
    if streamed:
        [each async for each in agent.astream(ASKED, stream_mode="messages")]
    else:
        agent.invoke(ASKED)


async def run_pydantic_ai(provider, tool, streamed):
    served = OpenAIProvider(openai_client=client_for("chat", is_async=True))
    model = OpenAIChatModel("m", provider=served)
    agent = pydantic_ai.Agent(model, tools=[tool], capabilities=[for_pydantic_ai.Roundabout()])
    if streamed:
        async with agent.run_stream("Find it") as result:
            await result.get_output()
    else:
        await agent.run("Find it")


async def run_openai_agents(provider, tool, streamed, **options):
    openai_agents.supervise()
    model = agents.OpenAIResponsesModel("m", client_for("responses", is_async=True))
    agent = agents.Agent("finder", instructions="Be brief", model=model)
    agent.tools = [agents.function_tool(tool)]
    if streamed:
        [e async for e in agents.Runner.run_streamed(agent, "Find it", **options).stream_events()]
    else:
        await agents.Runner.run(agent, "Find it", **options)


@pytest.mark.parametrize("run", [run_langchain, run_pydantic_ai, run_openai_agents])
@pytest.mark.parametrize("streamed", [False, True])
async def test_an_adapters_calls_count_once_and_so_does_a_tools_own(provider, log, run, streamed):
    def search(query: str) -> str:
        """Searches."""
        return create(client_for("anthropic"), "anthropic").content[0].text

    provider.reset(turns(steering(log), "a summary", "done"))
    await run(provider, search, streamed)
    assert (tokens(log), tool_events(log)) == ([TURN] * 3, ["started", "completed"])
    assert ["try the archive" in each.heard for each in provider.prompts] == [False, False, True]


async def test_openai_agents_keeps_the_prompts_prefix_when_steered(provider, log):
    provider.reset(turns(steering(log), search_again, "done"))
    await run_openai_agents(provider, search, streamed=False)
    _, second, third = (each.body["input"] for each in provider.prompts)
    assert {each.body["instructions"] for each in provider.prompts} == {"Be brief"}
    assert (second[-1]["role"], "try the archive" in str(second[-1])) == ("user", True)
    assert third[: len(second)] == second
    assert str(third).count("try the archive") == 1


def last_two_items(data):
    return agents.run.ModelInputData(data.model_data.input[-2:], data.model_data.instructions)


@pytest.mark.parametrize(
    ("options", "heard"),
    [
        ({"auto_previous_response_id": True}, [0, 1, 0]),
        ({"run_config": agents.RunConfig(call_model_input_filter=last_two_items)}, [0, 1, 1]),
    ],
    ids=["kept by the server", "cut by a filter"],
)
async def test_openai_agents_has_a_steer_once_in_its_history(provider, log, options, heard):
    provider.reset(turns(steering(log), search_again, "done"))
    await run_openai_agents(provider, search, streamed=False, **options)
    assert [each.heard.count("try the archive") for each in provider.prompts] == heard


async def test_an_adapters_stream_is_measured_under_the_gateway(provider, log, monkeypatch):
    monkeypatch.setenv(URL_VARIABLE, provider.url)
    agent = create_agent(ChatOpenAI(model="m", streaming=True), middleware=[langchain.Roundabout()])
    agent.invoke(ASKED)
    await agent.ainvoke(ASKED)
    openai_agents.supervise()
    model = agents.OpenAIChatCompletionsModel("m", client_for("chat", True))
    async for _ in agents.Runner.run_streamed(agents.Agent("a", model=model), "Go").stream_events():
        pass
    assert tokens(log) == [TURN] * 3
