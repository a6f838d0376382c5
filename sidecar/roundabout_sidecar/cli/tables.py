"""Aligned columns, coloured on a terminal."""

from rich.cells import cell_len
from rich.console import Console
from rich.text import Text

from roundabout_sidecar.cli.output import printable, say

STATE_STYLES = {
    "running": "green",
    "waiting": "cyan",
    "lost": "bold red",
    "failed": "red",
    "open": "green",
    "orphaned": "bold red",
}


def print_table(rows: list[dict[str, str]]) -> None:
    """An OWNER column is shown only where the rows differ in it."""
    rows = [{column: printable(cell) for column, cell in row.items()} for row in rows]
    # Rich's Table measures every cell several times, which is too slow for thousands of workers.
    several_owners = len({row.get("OWNER") for row in rows}) > 1
    header = {column: column for column in rows[0] if column != "OWNER" or several_owners}
    widths = {column: max(cell_len(row[column]) for row in (header, *rows)) for column in header}
    console = Console()
    for row in (header, *rows):
        styles = {"STATE": STATE_STYLES.get(row.get("STATE", ""), ""), "ALERTS": "bold yellow"}
        line = Text(style="bold" if row is header else "")
        for column, width in widths.items():
            cell = row[column]
            line.append(cell, "" if row is header or cell == "-" else styles.get(column, ""))
            line.append(" " * (width - cell_len(cell) + 2))
        line.rstrip()
        if console.is_terminal:
            console.print(line, no_wrap=True, overflow="ellipsis")
        else:
            say(line.plain)
