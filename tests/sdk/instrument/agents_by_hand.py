"""A hand-written agent loop on each of the three APIs, sync or async, streamed or not."""

import contextlib
import functools
import inspect
import json
import ssl

import anthropic
import openai

APIS = ["chat", "responses", "anthropic"]
HELLO = [{"role": "user", "content": "hello"}]


@functools.cache
def _tls():
    """Loading the system's certificates would take most of each test's time."""
    return ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)


def client_for(api, is_async=False, **options):
    sdk, name = (anthropic, "Anthropic") if api == "anthropic" else (openai, "OpenAI")
    http = (sdk.DefaultAsyncHttpxClient if is_async else sdk.DefaultHttpxClient)(verify=_tls())
    return getattr(sdk, "Async" * is_async + name)(http_client=http, **options)


def endpoint(client, api, history=HELLO):
    """The resource that makes model calls, and the arguments that each takes."""
    if api == "chat":
        return client.chat.completions, {"model": "m", "messages": history}
    if api == "responses":
        return client.responses, {"model": "m", "input": history}
    return client.messages, {"model": "m", "messages": history, "max_tokens": 100}


def create(client, api, **options):
    resource, arguments = endpoint(client, api)
    return resource.create(**arguments, **options)


async def done(value):
    return await value if inspect.isawaitable(value) else value


@contextlib.asynccontextmanager
async def entered(manager):
    if hasattr(manager, "__aenter__"):
        async with manager as value:
            yield value
    else:
        with manager as value:
            yield value


async def drained(stream):
    return [each async for each in stream] if hasattr(stream, "__aiter__") else list(stream)


async def ask(client, api, history=HELLO, *, streamed=False):
    resource, arguments = endpoint(client, api, history)
    if not streamed:
        return await done(resource.create(**arguments))
    final = {"chat": "completion", "responses": "response", "anthropic": "message"}[api]
    async with entered(resource.stream(**arguments)) as stream:
        return await done(getattr(stream, f"get_final_{final}")())


def text_of(api, reply):
    if api == "chat":
        return reply.choices[0].message.content
    if api == "responses":
        return reply.output_text
    return "".join(block.text for block in reply.content if block.type == "text")


async def run_agent(client, api, tools, *, streamed=False):
    history = list(HELLO)
    for _ in range(20):
        reply = await ask(client, api, history, streamed=streamed)
        if not (added := _answer_calls(api, reply, tools)):
            return text_of(api, reply)
        history += added
    raise AssertionError("the agent was never stopped")


def _answer_calls(api, reply, tools):
    added = []
    if api == "chat":
        for call in reply.choices[0].message.tool_calls or ():
            function = {"name": call.function.name, "arguments": call.function.arguments}
            asked = {"id": call.id, "type": "function", "function": function}
            result = tools[call.function.name](**json.loads(call.function.arguments))
            added.append({"role": "assistant", "tool_calls": [asked]})
            added.append({"role": "tool", "tool_call_id": call.id, "content": result})
    elif api == "responses":
        for call in (item for item in reply.output if item.type == "function_call"):
            result = tools[call.name](**json.loads(call.arguments))
            added.append(call.model_dump(include={"type", "call_id", "name", "arguments"}))
            added.append(
                {"type": "function_call_output", "call_id": call.call_id, "output": result}
            )
    else:
        for call in (block for block in reply.content if block.type == "tool_use"):
            asked = call.model_dump(include={"type", "id", "name", "input"})
            result = {"tool_use_id": call.id, "content": tools[call.name](**call.input)}
            added.append({"role": "assistant", "content": [asked]})
            added.append({"role": "user", "content": [{"type": "tool_result", **result}]})
    return added


def model_calls(log):
    return [each.event.progress.model_ended for each in log("worker_model_ended")]


def tokens(log):
    """Of each model call: input, cache reads, cache writes and output."""
    return [
        (used.input_tokens, used.cache_read_tokens, used.cache_write_tokens, used.output_tokens)
        for used in (call.usage for call in model_calls(log))
    ]


def tool_events(log):
    return [each.type.removeprefix("worker_tool_") for each in log("worker_tool_*")]
