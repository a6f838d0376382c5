"""Reading JSON of unknown shape. A value of the wrong type counts as absent."""

import json
from typing import Any

Json = dict[str, Any]

_CHARS_A_TOKEN = 4
# Images, files and opaque blobs, whose length says little about their tokens.
_NOT_TEXT = frozenset(
    {"data", "url", "image_url", "file_data", "encrypted_content", "signature", "thoughtSignature"}
)


def parse(text: bytes | str) -> object:
    """None if it is not JSON."""
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        return None


def encode(value: object) -> bytes:
    # ASCII, so that a lone surrogate that arrived escaped leaves escaped.
    return json.dumps(value, separators=(",", ":")).encode()


def as_object(value: object) -> Json:
    return value if isinstance(value, dict) else {}


def as_objects(value: object) -> list[Json]:
    return [each for each in value if isinstance(each, dict)] if isinstance(value, list) else []


def as_text(value: object) -> str:
    return value if isinstance(value, str) else ""


def as_count(value: object) -> int:
    return value if type(value) is int and 0 <= value < 10**12 else 0


def text_of(content: object) -> str:
    """The text of a string, or of a list of blocks."""
    if isinstance(content, str):
        return content
    return "\n".join(text for block in as_objects(content) if (text := as_text(block.get("text"))))


def tokens_in(chars: int) -> int:
    return -(-chars // _CHARS_A_TOKEN)


def estimate_tokens(value: object) -> int:
    chars, pending = 0, [value]
    while pending:
        each = pending.pop()
        if isinstance(each, str):
            chars += len(each)
        elif isinstance(each, list):
            pending += each
        elif isinstance(each, dict):
            pending += (inner for key, inner in each.items() if key not in _NOT_TEXT)
    return tokens_in(chars)
