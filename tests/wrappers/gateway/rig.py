"""A gateway between a plain HTTP client and the scripted provider, with a real daemon behind it."""

import asyncio
import contextlib
import json

import roundabout
from roundabout.v1 import service_pb2
from roundabout_sidecar.wrappers.gateway.server import Settings, serve

KEY = "made-up-0123456789"
FORMATS = ("chat", "responses", "anthropic", "gemini")


def said(text):
    return {"role": "user", "content": text}


def request_in(name, *, stream=True, text="fix the build"):
    """The path, from the upstream's name on, and the body."""
    if name == "gemini":
        method = "streamGenerateContent?alt=sse" if stream else "generateContent"
        contents = [{"role": "user", "parts": [{"text": text}]}]
        return f"/gemini/v1beta/models/gemini-2.5-pro:{method}", {"contents": contents}
    path, model, field = {
        "chat": ("/openai/chat/completions", "gpt-4o", "messages"),
        "responses": ("/openai/responses", "gpt-4o", "input"),
        "anthropic": ("/anthropic/v1/messages", "claude-sonnet-4-5", "messages"),
    }[name]
    return path, {"model": model, "stream": stream, field: [said(text)]}


def after_result(call_id, result="ok"):
    """An Anthropic history that answers that call."""
    use = {"type": "tool_use", "id": call_id, "name": "search", "input": {}}
    answer = {"type": "tool_result", "tool_use_id": call_id, "content": result}
    return [said("fix the build"), {"role": "assistant", "content": [use]}, said([answer])]


def claude(session, agent="", parent=""):
    ids = {"session": session, "agent": agent, "parent-agent": parent}
    return {f"x-claude-code-{name}-id": value for name, value in ids.items() if value}


async def until(check):
    async with asyncio.timeout(20):
        while not (value := await check()):
            await asyncio.sleep(0.01)
    return value


class Rig:
    def __init__(self, daemon, provider, http, state_file):
        self.daemon = daemon
        self.provider = provider
        self.http = http
        self.state_file = state_file
        self.root = None
        self.running = contextlib.AsyncExitStack()

    async def start(self, **settings):
        """Also restarts it."""
        await self.running.aclose()
        url = self.provider.url
        upstreams = {"openai": f"{url}/v1", "anthropic": url, "gemini": url}
        settings = {"upstreams": upstreams, "state_file": self.state_file} | settings
        self.gateway = await self.running.enter_async_context(serve(Settings(**settings)))

    async def start_under_root(self, run_id="run", **settings):
        self.root = roundabout.worker("a command", run_id=run_id, worker_id="root")
        await asyncio.to_thread(self.root.__enter__)
        await self.start(root=self.root, **settings)

    async def open(self, name="anthropic", headers=None, *, worker="", stream=True, **fields):
        """Returns once the reply's head has come. The session is `s` unless headers are given."""
        path, body = request_in(name, stream=stream)
        return await self.http.post(
            self.gateway.url + (f"/w/{worker}" if worker else "") + path,
            json=body | fields,
            headers={"x-session-id": "s"} if headers is None else headers,
        )

    async def ask(self, *arguments, **options):
        reply = await self.open(*arguments, **options)
        await reply.read()
        return reply

    async def refusal(self, *arguments, **options):
        reply = await self.ask(*arguments, **options)
        assert reply.headers["x-should-retry"] == "false"
        return reply.status, json.loads(await reply.read())["error"]["message"]

    async def settle(self):
        assert await asyncio.to_thread(roundabout.flush, 20)

    async def worker(self, target="s/main"):
        await self.settle()
        return await self.daemon.worker(target)

    async def tree(self):
        """Each worker's parent, by RUN/WORKER."""
        await self.settle()
        request = service_pb2.ListWorkersRequest(include_finished=True)
        workers = (await self.daemon.stub.ListWorkers(request)).workers
        return {f"{each.ref.run_id}/{each.ref.worker_id}": each.parent_id for each in workers}

    async def reaches(self, state, target="s/main"):
        async def check():
            return await self.daemon.state(target) == state

        await self.settle()
        await until(check)

    async def steer(self, text, target="s/main"):
        await self.settle()
        await self.daemon.command(target, steer={"text": text}, actor="ada")

        async def delivered():
            return (await self.daemon.worker(target)).commands[-1].state > 1

        await until(delivered)

    async def log(self):
        await self.settle()
        return "\n".join(map(str, await self.daemon.records()))

    async def upstream_is_closed(self):
        return await asyncio.to_thread(self.provider.abandoned.wait, 20)


def policy(text):
    def mark(test):
        test.policy = text
        return test

    return mark
