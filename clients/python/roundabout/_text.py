"""Fits several texts into a model's context."""

from collections.abc import Sequence

RENDER_CHARS = 4000
# More than any result, for text that is cut later.
WHOLE_CHARS = 1 << 20
_SHORTEST_CHARS = 60


def fit(texts: Sequence[str], max_chars: int) -> str:
    """One text a line. The longest are cut first; if that is not enough, the last are counted."""
    # That package builds on the worker's modules, so it cannot load before them.
    from roundabout._supervisor.text import check_budget, fit_all, quoted

    check_budget(max_chars)
    lines = [quoted(text) for text in texts]
    most = max(1, max_chars // _SHORTEST_CHARS - 1)
    if len(lines) > most and sum(len(line) + 1 for line in lines) > max_chars + 1:
        lines[most:] = [f"({len(lines) - most} more not shown)"]
    return fit_all(lines, max_chars)
