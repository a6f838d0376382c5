"""Hooks a provider SDK where it hands each request to its HTTP client.

Both SDKs make every API call in `request()`, and every attempt at it with `_client.send()`. Only
those clients' `send` is replaced, and it acts only during `request()`.
"""

import contextlib
import functools
import os
import sys
import threading
import weakref
from collections.abc import Iterator
from contextvars import ContextVar
from types import ModuleType
from typing import Any

from roundabout._instrument import bodies
from roundabout._instrument.model_request import ModelRequest
from roundabout._providers import routes
from roundabout._types import notices
from roundabout._types.errors import Denied, Expired, Interrupted
from roundabout._types.gateway import REPORTED_HEADER, URL_VARIABLE
from roundabout._worker.callers import find_caller, may_have_caller
from roundabout._worker.conversation import ModelError
from roundabout._worker.cover import is_covered, reads_usage
from roundabout._worker.live import MODEL

_MARK = "_roundabout_hook"
_HTTP_LIBRARIES = ("httpx", "httpx2")

_in_request: ContextVar[bool] = ContextVar("roundabout.in_request", default=False)
_lock = threading.Lock()


class _Refusal(BaseException):
    """Carries a refusal past the SDK, which would retry or wrap an Exception."""

    def __init__(self, error: Exception) -> None:
        self.error = error


def gateway_url() -> str:
    return os.environ.get(URL_VARIABLE, "").rstrip("/")


def install(base_client: ModuleType) -> None:
    try:
        sync_client, async_client = base_client.SyncAPIClient, base_client.AsyncAPIClient
        request, request_async = sync_client.request, async_client.request
    except AttributeError as error:
        _cannot_hook(base_client.__name__, error)
        return

    @functools.wraps(request)
    def hooked(client: Any, *args: Any, **kwargs: Any) -> Any:
        with _requesting(client, _SyncSend):
            return request(client, *args, **kwargs)

    @functools.wraps(request_async)
    async def hooked_async(client: Any, *args: Any, **kwargs: Any) -> Any:
        with _requesting(client, _AsyncSend):
            return await request_async(client, *args, **kwargs)

    if not hasattr(request, _MARK):
        setattr(hooked, _MARK, True)
        sync_client.request, async_client.request = hooked, hooked_async


def _cannot_hook(module: str, why: object) -> None:
    sdk = module.partition(".")[0]
    notices.warn_once(f"instrument() does not see calls through {sdk}: {why}")


@contextlib.contextmanager
def _requesting(client: Any, send: "type[_Send]") -> Iterator[None]:
    if watched := may_have_caller():
        try:
            send.replace_on(client._client)
        except (AttributeError, TypeError) as error:
            _cannot_hook(type(client).__module__, error)
    token = _in_request.set(watched)
    try:
        yield
    except _Refusal as refusal:
        raise refusal.error from None
    finally:
        _in_request.reset(token)


@contextlib.contextmanager
def _carrying_refusals() -> Iterator[None]:
    try:
        yield
    except (Denied, Expired, Interrupted) as error:
        if _in_request.get():
            raise _Refusal(error) from None
        raise


class _Send:
    """Stands in for one HTTP client's `send`."""

    @classmethod
    def replace_on(cls, client: Any) -> None:
        with _lock:
            if not hasattr(vars(client).get("send"), _MARK):
                client.send = cls(client)

    def __init__(self, client: Any) -> None:
        packages = (base.__module__.partition(".")[0] for base in type(client).__mro__)
        if not (library := next((each for each in packages if each in _HTTP_LIBRARIES), None)):
            raise TypeError(f"its HTTP client is a {type(client).__name__}")
        self._http: Any = sys.modules[library]
        # A strong reference would keep a dropped client's connections open until a collection.
        self._client = weakref.ref(client)
        self._replaced = vars(client).get("send")
        setattr(self, _MARK, True)

    def _send(self, request: Any, **options: Any) -> Any:
        if self._replaced:
            return self._replaced(request, **options)
        client: Any = self._client()
        return type(client).send(client, request, **options)

    def _read(self, request: Any) -> ModelRequest | None:
        """None unless it is a model call that is ours to report."""
        if not (_in_request.get() and request.method == "POST"):
            return None
        provider_format = routes.format_of(request.url.path)
        if not (provider_format and routes.is_billed(request.url.path)):
            return None
        if not (caller := find_caller(MODEL, asks=False)):
            return None
        if (gateway := gateway_url()) and str(request.url).startswith(f"{gateway}/"):
            request.headers[REPORTED_HEADER] = "1"
        if is_covered(caller.worker._reporter):
            return None
        try:
            body = request.content
        except self._http.RequestNotRead:
            body = b""
        return ModelRequest(caller, provider_format, request.url, body)

    def _asking_for_usage(self, request: Any) -> Any:
        """Frameworks stop asking for it when they have a base URL, such as the gateway's."""
        if REPORTED_HEADER not in request.headers or _is_signed(request):
            return request
        caller, path = find_caller(MODEL, asks=False), request.url.path
        wanted = caller and reads_usage(caller.worker._reporter)
        if not (wanted and routes.format_of(path) is routes.CHAT):
            return request
        if read := routes.read_request(routes.CHAT, path, request.content):
            routes.CHAT.ask_for_usage(read)
        return self._with_body(request, read.rewritten() if read else None)

    def _with_body(self, request: Any, body: bytes | None) -> Any:
        if body is None:
            return request
        headers = request.headers.copy()
        headers["content-length"] = str(len(body))
        return self._http.Request(
            request.method,
            request.url,
            headers=headers,
            content=body,
            extensions=request.extensions,
        )

    def _watched(self, call: ModelRequest, response: Any, body: type[bodies.Body]) -> Any:
        """A response like the provider's, whose body passes through the call."""
        if not isinstance(response, self._http.Response):
            call.abort(None)
        elif not response.is_success:
            call.abort(ModelError(f"the provider answered {response.status_code}"))
        else:
            call.accept(events="text/event-stream" in response.headers.get("content-type", ""))
            return body.wrap(self._http, response, call, _carrying_refusals)
        return response


def _is_signed(request: Any) -> bool:
    """AWS signatures cover the body, so it cannot be changed."""
    return bool(request.headers.get("authorization", "").startswith("AWS4-"))


class _SyncSend(_Send):
    def __call__(self, request: Any, *, stream: bool = False, **options: Any) -> Any:
        with _carrying_refusals():
            if not (call := self._read(request)):
                return self._send(self._asking_for_usage(request), stream=stream, **options)
            with call.aborting_on_error():
                call.caller.open()
                body = call.notifier.run(call.begin(may_change=not _is_signed(request)))
                request = self._with_body(request, body)
                with call.awaiting_reply(self._http.ReadTimeout), call.step:
                    response = self._send(request, stream=True, **options)
                response = self._watched(call, response, bodies.SyncBody)
            if not stream:
                with contextlib.closing(response):
                    response.read()
            return response


class _AsyncSend(_Send):
    async def __call__(self, request: Any, *, stream: bool = False, **options: Any) -> Any:
        with _carrying_refusals():
            if not (call := self._read(request)):
                return await self._send(self._asking_for_usage(request), stream=stream, **options)
            with call.aborting_on_error():
                await call.caller.open_async()
                body = await call.notifier.run_async(call.begin(may_change=not _is_signed(request)))
                request = self._with_body(request, body)
                with call.awaiting_reply(self._http.ReadTimeout), call.step:
                    response = await self._send(request, stream=True, **options)
                response = self._watched(call, response, bodies.AsyncBody)
            if not stream:
                async with contextlib.aclosing(response):
                    await response.aread()
            return response
