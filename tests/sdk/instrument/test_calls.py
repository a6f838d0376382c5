"""What is seen of the real SDKs' calls."""

import asyncio
import gzip
import json
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import anthropic
import httpx
import openai
import pytest

import roundabout
from roundabout._providers import routes
from tests.sdk.instrument.agents_by_hand import (
    APIS,
    HELLO,
    ask,
    client_for,
    create,
    done,
    drained,
    endpoint,
    entered,
    model_calls,
    run_agent,
    text_of,
    tokens,
    tool_events,
)
from tests.support.provider import Call, Turn, turns

TURN = (50, 30, 20, 7)
SEARCH = Turn(calls=[Call("search", {"query": "x"})])
each_api = pytest.mark.parametrize("api", APIS)
sync_and_async = pytest.mark.parametrize("is_async", [False, True], ids=["sync", "async"])


@each_api
@sync_and_async
@pytest.mark.parametrize("streamed", [False, True], ids=["whole", "streamed"])
async def test_a_loop_is_reported_with_its_calls_and_cost(provider, log, api, is_async, streamed):
    provider.reset(turns(SEARCH, "done"))
    client, tools = client_for(api, is_async), {"search": lambda query: f"nothing on {query}"}
    async with roundabout.worker("Find it"):
        assert await run_agent(client, api, tools, streamed=streamed) == "done"
    turn = ["worker_model_started", "worker_model_ended"]
    call = ["worker_tool_started", "worker_tool_completed"]
    records = [each for each in log() if each.HasField("event")]
    assert [each.type for each in records[1:-1]] == [*turn, *call, *turn]
    assert json.loads(records[3].event.progress.tool_started.args_json) == {"query": "x"}
    assert records[4].event.progress.tool_completed.result_json == '"nothing on x"'
    assert tokens(log) == [TURN, TURN]
    assert "hello" not in str(records)


@each_api
@sync_and_async
async def test_each_helper_counts_once(provider, log, api, is_async):
    roundabout.instrument()
    resource, arguments = endpoint(client_for(api, is_async), api)
    with roundabout.worker("Ask"):
        assert text_of(api, await done(resource.parse(**arguments))) == "done"
        raw = await done(resource.with_raw_response.create(**arguments))
        assert text_of(api, await done(raw.parse())) == "done"
        assert raw.elapsed.total_seconds() > 0
        async with entered(resource.with_streaming_response.create(**arguments)) as response:
            assert text_of(api, await done(response.parse())) == "done"
        events = await drained(await done(resource.create(**arguments, stream=True)))
    assert tokens(log) == [TURN] * 4
    if api == "chat":
        assert all(chunk.choices for chunk in events)


@each_api
@pytest.mark.parametrize("how", ["closed", "dropped", "kept"])
def test_an_abandoned_stream_is_charged_as_an_estimate(provider, log, api, how):
    provider.reset(turns(Turn("word " * 100, piece=40, cut_after=8, stall=True)))
    client = client_for(api)
    with roundabout.worker("Ask"):
        stream = create(client, api, stream=True)
        for _ in range(7):
            next(stream)
        if how == "closed":
            stream.close()
        elif how == "dropped":
            del stream
        assert len(model_calls(log)) == (how != "kept")
    (call,) = model_calls(log)
    assert call.usage.estimated and not call.no_usage
    assert call.usage.input_tokens > 0
    assert call.usage.output_tokens >= 30
    if how == "kept":
        stream.close()
    assert provider.abandoned.wait(20)


async def test_a_stream_whose_task_is_cancelled_is_charged(provider, log):
    provider.reset(turns(Turn("word " * 100, piece=40, cut_after=4, stall=True)))
    async with roundabout.worker("Ask"):
        stream = await create(client_for("chat", is_async=True), "chat", stream=True)
        for _ in range(4):
            await anext(stream)
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(anext(stream), 0.01)
        assert [call.usage.estimated for call in model_calls(log)] == [True]


@sync_and_async
async def test_a_call_that_times_out_is_charged_for_its_prompt(provider, log, is_async):
    provider.reset(turns(Turn(delay=60)))
    client = client_for("chat", is_async, max_retries=0, timeout=openai.Timeout(20, read=0.01))
    with roundabout.worker("Ask"), pytest.raises(openai.APITimeoutError):
        await ask(client, "chat")
    (call,) = model_calls(log)
    assert (call.usage.estimated, call.usage.input_tokens > 0) == (True, True)


def test_a_stream_can_be_read_after_its_worker_has_ended(provider, log):
    with roundabout.worker("Ask"):
        stream = create(client_for("chat"), "chat", stream=True)
    assert "".join(chunk.choices[0].delta.content or "" for chunk in stream) == "done"
    assert [call.usage.estimated for call in model_calls(log)] == [True]


@pytest.mark.parametrize(("api", "sdk"), [("chat", openai), ("anthropic", anthropic)])
def test_the_providers_errors_and_retries_are_the_sdks_own(provider, log, api, sdk):
    busy = Turn(status=500, headers={"retry-after-ms": "1"})
    provider.reset(turns(busy, "done", Turn(status=400, error="no such model")))
    client = client_for(api)
    with roundabout.worker("Ask"):
        assert text_of(api, create(client, api)) == "done"
        with pytest.raises(sdk.BadRequestError, match="no such model"):
            create(client, api)
    assert [call.error[-3:] for call in model_calls(log)] == ["500", "", "400"]


@pytest.mark.parametrize(
    ("api", "choice"),
    [
        ("chat", {"type": "function", "function": {"name": "search"}}),
        ("responses", {"type": "function", "name": "search"}),
        ("anthropic", {"type": "tool", "name": "search"}),
    ],
)
def test_a_forced_tool_call_is_not_left_open(provider, log, api, choice):
    provider.reset(turns(SEARCH))
    with roundabout.worker("Extract"):
        create(client_for(api), api, tool_choice=choice)
        assert tool_events(log) == ["started", "completed"]


def test_a_compressed_reply_is_read(provider, log):
    usage = {"prompt_tokens": 5, "completion_tokens": 2}
    body = {"choices": [{"message": {"content": "done"}}], "usage": usage}
    packed = gzip.compress(json.dumps(body).encode())
    provider.reset(turns(Turn(raw=packed, headers={"content-encoding": "gzip"})))
    with roundabout.worker("Ask"):
        assert text_of("chat", create(client_for("chat"), "chat")) == "done"
    assert tokens(log) == [(5, 0, 0, 2)]


@pytest.mark.parametrize("streamed", [False, True])
@pytest.mark.parametrize("broken", ["request", "read_history", "ask_for_usage", "read"])
async def test_a_fault_in_reading_does_not_fail_the_call(
    provider, log, monkeypatch, caplog, broken, streamed
):
    def fail(*arguments):
        raise KeyError("a bug")

    if broken == "read":
        broken = "read_event" if streamed else "read_body"
    monkeypatch.setattr(type(routes.CHAT), broken, fail)
    with roundabout.worker("Ask"):
        assert text_of("chat", await ask(client_for("chat"), "chat", streamed=streamed)) == "done"
    assert len(model_calls(log)) == 1
    assert "a bug" in caplog.text


def test_prompts_are_stored_once_switched_on(provider, log):
    roundabout.instrument(store_prompts=True)
    roundabout.instrument()
    with roundabout.worker("Ask"):
        create(client_for("chat"), "chat")
    (started,) = log("worker_model_started")
    assert json.loads(started.event.progress.model_started.prompt) == HELLO
    assert model_calls(log)[0].reply == "done"


def test_other_calls_pass_untouched(provider, log):
    with httpx.Client() as http:
        client = openai.OpenAI(http_client=http)
        list(create(client, "chat", stream=True))
        with roundabout.worker("Ask"):
            create(client, "chat")
            http.post(f"{provider.url}/v1/chat/completions", json={"model": "m", "messages": HELLO})
            client_for("anthropic").messages.count_tokens(model="m", messages=HELLO)
        list(create(client, "chat", stream=True))
    assert tokens(log) == [TURN]
    assert not any("stream_options" in prompt.body for prompt in provider.prompts)


@each_api
@pytest.mark.parametrize("streamed", [False, True])
def test_a_reply_with_no_usage_is_said_to_be_estimated(provider, log, caplog, api, streamed):
    provider.reset(turns("counted", Turn("not counted", usage=None)))
    with roundabout.worker("Ask", max_tokens=9000):
        for _ in range(3):
            list(create(client_for(api), api, stream=streamed))
    assert [call.no_usage for call in model_calls(log)] == [False, True, True]
    assert caplog.text.count("no usage") == 1
    assert [each.alert.rule for each in log("alert")] == ["no_usage"]


def test_a_signed_request_is_not_changed(provider, log):
    client = client_for("chat", default_headers={"Authorization": "AWS4-HMAC-SHA256 made-up"})
    with roundabout.worker("Ask"):
        list(create(client, "chat", stream=True))
    assert "stream_options" not in provider.prompts[0].body
    assert [call.usage.estimated for call in model_calls(log)] == [True]


def test_a_thread_calls_for_the_only_worker_and_evades_no_limit(provider, log):
    client = client_for("chat")
    with ThreadPoolExecutor(1) as pool, roundabout.worker("Ask", max_turns=9):
        pool.submit(create, client, "chat").result()
        with roundabout.worker("Inner"), pytest.raises(roundabout.Denied) as denied:
            pool.submit(create, client, "chat").result()
    assert (denied.value.rule, provider.calls, tokens(log)) == ("ambiguous", 1, [TURN])


async def test_concurrent_workers_share_a_client(provider, log):
    together = threading.Barrier(3, timeout=20)
    provider.reset(lambda prompt: str(together.wait()))
    client = client_for("anthropic", is_async=True)

    async def work():
        async with roundabout.worker("Ask"):
            await ask(client, "anthropic", streamed=True)

    await asyncio.gather(work(), work(), work())
    assert sorted(each.worker_id for each in log("worker_model_ended")) == sorted(log.workers())


async def test_a_call_inside_model_call_counts_once_and_one_beside_it_counts(provider, log):
    client, inside = client_for("chat", is_async=True), asyncio.Event()

    async def beside():
        await inside.wait()
        await ask(client, "chat")

    async with roundabout.worker("Ask") as worker:
        other = asyncio.create_task(beside())
        async with worker.model_call("m") as call:
            await ask(client, "chat")
            inside.set()
            await other
            call.usage(input_tokens=1)
        await ask(client, "chat")
    assert tokens(log) == [TURN, (1, 0, 0, 0), TURN]


async def test_a_tool_that_reports_itself_counts_once(provider, log):
    def in_a_block(query):
        with roundabout.current().tool_call("search", {"query": query}) as call:
            call.result("from the block")
        return "nothing"

    def search(query):
        return "nothing"

    for make in (lambda: in_a_block, lambda: roundabout.tool(name="lookup")(search)):
        provider.reset(turns(SEARCH, "done"))
        with roundabout.worker("Find it"):
            await run_agent(client_for("chat"), "chat", {"search": make()})
    assert tool_events(log) == ["started", "completed"] * 2
    assert "from the block" in str(log("worker_tool_completed")[0])


def test_a_client_that_was_in_use_before_is_covered(provider, log, monkeypatch):
    base = anthropic._base_client.SyncAPIClient
    monkeypatch.setattr(base, "request", base.request.__wrapped__)
    client = client_for("anthropic")
    with roundabout.worker("Ask"):
        create(client, "anthropic")
        roundabout.instrument()
        create(client, "anthropic")
    assert tokens(log) == [TURN]


LATE_IMPORT = """
import multiprocessing, sys, roundabout

roundabout.instrument()
assert "openai" not in sys.modules
import openai

def ask():
    openai.OpenAI().chat.completions.create(model="m", messages=[])

with roundabout.worker("Ask", max_turns=9):
    ask()
    child = multiprocessing.get_context("fork").Process(target=ask)
    child.start()
    child.join()
"""


def test_a_later_import_and_a_child_process_are_covered(provider, log):
    subprocess.run([sys.executable, "-c", LATE_IMPORT], check=True, timeout=60)
    assert tokens(log) == [TURN] * 2
    assert log.states() == ["succeeded"] * 2
