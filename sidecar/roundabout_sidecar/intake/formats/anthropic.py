"""Anthropic-style transcripts: {"id", "messages"}, or the list of messages alone."""

import hashlib
import json
import re
from collections import defaultdict, deque
from collections.abc import Iterator
from typing import Annotated, Any, Literal

import msgspec

from roundabout.v1 import event_pb2
from roundabout.v1.event_pb2 import Event, Progress
from roundabout_sidecar.intake.formats.recording import FormatError, Recording
from roundabout_sidecar.intake.ids import to_id

_WORKER_ID = "main"
_UNKNOWN_TOOL = "unknown"
_SURROGATES = re.compile(r"[\ud800-\udfff]")

_Tokens = Annotated[int, msgspec.Meta(ge=0, lt=2**62)] | None


class _Usage(msgspec.Struct):
    input_tokens: _Tokens = None
    output_tokens: _Tokens = None
    cache_read_input_tokens: _Tokens = None
    cache_creation_input_tokens: _Tokens = None


class _Block(msgspec.Struct):
    type: str
    text: str = ""
    id: str = ""
    name: str = ""
    input: Any = None
    tool_use_id: str = ""
    content: Any = None
    is_error: bool | None = None


class _Message(msgspec.Struct):
    role: Literal["system", "user", "assistant"]
    content: str | list[_Block] | None = None
    model: str | None = None
    usage: _Usage | None = None
    tool_calls: Any = None

    @property
    def blocks(self) -> list[_Block]:
        if isinstance(self.content, str):
            return [_Block("text", self.content)]
        return self.content or []

    @property
    def text(self) -> str:
        return "\n".join(block.text for block in self.blocks if block.type == "text")


class _Transcript(msgspec.Struct):
    messages: Annotated[list[_Message], msgspec.Meta(min_length=1)]
    id: str | int | None = None
    model: str | None = None
    usage: _Usage | None = None


def convert(document: object) -> Recording:
    """One run of one worker. Raises FormatError."""
    if isinstance(document, list):
        document = {"messages": document}
    content = json.dumps(document, sort_keys=True, ensure_ascii=False)
    digest = hashlib.sha256(content.encode(errors="surrogatepass")).hexdigest()[:32]
    transcript = _checked(document)
    source_id = f"transcript-{digest[:16]}" if transcript.id in (None, "") else str(transcript.id)
    run_id = to_id(source_id)

    labels = {} if run_id == source_id else {"source_id": _whole(source_id)}
    events = list(_events(transcript, labels))
    for seq, event in enumerate(events, 1):
        event.run_id, event.worker_id, event.attempt, event.seq = run_id, _WORKER_ID, digest, seq
    return Recording(source_id, events)


def _checked(document: object) -> _Transcript:
    try:
        transcript = msgspec.convert(document, _Transcript)
    except (msgspec.ValidationError, UnicodeError) as error:
        raise FormatError(f"not an Anthropic-style transcript: {error}") from None
    # Taking these would store the run without its calls.
    if any(message.tool_calls for message in transcript.messages):
        raise FormatError("not an Anthropic-style transcript: it has OpenAI-style `tool_calls`")
    return transcript


def _events(transcript: _Transcript, labels: dict[str, str]) -> Iterator[Event]:
    messages = transcript.messages
    opening = next((m for m in messages if m.role == "user" and m.text), None)
    task = _whole(opening.text) if opening else ""
    yield Event(progress=Progress(started=event_pb2.Started(task=task, labels=labels)))

    calls, turn = _Calls(), 0
    for message in messages:
        turn += message.role == "assistant"
        if message.usage:
            yield _model_ended(message.usage, message.model or transcript.model)
        for block in message.blocks:
            # The suffixes also take in server and MCP tools, such as web_search_tool_result.
            if block.type.endswith("tool_use"):
                yield Event(progress=calls.start(block, turn))
            elif block.type.endswith("tool_result"):
                yield Event(progress=calls.end(block))
            elif block.type == "text" and block.text and message is not opening:
                speaker = "" if message.role == "assistant" else f"{message.role}: "
                yield Event(
                    progress=Progress(note=event_pb2.Note(text=_whole(speaker + block.text)))
                )
    if transcript.usage and not any(message.usage for message in messages):
        yield _model_ended(transcript.usage, transcript.model)

    answer = messages[-1].text if messages[-1].role == "assistant" else ""
    yield Event(result=event_pb2.Result(value_json=_json(answer or None)))


class _Calls:
    """Pairs results with calls. Where ids are missing or repeated, it pairs them in order."""

    def __init__(self) -> None:
        self._open: defaultdict[str, deque[tuple[str, str]]] = defaultdict(deque)
        self._count = 0

    def start(self, block: _Block, turn: int) -> Progress:
        call_id, tool = self._new_id(block.id), _whole(block.name) or _UNKNOWN_TOOL
        self._open[block.id].append((call_id, tool))
        return Progress(
            tool_started=event_pb2.ToolStarted(
                call_id=call_id, tool=tool, args_json=_json(block.input), turn=turn
            )
        )

    def end(self, block: _Block) -> Progress:
        waiting = self._open[block.tool_use_id]
        call_id, tool = (
            waiting.popleft() if waiting else (self._new_id(block.tool_use_id), _UNKNOWN_TOOL)
        )
        value = _result_value(block.content)
        if block.is_error:
            message = _whole(value) if isinstance(value, str) else ""
            return Progress(
                tool_failed=event_pb2.ToolFailed(
                    call_id=call_id, tool=tool, result_json=_json(value), message=message
                )
            )
        return Progress(
            tool_completed=event_pb2.ToolCompleted(
                call_id=call_id, tool=tool, result_json=_json(value), is_error=block.is_error
            )
        )

    def _new_id(self, given: str) -> str:
        self._count += 1
        return to_id(given if given and not self._open[given] else f"{given}#{self._count}")


def _result_value(content: Any) -> Any:
    """Blocks of text alone become the text, as the same result would be in its string form."""
    if isinstance(content, list) and content and all(map(_is_text_block, content)):
        return "\n".join(block["text"] for block in content)
    return content


def _is_text_block(block: Any) -> bool:
    match block:
        case {"type": "text", "text": str()}:
            return True
    return False


def _model_ended(usage: _Usage, model: str | None) -> Event:
    counted = event_pb2.Usage(
        model=_whole(model or ""),
        input_tokens=usage.input_tokens or 0,
        cache_read_tokens=usage.cache_read_input_tokens or 0,
        cache_write_tokens=usage.cache_creation_input_tokens or 0,
        output_tokens=usage.output_tokens or 0,
    )
    return Event(progress=Progress(model_ended=event_pb2.ModelEnded(usage=counted)))


def _json(value: Any) -> str:
    if value is None:
        return ""
    return _whole(json.dumps(value, ensure_ascii=False, separators=(",", ":")))


def _whole(text: str) -> str:
    """Replace halves of characters, which a recorder that cuts text leaves behind."""
    return text if text.isascii() else _SURROGATES.sub("\ufffd", text)
