"""The searchable text of a record, and the parsing of queries."""

import hashlib
import json
import re
from collections.abc import Iterator, Sequence

from google.protobuf.descriptor import FieldDescriptor
from google.protobuf.message import Message

from roundabout.v1.record_pb2 import Record
from roundabout_sidecar.records.format import PREVIEW_CHARS

# Contentless: the words are indexed, and the text stays in the log alone.
TABLE = "fts5(text, scope, content='', columnsize=0, tokenize='unicode61 remove_diacritics 2')"

_FIELD_CHARS = 16_384
_RECORD_CHARS = 32_768
_NOT_TEXT = frozenset({"attempt", "idempotency_key", "subscription", "worker", "snapshot"})
_ESCAPES = re.compile(r'(?:\\(?:u[0-9a-fA-F]{4}|["\\/bfnrt]))+')
_AFTER_ESCAPE = re.compile(r"\\[nrt]([^\W_]+)")
# These scripts put no spaces between words, so each character is indexed as a word of its own.
_UNSPACED = re.compile("[\u3040-\u30ff\u3400-\u9fff]")
_WORD = re.compile(r"[^\W_]+")
_LEAD_CHARS = 60


def text_of(record: Record) -> str:
    body = record.WhichOneof("body")
    parts = [record.tool, *_strings(getattr(record, body))] if body else []
    return "\n".join(dict.fromkeys(filter(None, parts)))[:_RECORD_CHARS]


def _strings(message: Message) -> Iterator[str]:
    for field, value in message.ListFields():
        name = field.name
        if name in _NOT_TEXT:
            continue
        if isinstance(value, str):
            if len(value) > _FIELD_CHARS:
                value = f"{value[: _FIELD_CHARS // 2]} {value[-_FIELD_CHARS // 2 :]}"
            yield _unescaped(value) if "\\" in value and name.endswith("_json") else value
        elif isinstance(value, Message):
            yield from _strings(value)
        elif field.type == FieldDescriptor.TYPE_STRING:
            yield from value
        elif name == "labels":
            yield from map(" ".join, value.items())
        elif field.type == FieldDescriptor.TYPE_MESSAGE:
            for each in value:
                yield from _strings(each)


def _unescaped(json_text: str) -> str:
    text = _ESCAPES.sub(_characters, json_text)
    # What is left is a path, as in C:\temp, or JSON inside JSON. Words are added for the latter.
    return " ".join([text, *_AFTER_ESCAPE.findall(text)])


def _characters(escapes: re.Match[str]) -> str:
    # A surrogate without its partner cannot be stored.
    return str(json.loads(f'"{escapes[0]}"')).encode(errors="replace").decode().replace("\0", " ")


def _spaced(text: str) -> str:
    return text if text.isascii() else _UNSPACED.sub(r" \g<0> ", text)


def _scope(owner: str, run_id: str) -> str:
    """An id may be any text, so a hash stands for it as one word."""
    named = (("o", owner), ("r", run_id))
    return " ".join(
        kind + hashlib.blake2b(id_.encode(), digest_size=8).hexdigest()
        for kind, id_ in named
        if id_
    )


def row_of(record: Record) -> tuple[int, str, str]:
    return record.position, _spaced(text_of(record)), _scope(record.owner, record.run_id)


def phrases_in(text: str) -> list[str]:
    """Each phrase in double quotes, and each word outside them."""
    found = (quoted or bare for quoted, bare in re.findall(r'"([^"]*)"|([^\s"]+)', text))
    return [phrase.replace("\0", " ") for phrase in found if _WORD.search(phrase)]


def expression(phrases: Sequence[str], owner: str, run_id: str) -> str:
    """An FTS5 query. A phrase holds no double quote, so inside a pair of them it is only text."""
    terms = [f'text:"{_spaced(phrase)}"' for phrase in phrases]
    return " AND ".join(terms + [f"scope:{word}" for word in _scope(owner, run_id).split()])


def excerpt(record: Record, phrases: Sequence[str]) -> str:
    """The text around the first phrase."""
    text = text_of(record)
    pattern = r"[\W_]*".join(map(re.escape, _WORD.findall(phrases[0])))
    found = re.search(rf"(?<![^\W_]){pattern}(?![^\W_])", text, re.I) or re.search(
        pattern, text, re.I
    )
    start = max(0, found.start() - _LEAD_CHARS) if found else 0
    end = start + PREVIEW_CHARS - 2
    return "…" * (start > 0) + " ".join(text[start:end].split()) + "…" * (end < len(text))
