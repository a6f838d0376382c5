"""Fits several texts into a model's context."""

from collections.abc import Sequence

RENDER_CHARS = 4000
_SHORTEST_CHARS = 60


def fit(texts: Sequence[str], max_chars: int) -> str:
    """One text a line. The longest are cut first; if that is not enough, the last are counted."""
    # Indented, a text's own lines cannot pass for another's.
    lines = ["\n  ".join(text.splitlines()) for text in texts]
    if sum(len(line) + 1 for line in lines) <= max_chars + 1:
        return "\n".join(lines)
    most = max(1, max_chars // _SHORTEST_CHARS - 1)
    if len(lines) > most:
        lines[most:] = [f"({len(lines) - most} more not shown)"]
    room = max_chars + 1
    for done, index in enumerate(sorted(range(len(lines)), key=lambda i: len(lines[i]))):
        share = room // (len(lines) - done) - 1
        if len(lines[index]) > share:
            lines[index] = lines[index][: max(0, share - 1)] + "…"
        room -= len(lines[index]) + 1
    return "\n".join(lines)[: max(0, max_chars)]
