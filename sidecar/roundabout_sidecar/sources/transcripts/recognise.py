"""Tells formats apart by their content, and gathers runs that span several documents."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import closing
from functools import partial
from typing import Any, TypeVar

from roundabout.v1.record_pb2 import Record
from roundabout_sidecar.errors import Problem
from roundabout_sidecar.records.json_codec import unflatten
from roundabout_sidecar.sources.json_reader import Document
from roundabout_sidecar.sources.otlp import json_encoding, spans
from roundabout_sidecar.sources.recording import FormatError, Recording
from roundabout_sidecar.sources.transcripts import atif, chat, claude_code
from roundabout_sidecar.sources.transcripts.disk_grouper import DiskGrouper

Found = Recording | Record | Problem

_T = TypeVar("_T")
_UNKNOWN = (
    "not a known format: expected Anthropic or OpenAI messages, a Claude Code stream, ATIF, "
    "OTLP JSON or a Roundabout export"
)


def recognise(documents: Iterable[Document]) -> Iterator[tuple[int, Found]]:
    """Streams and traces come last, because any later line may add to them."""
    with closing(DiskGrouper()) as groups:
        sorter = _Sorter(groups)
        for document in _with_messages_gathered(documents):
            if (found := _or_problem(partial(sorter.take, document))) is not None:
                yield document.line, found
        for (kind, run_id), line, parts in groups:
            convert = claude_code.convert if kind == "stream" else _convert_trace
            yield line, _or_problem(partial(convert, run_id, parts))


def _or_problem(convert: Callable[[], _T]) -> _T | Problem:
    try:
        return convert()
    except FormatError as error:
        return Problem(str(error))
    except RecursionError:
        return Problem("nested too deeply")


def _convert_trace(trace_id: str, parts: list[spans.Span]) -> Recording:
    return Recording(trace_id, spans.trace_events(parts))


def _with_messages_gathered(documents: Iterable[Document]) -> Iterator[Document]:
    """Bare messages that follow each other, in one array or a line each, become one list."""
    first, messages = Document(0, None), list[object]()
    for document in documents:
        value = document.value
        is_message = isinstance(value, dict) and "role" in value and "messages" not in value
        ends_them = document.array != first.array or (not is_message and not first.array)
        if messages and ends_them and not isinstance(value, Problem):
            yield Document(first.line, messages)
            messages = []
        if is_message:
            first = first if messages else document
            messages.append(value)
        else:
            yield document
    if messages:
        yield Document(first.line, messages)


class _Sorter:
    def __init__(self, groups: DiskGrouper) -> None:
        self._groups = groups
        self._session = ""

    def take(self, document: Document) -> Found | None:
        """None for a part of a run that is not yet whole. Raises FormatError."""
        value: Any = document.value
        match value:
            case Problem():
                return value
            case {"position": _, "type": _, "run_id": _}:
                try:
                    return unflatten(document.text)
                except ValueError as error:
                    raise FormatError(f"not an exported record: {error}") from None
            case {"schema_version": str(version)} if version.startswith("ATIF"):
                return atif.convert(value)
            case {"messages": _} | {"traj": _} | [{"role": _}, *_]:
                return chat.convert(value)
            case {"steps": [{"source": _}, *_]}:
                return atif.convert(value)
            case {"trace": {"resourceSpans": _} as export}:
                self._add_spans(export, document.line)
            case {"resourceSpans": _} | {"batches": _}:
                self._add_spans(value, document.line)
            case {"hook_event_name": _}:
                raise FormatError("a hook's payload, not a run: import its `transcript_path`")
            case _ if (session := claude_code.session_of(value)) is not None:
                self._session = session or self._session
                if claude_code.is_relevant(value):
                    self._groups.add(("stream", self._session), document.line, value)
            case _:
                raise FormatError(_UNKNOWN)
        return None

    def _add_spans(self, export: object, line: int) -> None:
        for span in json_encoding.read_spans(export):
            self._groups.add(("trace", span.trace_id), line, span)
