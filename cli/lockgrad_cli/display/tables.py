"""Tables, which fit the terminal without cutting a number short."""

import io
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from lockgrad_cli.display.terminal import Part, has_colour, is_terminal, render, terminal_width, write

if TYPE_CHECKING:
    from rich.text import Text

_GAP = 2
_UNLIMITED_WIDTH = 10_000


@dataclass(frozen=True)
class Column:
    heading: str
    numeric: bool = False
    """Aligned to the right, and never wrapped."""
    optional: bool = False
    """Left out of a terminal that is too narrow for the table, the rightmost first."""


def print_table(
    columns: Sequence[Column],
    rows: Sequence[Sequence[Part]],
    *,
    title: str = "",
    footer: Sequence[Part] = (),
) -> None:
    """Prints the rows under their columns' headings. `footer` is one more row, under a rule."""
    from rich import box
    from rich.console import Console
    from rich.table import Table

    # A file or a pipe gets each row on one line, for grep and its kind.
    width = terminal_width() if is_terminal() else _UNLIMITED_WIDTH
    headings, *cells, totals = (
        [_text(part) for part in row]
        for row in ([column.heading for column in columns], *rows, footer or [""] * len(columns))
    )
    widths = [max(text.cell_len for text in texts) for texts in zip(headings, *cells, totals, strict=True)]
    shown = _columns_that_fit(columns, widths, width)

    table = Table(
        box=box.SIMPLE,
        border_style="dim",
        padding=(0, _GAP - 1, 0, 0),
        show_edge=False,
        pad_edge=False,
        show_footer=bool(footer),
    )
    for index in shown:
        table.add_column(
            headings[index],
            totals[index],
            justify="right" if columns[index].numeric else "left",
            no_wrap=columns[index].numeric,
            overflow="fold",
        )
    for row in cells:
        table.add_row(*(row[index] for index in shown))

    page = io.StringIO()
    colour = has_colour()
    console = Console(file=page, width=width, force_terminal=colour, color_system="256" if colour else None)
    console.print(*([_text(title, "bold")] if title else []), table)
    write("\n".join(line.rstrip() for line in page.getvalue().splitlines()))


def _text(part: Part, style: str = "") -> "Text":
    from rich.text import Text

    return Text.from_ansi(render([part]), style=style)


def _columns_that_fit(columns: Sequence[Column], widths: Sequence[int], width: int) -> list[int]:
    shown = list(range(len(columns)))
    for index in reversed(range(len(columns))):
        if columns[index].optional and sum(widths[kept] + _GAP for kept in shown) - _GAP > width:
            shown.remove(index)
    return shown
