"""Finding the separator and the header of delimited text from its first lines."""

import collections
import itertools
import re
from collections.abc import Collection
from dataclasses import dataclass

from lockgrad.messages import quoted
from lockgrad_cli.data.dialect import Dialect
from lockgrad_cli.data.labels import BLANKS
from lockgrad_cli.data.table.formats.reader import TableReader, loose
from lockgrad_cli.data.table.formats.records import (
    SPACES,
    RecordSplitter,
    TextRecord,
)

SEPARATORS = [",", ";", "\t", "|", "::", SPACES]
NUMBER = re.compile(r"[-+]?[\d.,]*\d(e[-+]?\d+)?", re.IGNORECASE)
# A number, an amount, a date or a time.
VALUE = re.compile(r"[-+]?[$€£]?[.,]?\d[-\d.,:/' \xa0\u202f]*+(e[-+]?\d+|t[-+\d.:z]+|[%€])?", re.IGNORECASE)
# Only a known unit tells a line of units from a record whose numbers are `tbd`.
UNIT = re.compile(
    r"[%‰°$€£¥]|(?<![\w.])([kmcµμnhd]?[mgl]|[kmg]?(s|w|wh|v|j|pa|hz|bar|mol|cal)|hpa|ppm|rpm|[km]ph|mpg|psi|"
    r"deg[cf]?|eur|usd|gbp|pct|percent|ft|(lb|sec|min|hr|yr|second|minute|hour|day|year|met(er|re))s?)(?![a-z.])"
)
NUMBERED_NAME = re.compile(r"column \d+")
# Excel's own way to be told the separator.
SEPARATOR_LINE = re.compile(r'"?sep=([ -~\t])"?\s*', re.IGNORECASE)


@dataclass(frozen=True)
class HeaderGuess:
    """One way to read the top of a file."""

    splitter: RecordSplitter
    records: list[TextRecord]
    """Those that are not empty."""
    top: TextRecord
    """The likeliest header; in a file that has none, a row."""
    hits: int
    """How many of the expected names the top record has."""

    @property
    def rows(self) -> list[TextRecord]:
        """The records below the top one that have as many cells."""
        width = len(self.top.cells)
        return [row for row in self.records if row.line > self.top.line and len(row.cells) == width]

    @property
    def regularity(self) -> float:
        """The share of the other records, less titles and comments, that have as many cells."""
        others = [row for row in self.records if row.line > self.top.line or _is_row(row)]
        others = [row for row in others if row is not self.top and not row.texts[0].startswith("#")]
        return sum(len(row.cells) == len(self.top.cells) for row in others) / len(others) if others else 1.0

    @property
    def merit(self) -> tuple[int, bool, float, bool, bool, int]:
        """The key by which guesses are ranked."""
        is_split = len(self.top.cells) > 1
        # `1  2<tab>a` splits evenly at the tab, but leaves columns that are lined up within one cell.
        is_whole = not all(re.search(r"\d\.?  +\S", "\n".join(row.cells)) for row in self.rows or [self.top])
        is_marked = self.splitter.separator != SPACES
        return self.hits, is_split, self.regularity, is_whole, is_marked, -self.top.line


@dataclass(frozen=True)
class Header:
    """What was found at the top of a file."""

    splitter: RecordSplitter
    names: list[str]
    line: int
    """Where the names are, from 1; 0 if there are none."""
    lines_above_rows: int
    advice: str
    """How to correct this reading, unless it found a name that was expected."""


def find_header(
    table: TableReader, lines: list[str], given: Dialect, expected: Collection[str], trained: Dialect
) -> Header:
    """Find the separator, the names and the first row, and note on the table what is skipped."""
    wanted = set(map(loose, expected))
    separator = given.delimiter
    if declared := SEPARATOR_LINE.fullmatch(lines[0]) if lines else None:
        lines, separator = ["\n", *lines[1:]], separator or declared[1]
    separators = [separator] if separator else [*SEPARATORS, *filter(None, [trained.delimiter])]
    splitters = [RecordSplitter(mark, given.over(trained).quotes) for mark in dict.fromkeys(separators)]
    guesses = [guess for each in splitters if (guess := _guess_header(lines, each, given.header_row, wanted))]
    if not separator:
        guesses = [guess for guess in guesses if _is_plausible(guess, trained)]
    guess = _best(table, guesses, given, trained)
    has_names = (
        _has_names(table, guess, wanted, trained) if given.header_row is None else given.header_row > 0
    )
    if not has_names:
        return _without_names(
            table, guess, int(bool(declared)), is_news=given.over(trained).header_row is None
        )
    top, name = guess.top, table.path.name
    if given.header_row is None and guess.records[0] is not top:
        table.note(f"Took line {top.line} of {name} as its header; `data.header_row` changes that.")
    if units := _units(guess, given.blanks or trained.blanks or []):
        table.note(f"Skipped line {units.line} of {name}, as the units of its columns.")
    # NumPy's savetxt writes its header as a comment.
    names = [top.cells[0].removeprefix("# "), *top.cells[1:]]
    advice = (
        f" (the names come from line {top.line}, split at {quoted(guess.splitter.separator)}; "
        "`data.header_row` and `data.separator` change that, "
        "and `data.header_row: 0` says that there are none)"
    )
    return Header(guess.splitter, names, top.line, (units or top).last_line, "" if guess.hits else advice)


def _guess_header(
    lines: list[str], splitter: RecordSplitter, header_row: int | None, wanted: set[str]
) -> HeaderGuess | None:
    first = header_row or 1
    records = [record for record in splitter.records(lines[first - 1 :], first) if record.filled]
    if not records or (header_row and records[0].line != header_row):
        return None
    if splitter.separator == SPACES:
        for record in records:  # Between spaces, the `#` that opens a header is a cell of its own.
            if len(record.cells) > 1 and record.cells[0] == "#":
                del record.cells[0]
    top = records[0] if header_row else _likeliest(records, wanted, splitter.separator == SPACES)
    return HeaderGuess(splitter, records, top, _hits(top, wanted))


def _is_plausible(guess: HeaderGuess, trained: Dialect) -> bool:
    """False for a split at spaces that is uneven, since spaces also part the words of one cell."""
    if guess.splitter.separator != SPACES or trained.separator == SPACES:
        return True
    if any(cell.endswith(tuple(SEPARATORS)) for cell in guess.top.cells):
        return False
    has_values = any(VALUE.fullmatch(cell) for row in guess.rows for cell in row.cells)
    return guess.regularity >= 0.75 and len(guess.top.cells) > 1 and (has_values or guess.hits > 0)


def _best(table: TableReader, guesses: list[HeaderGuess], given: Dialect, trained: Dialect) -> HeaderGuess:
    if not guesses:
        where = f" at `data.header_row: {given.header_row}`" if given.header_row else ""
        raise table.refusal(f"is empty{where}")
    merits = [(*guess.merit, guess.splitter.separator == trained.separator) for guess in guesses]
    best, *ties = (guess for guess, merit in zip(guesses, merits, strict=True) if merit == max(merits))
    if ties and len(best.top.cells) > 1:
        both = " and ".join(quoted(guess.splitter.separator) for guess in (best, ties[0]))
        raise table.refusal(f"{both} both split it into columns; set `data.separator` to the right one")
    return best


def _likeliest(records: list[TextRecord], wanted: set[str], by_spaces: bool) -> TextRecord:
    """The first record that is about as full as the rows are: titles and export details are narrower."""
    widths = collections.Counter(len(record.cells) for record in records)
    width = max(widths, key=lambda width: (widths[width], width))
    most_filled = max(record.filled for record in records if len(record.cells) == width)
    full = [record for record in records if len(record.cells) >= most_filled < 2 * record.filled]
    hits = [_hits(record, wanted) for record in records]
    most_hits = max(hits)
    candidates = [*itertools.compress(records, (count == most_hits for count in hits))] if most_hits else full
    # A row of numbers is data even if a cell spells an expected name: a header never lies below it.
    first_data = next((record for record in full[1:] if _is_mostly_values(record.cells)), None)
    if first_data is not None and candidates[0].line > first_data.line and most_hits == 1:
        return full[0]
    fitting = [
        record for record in candidates if len(record.cells) == width and 2 * record.filled > most_filled
    ]
    if most_hits:
        return (fitting or candidates)[0]
    # A comment may split into more cells than a row has, and so may any sentence that is split at spaces.
    is_even = 2 * widths[width] > len(records)
    sentences = [row for row in full if len(row.cells) > width and (by_spaces or row.texts[0][0] == "#")]
    return next((row for row in full if not (is_even and row in sentences)), full[0])


def _hits(record: TextRecord, wanted: set[str]) -> int:
    return len(wanted & {loose(cell.removeprefix("# ")) for cell in record.cells}) if wanted else 0


def _has_names(table: TableReader, guess: HeaderGuess, wanted: set[str], trained: Dialect) -> bool:
    """Whether the top record is a header, judged by how it differs from the rows below it."""
    if trained.separator is not None and (guess.hits or trained.header_row == 0):
        return guess.hits > 0
    top = [cell.strip() for cell in guess.top.cells]
    rows = [row.cells for row in guess.rows if [cell.strip("\ufeff ") for cell in row.cells] != top]
    columns = [
        [cell for row in rows if not _is_blank(cell := row[place].strip())] for place in range(len(top))
    ]
    filled = [(cell, column) for cell, column in zip(top, columns, strict=True) if not _is_blank(cell)]
    values = [cell for cell, _ in filled if VALUE.fullmatch(cell)]
    words = [(cell, column) for cell, column in filled if not VALUE.fullmatch(cell)]
    words_above_numbers = sum(_is_mostly_values(column) for _, column in words)
    asks_by_place = bool(wanted) and not guess.hits and all(map(NUMBERED_NAME.fullmatch, wanted))
    if asks_by_place and len(values) > words_above_numbers:
        return False
    # pandas names the columns of an array by their places.
    if words_above_numbers or top == [str(place) for place in range(len(top))]:
        return True
    # A category comes again in its column, and a name does not.
    repeats = sum(
        1 if cell in column else -(0 < 2 * len(set(column)) <= len(column)) for cell, column in words
    )
    is_series = _is_series(values)
    if guess.hits:
        # The user has named one of its cells, so it takes two signs of a row to overrule them.
        hit_repeats = any(cell in column and loose(cell) in wanted for cell, column in filled)
        signs = [repeats > 0, hit_repeats, bool(values) and (repeats > 0 or not is_series)]
        return repeats < 0 or sum(signs) < 2
    if repeats > 0 or not is_series:
        return False
    if _is_mostly_values(top):
        advice = "set `data.header_row` to their line, or to 0 if there are none"
        raise table.refusal(f"holds numbers where the column names should be; {advice}", guess.top.line)
    return True


def _is_blank(cell: str) -> bool:
    return cell.lower() in BLANKS or not cell.strip("?-.")


def _is_mostly_values(cells: list[str]) -> bool:
    return 2 * sum(bool(VALUE.fullmatch(cell.strip())) for cell in cells) > len(cells)


def _is_row(record: TextRecord) -> bool:
    return len(record.cells) > 1 and _is_mostly_values(record.cells)


def _is_series(values: list[str]) -> bool:
    """Whether the values could name columns, as years, dates and wavelengths do: they rise or they fall."""
    try:
        numbers = [float(value.replace(",", ".")) for value in values]
    except ValueError:
        return len({re.sub(r"\d+", "0", value) for value in values}) == 1
    return len(set(numbers)) == len(numbers) and sorted(numbers) in (numbers, numbers[::-1])


def _without_names(table: TableReader, guess: HeaderGuess, skipped: int, is_news: bool) -> Header:
    """The `Header` of a file that has none. Titles and comments are skipped; a damaged first row is not."""
    width, name = len(guess.top.cells), table.path.name

    def is_title(record: TextRecord) -> bool:
        is_like_row = _is_row(record) or width / 2 < len(record.cells) <= width
        return record is not guess.top and (record.texts[0].startswith("#") or not is_like_row)

    titles = itertools.takewhile(is_title, guess.records)
    above = max((title.last_line for title in titles), default=0)
    if is_news:
        table.note(
            f"Found no header in {name}, and named its columns `column_1` to `column_{width}`; "
            "`data.header_row` changes that."
        )
    if above:
        table.note(f"Skipped the title of {name}, down to line {above}.")
    names = [f"column_{place + 1}" for place in range(width)]
    advice = " (it was read as having no header; `data.header_row` gives the line that holds the names)"
    return Header(guess.splitter, names, 0, above or skipped, advice)


def _units(guess: HeaderGuess, blanks: Collection[str]) -> TextRecord | None:
    """The row right below the names, if it holds no value, and has units above the columns of numbers."""
    rows = guess.rows
    if len(rows) < 3 or rows[0].line != guess.top.last_line + 1:
        return None
    words, missing = [], {*BLANKS, *map(str.lower, blanks)}
    for column in zip(*(row.cells for row in rows), strict=True):
        first, *others = (cell.strip().lower() for cell in column)
        filled = set(others) - missing
        if first in filled or VALUE.fullmatch(first):
            return None
        if first not in missing and filled and all(map(NUMBER.fullmatch, filled)):
            words.append(first)
    if any(re.search(r"(?<![a-z^/-])\d(?!/)", word) for word in words):  # `12 kg`, but not `m2` or `1/s`
        return None
    # One word among numbers is a mistake in the data.
    return rows[0] if len(words) > 1 and any(map(UNIT.search, words)) else None
