"""Finding the separator and the header of delimited text, from its first lines."""

import collections
import csv
import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass

from lockgrad.core.wording import quoted
from lockgrad_cli.data.labels import BLANKS
from lockgrad_cli.data.table.formats.reader import Reader, loose
from lockgrad_cli.data.table.keys import Dialect

SEPARATORS = ",;\t|"
NUMBER = re.compile(r"[-+]?[\d.,]*\d(e[-+]?\d+)?", re.IGNORECASE)
UNIT = re.compile(r"(\D|(?<=[a-z^])-?[1-3](?!\d)){0,16}")
# Excel's own way to be told the separator.
SEPARATOR_LINE = re.compile(r'"?sep=([ -~\t])"?\s*', re.IGNORECASE)


@dataclass(frozen=True)
class Record:
    cells: list[str]
    line: int
    last_line: int

    @property
    def filled(self) -> int:
        return sum(bool(cell.strip()) for cell in self.cells)


@dataclass(frozen=True)
class Header:
    """One way to read the top of a file."""

    separator: str
    names: list[str]
    line: int
    """Where the names are, from 1; 0 if there are none."""
    last_line: int
    expected: int
    """How many of the expected names it has."""
    regularity: float
    """The share of the rows below that have as many cells."""

    @property
    def merit(self) -> tuple[int, bool, float]:
        return self.expected, len(self.names) > 1, self.regularity


def find_header(
    table: Reader, lines: list[str], keys: Dialect, expected: Collection[str], usual: Dialect
) -> Header:
    declared = SEPARATOR_LINE.fullmatch(lines[0]) if lines else None
    if declared:
        lines = ["\n", *lines[1:]]
    separators = keys.delimiter or (declared and declared[1]) or SEPARATORS + (usual.delimiter or "")
    wanted = set(map(loose, expected))
    found = [_header(lines, mark, keys.header_row, wanted) for mark in dict.fromkeys(separators)]
    ranked = sorted(filter(None, found), key=lambda header: header.merit, reverse=True)
    if not ranked:
        raise table.refusal(
            "is empty" + (f" at `data.header_row: {keys.header_row}`" if keys.header_row else "")
        )
    best = ranked[0]
    if keys.header_row is None and usual.header_row == 0 and not best.expected:
        return find_header(table, lines, Dialect(header_row=0).over(keys), expected, usual)
    if len(ranked) > 1 and len(best.names) > 1 and ranked[1].merit == best.merit:
        both = f"{quoted(best.separator)} and {quoted(ranked[1].separator)}"
        raise table.refusal(f"{both} both split it into columns; set `data.separator` to the right one")
    if keys.header_row is None and not best.expected and _are_values(best.names):
        advice = "set `data.header_row` to their line, or to 0 if there are none"
        raise table.refusal(f"holds numbers where the column names should be; {advice}", best.line)
    return best


def find_units(lines: list[str], header: Header, blanks: Collection[str]) -> Record | None:
    """The row right below the names, if it has no number above any column of numbers, but words."""
    records = _records(lines, header.separator)
    rows = [row for row in records if row.line > header.line and len(row.cells) == len(header.names)]
    if not header.line or len(rows) < 3 or rows[0].line != header.last_line + 1:
        return None
    units, missing = [], {*BLANKS, *map(str.lower, blanks)}
    for column in zip(*(row.cells for row in rows), strict=True):
        first, *others = (cell.strip().lower() for cell in column)
        filled = set(others) - missing
        if first in filled:
            return None
        if filled and all(map(NUMBER.fullmatch, filled)):
            units.append(first)
    # One word among numbers is a mistake in the data, which is refused with its place.
    is_units = sum(unit not in missing for unit in units) > 1 and all(map(UNIT.fullmatch, units))
    return rows[0] if is_units else None


def _are_values(cells: list[str]) -> bool:
    cells = [cell.strip() for cell in cells]
    if cells == [str(place) for place in range(len(cells))]:  # as pandas names the columns of an array
        return False
    return 2 * sum(bool(NUMBER.fullmatch(cell)) for cell in cells) > len(cells)


def _header(lines: list[str], separator: str, header_row: int | None, wanted: set[str]) -> Header | None:
    records = [record for record in _records(lines, separator) if record.filled]
    if header_row:
        records = [record for record in records if record.line >= header_row]
    if not records or (header_row and records[0].line != header_row):
        return None
    top = _likeliest(records, wanted) if header_row is None else records[0]
    below = [len(record.cells) == len(top.cells) for record in records if record.line > top.line]
    regularity = sum(below) / len(below) if below else 1.0
    if header_row == 0:
        return Header(
            separator, [f"column_{place + 1}" for place in range(len(top.cells))], 0, 0, 0, regularity
        )
    # NumPy's savetxt writes its header as a comment.
    names = [top.cells[0].removeprefix("# "), *top.cells[1:]]
    return Header(separator, names, top.line, top.last_line, _hits(top, wanted), regularity)


def _likeliest(records: list[Record], wanted: set[str]) -> Record:
    """The first record that is about as full as the rows are: titles and export details are narrower."""
    widths = collections.Counter(len(record.cells) for record in records)
    width = max(widths, key=lambda width: (widths[width], width))
    most_filled = max(record.filled for record in records if len(record.cells) == width)
    full = [record for record in records if len(record.cells) >= most_filled < 2 * record.filled]
    most_hits = max(_hits(record, wanted) for record in records)
    candidates = [record for record in records if _hits(record, wanted) == most_hits] if most_hits else full
    # A row of numbers is data even if a cell spells an expected name: a header never lies below it.
    first_data = next(
        (record for record in full if _are_values(record.cells) and record is not full[0]), None
    )
    if first_data is not None and candidates[0].line > first_data.line and most_hits == 1:
        return full[0]
    fitting = [
        record for record in candidates if len(record.cells) == width and 2 * record.filled > most_filled
    ]
    return fitting[0] if most_hits and fitting else candidates[0]


def _hits(record: Record, wanted: set[str]) -> int:
    return len(wanted & {loose(cell.removeprefix("# ")) for cell in record.cells}) if wanted else 0


def _records(lines: list[str], separator: str) -> Iterator[Record]:
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    line = 1
    try:
        for cells in reader:
            yield Record(cells, line, reader.line_num)
            line = reader.line_num + 1
    except csv.Error:  # under a wrong separator, a quote may open a cell of any length
        return
