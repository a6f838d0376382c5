"""Gemini's generateContent."""

from collections import Counter
from collections.abc import Collection, Iterator

from roundabout._providers.base import Format, Reply, Request, ToolCall, ToolResult
from roundabout._providers.values import (
    Json,
    as_count,
    as_object,
    as_objects,
    as_text,
    encode,
    text_of,
)

_STATUSES = {
    400: "INVALID_ARGUMENT",
    401: "UNAUTHENTICATED",
    403: "PERMISSION_DENIED",
    404: "NOT_FOUND",
    413: "INVALID_ARGUMENT",
}
# How their names end. Vertex AI says ON_DEMAND_FLEX.
_TIERS = ("flex", "priority")


class GenerateContent(Format):
    name = "gemini"
    # Its SDKs take a comment for a malformed event.
    ping = b"\n"

    def request(self, path: str, body: Json) -> Request:
        model, _, method = path.rpartition("/models/")[2].rpartition(":")
        request = Request(self, body, model, method == "streamGenerateContent")
        request.is_turn = method != "countTokens"
        return request

    def read_history(self, request: Request) -> list[Json]:
        contents = _holder(request).get("contents")
        return [contents] if isinstance(contents, dict) else as_objects(contents)

    def user_text(self, item: Json) -> str:
        return "" if self.is_from_model(item) else text_of(item.get("parts"))

    def results_in(self, item: Json) -> list[ToolResult]:
        """Ids are optional and clients invent them, so a result's id is its tool's name."""
        results = []
        for part in as_objects(item.get("parts")):
            if given := as_object(part.get("functionResponse") or part.get("function_response")):
                results.append(_result(as_text(given.get("name")), given.get("response")))
        return results

    def is_from_model(self, item: Json) -> bool:
        return item.get("role") == "model"

    def add_message(self, request: Request, after: int, text: str) -> None:
        contents = _holder(request)["contents"] = request.history
        contents.insert(after + 1, {"role": "user", "parts": [{"text": text}]})

    def read_event(self, reply: Reply, event: Json) -> None:
        reply.id = as_text(event.get("responseId")) or reply.id
        reply.model = as_text(event.get("modelVersion")) or reply.model
        if error := event.get("error"):
            reply.error = as_text(as_object(error).get("message")) or "error"
        if as_object(event.get("promptFeedback")).get("blockReason"):
            reply.stopped = True
        for candidate in as_objects(event.get("candidates")):
            reply.stopped = reply.stopped or bool(candidate.get("finishReason"))
        for part in _parts(event):
            if call := as_object(part.get("functionCall")):
                name, index = as_text(call.get("name")), len(reply.calls)
                reply.calls[index] = ToolCall(name, name)
                reply.add_arguments(index, encode(call.get("args") or {}).decode())
            elif part.get("thought"):
                reply.chars += len(as_text(part.get("text")))
            else:
                reply.add_text(as_text(part.get("text")))
        usage = as_object(event.get("usageMetadata"))
        counts = Counter({name: as_count(value) for name, value in usage.items()})
        if counts["promptTokenCount"]:
            reply.usage = {
                "inclusive": True,
                "input_tokens": counts["promptTokenCount"] + counts["toolUsePromptTokenCount"],
                "cache_read_tokens": counts["cachedContentTokenCount"],
                "output_tokens": counts["candidatesTokenCount"] + counts["thoughtsTokenCount"],
            }
            is_counted = bool(reply.usage["output_tokens"]) or not reply.chars
            reply.usage_is_final = reply.stopped and is_counted
        if tier := as_text(usage.get("serviceTier") or usage.get("trafficType")):
            reply.service_tier = next(filter(tier.lower().endswith, _TIERS), "")

    def read_body(self, reply: Reply, body: Json) -> None:
        self.read_event(reply, body)

    def deny_in_events(
        self, reply: Reply, events: list[Json], denied: Collection[object], notice: str
    ) -> list[Json]:
        calls = [
            part
            for event in events
            for part in _parts(event)
            if as_object(part.get("functionCall"))
        ]
        allowed = [part for index, part in enumerate(calls) if index not in denied]
        for index, part in enumerate(calls):
            if index in denied:
                del part["functionCall"]
                part["text"] = notice
                # The first call of a turn must carry the turn's signature.
                if allowed and (signature := part.pop("thoughtSignature", None)):
                    allowed[0].setdefault("thoughtSignature", signature)
        return events

    def deny_in_body(
        self, reply: Reply, body: Json, denied: Collection[object], notice: str
    ) -> None:
        self.deny_in_events(reply, [body], denied, notice)

    def error(self, status: int, message: str) -> Json:
        name = _STATUSES.get(status, "UNAVAILABLE")
        return {"error": {"code": status, "message": message, "status": name}}


def _holder(request: Request) -> Json:
    """A count of tokens may wrap the request that it counts."""
    return as_object(request.body.get("generateContentRequest")) or request.body


def _result(name: str, response: object) -> ToolResult:
    """A response must be an object, so clients wrap a tool's value or error in one."""
    fields = as_object(response)
    if error := fields.get("error"):
        return ToolResult(name, as_object(error).get("message") or error, True)
    if len(fields) == 1 and fields.keys() <= {"output", "result", "content"}:
        [response] = fields.values()
    return ToolResult(name, response)


def _parts(event: Json) -> Iterator[Json]:
    for candidate in as_objects(event.get("candidates")):
        yield from as_objects(as_object(candidate.get("content")).get("parts"))
