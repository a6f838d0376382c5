"""Lays a board out as lines. Only the rows in view are formatted."""

import re
from collections import Counter
from collections.abc import Iterator
from itertools import islice

from rich.cells import cell_len
from rich.text import Text

from roundabout.v1.state_pb2 import Worker
from roundabout_sidecar.cli import format
from roundabout_sidecar.cli.tables import STATE_STYLES, worker_row
from roundabout_sidecar.cli.top.board import Board, needs_attention
from roundabout_sidecar.records.format import count
from roundabout_sidecar.terminal import printable

_GAP = 2
_WIDEST_CELL = 36
_NARROWEST_TASK = 12
# A narrow terminal drops these columns, in this order.
_OPTIONAL_COLUMNS = ("ELAPSED", "TASK", "OWNER", "ALERTS", "COST", "OPEN CALL")
_DURATION = re.compile(r" \S+( \+\d+)?$")
_OFFLINE = " Lost the sidecar; waiting for it to come back "


class Screen:
    def __init__(self, board: Board) -> None:
        self._board = board
        self._first = 0
        self._page = 1
        # Columns only grow, so that the table does not shift.
        self._widths: dict[str, int] = {}
        self._summarised_tree: object = None
        self._states: Counter[str] = Counter()
        self._needing_attention: list[Worker] = []
        self._several_owners = False

    def scroll(self, lines: int, pages: int) -> None:
        last = len(self._board.tree) - self._page
        self._first = max(0, min(self._first + lines + pages * self._page, last))

    def lines(self, width: int, height: int) -> list[Text]:
        self._summarise()
        lines = [self._headline(), Text(), *self._attention(height // 3)]
        self._page = max(1, height - len(lines) - 2)
        self.scroll(0, 0)
        lines += self._table(width)
        lines = [*(lines + [Text()] * height)[: height - 1], self._footer()]
        for line in lines:
            line.truncate(width, overflow="ellipsis")
            line.no_wrap = True
        return lines

    def _summarise(self) -> None:
        if self._summarised_tree is not (tree := self._board.tree):
            self._summarised_tree = tree
            self._states = Counter(format.state(w) for _, w in tree if not w.ended_at_us)
            self._needing_attention = [worker for _, worker in tree if needs_attention(worker)]
            self._several_owners = len({worker.ref.owner for _, worker in tree}) > 1

    def _headline(self) -> Text:
        if self._board.lost_at:
            return Text.assemble((_OFFLINE, "bold reverse red"))
        if not self._board.ready:
            return Text("Connecting")
        states = ", ".join(f"{number:,} {state}" for state, number in sorted(self._states.items()))
        return Text.assemble(
            (count(self._states.total(), "live worker"), "bold"), "  ", (states, "dim")
        )

    def _attention(self, space: int) -> list[Text]:
        """Includes its heading and a blank line, and is left out where those leave no space."""
        if not self._needing_attention or space < 3:
            return []
        total = sum(len(w.alerts) + len(w.open_requests) for w in self._needing_attention)
        shown = list(islice(self._attention_rows(), space - 2))
        part = f" ({len(shown)} of {total:,})" if len(shown) < total else ""
        indent = min(_WIDEST_CELL, max(len(name) for name, _, _ in shown))
        lines = [
            Text.assemble(f"{name:<{indent}}  ", (f"{kind:<8}", "bold yellow"), "  ", text)
            for name, kind, text in (map(printable, row) for row in shown)
        ]
        return [Text.assemble((f"NEEDS ATTENTION{part}", "bold yellow")), *lines, Text()]

    def _attention_rows(self) -> Iterator[tuple[str, str, str]]:
        for worker in self._needing_attention:
            name = format.worker_name(worker.ref)
            for alert in worker.alerts:
                yield name, alert.kind, alert.message
            for request in worker.open_requests:
                yield name, "asks", format.open_request(request)

    def _table(self, width: int) -> list[Text]:
        board = self._board
        rows = [
            {
                column: printable(cell)
                for column, cell in worker_row(branches, board.as_of_now(worker)).items()
                if column != "OWNER" or self._several_owners
            }
            for branches, worker in board.tree[self._first : self._first + self._page]
        ]
        if not rows:
            self._widths.clear()
            hint = "Workers appear here as they start. `roundabout runs` lists past ones."
            return [Text(hint)] if board.ready else []
        header = {column: column for column in rows[0]}
        for column in header:
            needed = min(_WIDEST_CELL, max(cell_len(row[column]) for row in (header, *rows)))
            self._widths[column] = max(needed, self._widths.get(column, 0))
        widths = _fitted({column: self._widths[column] for column in header}, width)
        heading = _line(header, widths, {})
        heading.stylize("bold")
        return [heading, *(_line(row, widths, _styles(row)) for row in rows)]

    def _footer(self) -> Text:
        total = len(self._board.tree)
        last = self._first + self._page
        scrolling = f"   {self._first + 1:,}-{last:,} of {total:,}   arrows, PgUp, PgDn scroll"
        return Text.assemble(("q quits" + (scrolling if total > self._page else ""), "dim"))


def _fitted(widths: dict[str, int], space: int) -> dict[str, int]:
    """The task, which comes last, takes whatever is left."""

    def spare() -> int:
        return space + _GAP - sum(width + _GAP for width in widths.values())

    widths["TASK"] = _NARROWEST_TASK
    for column in _OPTIONAL_COLUMNS:
        if spare() < 0:
            widths.pop(column, None)
    if "TASK" in widths:
        widths["TASK"] += spare()
    return widths


def _styles(row: dict[str, str]) -> dict[str, str]:
    alerts = "" if row["ALERTS"] == "-" else "bold yellow"
    return {"STATE": STATE_STYLES.get(row["STATE"], ""), "ALERTS": alerts}


def _line(row: dict[str, str], widths: dict[str, int], styles: dict[str, str]) -> Text:
    line = Text()
    for column, width in widths.items():
        text, suffix = row[column], ""
        # Truncate a long name, but keep the duration after it.
        if column == "OPEN CALL" and cell_len(text) > width and (found := _DURATION.search(text)):
            text, suffix = text[: found.start()], found[0]
        cell = Text(text, styles.get(column, ""))
        cell.truncate(width - cell_len(suffix), overflow="ellipsis", pad=True)
        line.append_text(cell).append(suffix + " " * _GAP)
    line.rstrip()
    return line
