"""Fits text into a model's context."""

import json
from collections.abc import Sequence

RENDER_CHARS = 4000
# Longer than any result. For text that a later step cuts.
WHOLE_CHARS = 1 << 20
_SHORTEST_LINE_CHARS = 60


def check_budget(max_chars: int) -> None:
    if type(max_chars) is not int or max_chars < 0:
        raise ValueError(f"max_chars must be a whole number, 0 or more, not {max_chars!r}")


def fit(text: str, max_chars: int) -> str:
    """Never longer than max_chars. Says how long the whole was, where there is room to."""
    check_budget(max_chars)
    if len(text) <= max_chars:
        return text
    mark = f"… [cut from {len(text):,} characters]"
    if max_chars < 4 * len(mark):
        mark = "…"
    return (text[: max(0, max_chars - len(mark))] + mark)[:max_chars]


def fit_all(texts: Sequence[str], max_chars: int) -> str:
    """Joins texts by newlines in equal shares. Longer texts get what short ones leave."""
    room = max(0, max_chars - len(texts) + 1)
    fitted = list(texts)
    for done, index in enumerate(sorted(range(len(texts)), key=lambda i: len(texts[i]))):
        fitted[index] = fit(texts[index], room // (len(texts) - done))
        room -= len(fitted[index])
    return fit("\n".join(filter(None, fitted)), max_chars)


def fit_lines(texts: Sequence[str], max_chars: int, shortest: int = _SHORTEST_LINE_CHARS) -> str:
    """One text a line. Cuts the longest first, then replaces the last lines with their count."""
    check_budget(max_chars)
    lines = [quoted(text) for text in texts]
    most = max(1, max_chars // shortest - 1)
    if len(lines) > most and sum(len(line) + 1 for line in lines) > max_chars + 1:
        lines[most:] = [f"({len(lines) - most} more not shown)"]
    return fit_all(lines, max_chars)


def quoted(value: object) -> str:
    """A worker's text, with later lines indented so that none can imitate a line of the report."""
    text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
    return "\n  ".join(text.splitlines())
