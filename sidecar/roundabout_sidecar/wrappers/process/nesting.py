"""One `run --gateway` inside another.

The inner gateway goes straight to the providers and reports its calls itself. It tells the outer
one only what they used, so that the outer budget and totals cover them without a sidecar.
"""

import asyncio
import contextlib
import json
import os
import urllib.request
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import msgspec
from aiohttp import web

from roundabout._types import notices
from roundabout_sidecar.wrappers.gateway.spend import Spend

SPEND_PATH = "/spend"
VARIABLE = "ROUNDABOUT_ENCLOSING_GATEWAY"
_TIMEOUT_SECONDS = 30


class Enclosing(msgspec.Struct):
    """What a run tells the runs inside it."""

    url: str = ""
    # The base URL that each of its own stands for.
    originals: dict[str, str] = {}
    store_prompts: bool = False

    @classmethod
    def from_environment(cls) -> "Enclosing":
        try:
            return msgspec.json.decode(os.environ.get(VARIABLE) or "{}", type=cls)
        except msgspec.DecodeError as error:
            raise ValueError(f"{VARIABLE} is for `run` to set: {error}") from None

    def encode(self) -> str:
        return msgspec.json.encode(self).decode()


class RunSpend(Spend):
    """Also counts towards the enclosing run's budget, and is refused by it."""

    def __init__(self, budget_usd: float | None, enclosing_url: str) -> None:
        super().__init__(budget_usd)
        # Whether any model call has come, and why one was refused.
        self.was_asked = False
        self.refused: str | None = None
        self._enclosing_url = enclosing_url
        # One thread, so that a question follows the usage before it.
        self._sender = ThreadPoolExecutor(1, "roundabout-enclosing")

    def add(self, usage: Mapping[str, Any], *, failed: bool = False) -> None:
        super().add(usage, failed=failed)
        if self._enclosing_url:
            self._sender.submit(self._post, {"usage": dict(usage), "failed": failed})

    def count_tool_calls(self, number: int) -> None:
        super().count_tool_calls(number)
        if self._enclosing_url:
            self._sender.submit(self._post, {"tool_calls": number})

    async def refusal(self) -> str | None:
        self.was_asked = True
        reason = await super().refusal()
        if self._enclosing_url and not reason:
            reason = await asyncio.wrap_future(self._sender.submit(self._post, {}))
        if reason:
            self.refused = reason
        return reason or None

    def summary(self) -> str:
        self._sender.shutdown()
        return super().summary()

    async def answer(self, request: web.BaseRequest) -> web.Response:
        """Takes an inner run's usage. An empty message asks for any refusal."""
        message = await request.json()
        if "usage" in message:
            self.add(message["usage"], failed=message["failed"])
        elif "tool_calls" in message:
            self.count_tool_calls(message["tool_calls"])
        else:
            return web.Response(text=await self.refusal() or "")
        return web.Response()

    def _post(self, message: dict[str, Any]) -> str:
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        url, body = self._enclosing_url + SPEND_PATH, json.dumps(message).encode()
        with contextlib.suppress(OSError), direct.open(url, body, _TIMEOUT_SECONDS) as reply:
            return str(reply.read().decode())
        notices.warn_once("the enclosing run does not answer, so its budget may not hold here")
        return ""
