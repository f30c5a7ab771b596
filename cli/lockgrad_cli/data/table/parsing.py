"""A table that has been read once, whose columns are then profiled and parsed one at a time."""

import contextlib
import dataclasses
import functools
import tempfile
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa

from lockgrad.messages import counted, listed, quoted
from lockgrad_cli.data.dialect import DateOrder, DecimalMark, Dialect
from lockgrad_cli.data.encoding import Floats, Integers, Mask
from lockgrad_cli.data.labels import UNKNOWN, canonical, look_alikes
from lockgrad_cli.data.table.cells import (
    ANY_TEXT,
    PADDING,
    CellError,
    as_floats,
    as_text,
    as_written,
    option,
    trimmed,
)
from lockgrad_cli.data.table.columns import MOST_CATEGORIES, Column, Date, Labels, Number, statistics
from lockgrad_cli.data.table.dates import DateParser
from lockgrad_cli.data.table.formats import TableReader
from lockgrad_cli.data.table.numbers import NumberParser
from lockgrad_cli.data.table.profile import ColumnProfile
from lockgrad_cli.data.table.store import ArrayStore, StoredArray, read_ahead
from lockgrad_cli.errors import InputError

TRAINING_CELLS = "the training data's cells"
IN_MEMORY_BYTES = 1 << 24
MOST_LISTED_STRAYS = 5

Parser = NumberParser | DateParser


class ParserChooser:
    """Chooses each column's parser, or None for labels. The other columns settle an ambiguous style."""

    def __init__(self, table: TableReader, given: Dialect, profiles: Mapping[str, ColumnProfile]) -> None:
        self.table, self.given, self.profiles = table, given, profiles

    def by_kind(self, name: str) -> Parser | None:
        profile = self.profiles[name]
        if profile.holds_numbers:
            return self.numbers(name)
        return self.dates(name) if profile.holds_dates else None

    def as_fitted(self, column: Column, trained: Dialect) -> Parser | None:
        """A parser that gives new cells the meaning they had in training, whose dialect was `trained`."""
        if isinstance(column, Number):
            return self._fitted_numbers(column, trained)
        return self._fitted_dates(column) if isinstance(column, Date) else None

    def numbers(self, name: str, trained: DecimalMark | None = None) -> NumberParser:
        profile = self.profiles[name]
        mark = self.given.decimal or self._decimal_mark(profile, trained)
        unit, symbol = profile.unit_and_symbol
        return NumberParser(blanks=profile.blanks, mark=mark, unit=unit, symbol=symbol)

    def _fitted_numbers(self, column: Number, trained: Dialect) -> NumberParser:
        # The training file's decimal mark says nothing of a file that another program wrote.
        is_alike = self.table.dialect.separator == trained.separator
        own = self.numbers(column.name, column.decimal if is_alike else None)
        # A currency only dresses a number that was bare in training, but a percent sign scales it.
        if column.symbol != "" or own.symbol == "%":
            symbol = None if self._holds_fractions(column) else column.symbol
            own = dataclasses.replace(own, symbol=symbol, origin=TRAINING_CELLS)
        return dataclasses.replace(
            own,
            unit=column.unit or own.unit,
            reads_truths=column.limits in ((0, 1), (1, 1), (0, 0)),
            problem="is not a number, as it was in the training data",
        )

    def _holds_fractions(self, column: Number) -> bool:
        """Whether a workbook's bare numbers are the training data's percentages, going by their size."""
        plain = self.profiles[column.name].plain
        if not (self.table.hides_units and column.symbol == "%" and plain and column.limits):
            return False
        return plain.largest <= 3 * max(map(abs, column.limits))

    def _decimal_mark(self, profile: ColumnProfile, trained: DecimalMark | None) -> DecimalMark | None:
        """The mark that the column proves, else the file's, else the training file's, else a refusal."""
        if profile.plain and not profile.plain.mark:
            return None
        proven = profile.proven_mark
        others = {mark for mark, count in self._marks.items() if count > (mark == proven)}
        if proven and (not others or proven in others):
            return proven
        evidence = profile.numbers
        if not evidence.ambiguous or max(evidence.proofs.values()) > evidence.ambiguous:
            return proven
        if len(others) == 1:
            return others.pop()
        is_point = not evidence.ambiguous_commas
        if is_point and self.table.dialect.separator in (",", None) and trained != ",":
            return "."
        if trained:
            return trained
        example, name = quoted(evidence.ambiguous_example), quoted(profile.name)
        if is_point and self.table.dialect.separator != ";":
            self.table.note(
                f"Took the point in {example} ({name}) as the decimal mark; `data.decimal` changes that."
            )
            return "."
        raise self.table.refusal(
            f"in column {name}, {example} may have a decimal mark or a thousands mark; "
            'set `data.decimal` to "." or ","'
        )

    @functools.cached_property
    def _marks(self) -> Counter[DecimalMark]:
        """How many columns of numbers prove each decimal mark."""
        marks = (each.proven_mark for each in self.profiles.values() if each.holds_numbers)
        return Counter(filter(None, marks))

    def dates(self, name: str, trained: DateOrder | None = None) -> DateParser:
        profile = self.profiles[name]
        return DateParser(
            blanks=profile.blanks,
            order=self.given.date_order or self._date_order(profile, trained),
            offsets=profile.dates.offsets,
            largest_number=profile.dates.largest_number,
        )

    def _fitted_dates(self, column: Date) -> DateParser:
        offsets = column.offsets or []
        if len(offsets) == 1 and self.profiles[column.name].dates.has_local_times:
            hours, minutes = divmod(abs(offsets[0]) // 60, 60)
            zone = f"UTC{'-' if offsets[0] < 0 else '+'}{hours:02}:{minutes:02}"
            self.table.note(f"Read the local times in {quoted(column.name)} as {zone}, as in training.")
        parser, day = self.dates(column.name, column.order), self.profiles[column.name].dates.reversible
        # One mistyped date must not turn the others round. A column of format 1 has no limits, and lets it.
        is_turned = column.order and parser.order not in (None, column.order)
        if day and is_turned and column.limits and not self.given.date_order:
            raise self.table.refusal(
                f"in column {quoted(column.name)}, {quoted(day)} can be read in two ways: training had "
                f"the order {column.order}, but some dates of this file fit only {parser.order}; "
                f"mend those, or set `data.date_order` to {parser.order}"
            )
        return dataclasses.replace(parser, offsets=column.offsets, origin=TRAINING_CELLS)

    def _date_order(self, profile: ColumnProfile, trained: DateOrder | None) -> DateOrder | None:
        orders, example, name = profile.dates.orders, profile.dates.ambiguous_example, quoted(profile.name)
        if example is None:
            return orders[0] if len(orders) == 1 else None
        if len(settled := [order for order in orders if (order,) in self._orders]) == 1:
            return settled[0]
        if trained in orders:
            self.table.note(f"Read {quoted(example)} in {name} in the order {trained}, as in training.")
            return trained
        raise self.table.refusal(
            f"in column {name}, the date {quoted(example)} can be read in more than one way; "
            f"set `data.date_order` to {' or '.join(orders)}"
        )

    @functools.cached_property
    def _orders(self) -> set[tuple[DateOrder, ...]]:
        """The orders that each column of dates leaves open."""
        return {tuple(each.dates.orders) for each in self.profiles.values() if each.holds_dates}


@dataclass
class Strays:
    """The cells of a column that are neither blank nor of its kind."""

    first_row: int
    parser: Parser
    count: int = 0
    spellings: list[str] = field(default_factory=list)
    """The first different ones: one more than a message lists, if there are that many."""

    def add(self, cells: pa.Array) -> None:
        self.count += len(cells)
        more = (cell.strip(PADDING) for cell in as_text(cells).unique().to_pylist())
        self.spellings = [*dict.fromkeys([*self.spellings, *more])][: MOST_LISTED_STRAYS + 1]

    @property
    def as_blanks(self) -> list[str]:
        """What `data.blanks` needs for these cells: each of a few short ones, or else any text."""
        are_short = all(len(cell) <= 30 and cell.isprintable() and cell.isascii() for cell in self.spellings)
        return self.spellings if are_short and len(self.spellings) <= MOST_LISTED_STRAYS else [ANY_TEXT]


class ParsedTable:
    """Some columns of a table, read in one pass into an `ArrayStore`, and then parsed one at a time."""

    def __init__(self, table: TableReader, given: Dialect, names: Iterable[str], store: ArrayStore) -> None:
        self.table, self.given = table, given
        self.count = 0
        self.parsers: dict[str, Parser | None] = {}
        """The columns in use, and the parser of each; None for labels."""
        self.texts: list[str] = []
        """The columns in use as free text, which have no parser."""
        self._store = store
        self._kept: Integers | slice = slice(None)
        places = {name: table.place(name) for name in names}
        self._cells: dict[str, list[StoredArray]] = {name: [] for name in places}
        self._lines: list[StoredArray] = []
        for block in read_ahead(table.blocks()):
            for name, place in places.items():
                cells = block.columns[place]
                if pa.types.is_floating(cells.type):  # with NaN for a null, these are parsed values too
                    cells = pa.array(as_floats(cells))
                self._cells[name].append(store.write(cells))
            if block.lines is not None:
                self._lines.append(store.write(pa.array(block.lines, pa.int64())))
            self.count += len(block)
        if not self.count:
            raise table.refusal("has column names, but no rows")
        self.set_blanks(given.blanks)

    def set_blanks(self, blanks: list[str] | None) -> None:
        """Judge the columns afresh, with these as `data.blanks`."""
        self.given = dataclasses.replace(Dialect().over(self.given), blanks=blanks)
        self.profiles = {
            name: ColumnProfile(name, cells, self._store, self.given) for name, cells in self._cells.items()
        }
        self.chooser = ParserChooser(self.table, self.given, self.profiles)
        self._numbers: dict[str, list[StoredArray]] = {}
        self._categories: dict[str, tuple[StoredArray, list[str], list[str]]] = {}

    def use(self, parsers: Mapping[str, Parser | None]) -> None:
        """Read these columns with these parsers from now on. Their `Strays` are refused together."""
        self.parsers |= parsers
        self._parse(parsers)

    def keep(self, rows: Mask) -> None:
        """From now on, leave the other rows out of every column."""
        if not rows.all():
            self._kept, self.count = self.records[rows], int(rows.sum())

    @property
    def records(self) -> Integers:
        """The place of each row among those that were read, from 0."""
        return np.arange(self.count) if isinstance(self._kept, slice) else self._kept

    def values(self, name: str) -> Floats | Labels:
        """A column's numbers, its dates as seconds, or its labels: the same however they are spelt."""
        parser = self.parsers[name] if name in self.parsers else self.chooser.by_kind(name)
        return self.numbers(name) if parser else self.labels(name)

    def numbers(self, name: str, rows: slice = slice(None)) -> Floats:
        """A column's numbers, or its dates as seconds, with NaN for a blank."""
        if name not in self._numbers:
            choose = self.chooser.dates if self.profiles[name].holds_dates else self.chooser.numbers
            self._parse({name: choose(name)})
        first, stop, _ = rows.indices(self.count)
        if isinstance(self._kept, slice):
            return self._store.floats(self._numbers[name], first, stop)
        records = self._kept[first:stop]
        values = self._store.floats(self._numbers[name], records[0], records[-1] + 1)
        return values.take(np.asarray(records - records[0], np.int64))

    def labels(self, name: str) -> Labels:
        if name in self._categories:
            stored, names, spellings = self._categories[name]
            return Labels(self._store.read(stored).to_numpy()[self._kept], names, spellings)
        profile = self.profiles[name]
        encoded = pa.chunked_array(map(as_text, profile.cells())).dictionary_encode().combine_chunks()
        spellings = encoded.dictionary.to_pylist()
        blanks = set(map(canonical, profile.blanks))
        names = ["" if label in blanks else label for label in map(canonical, spellings)]
        if len(names) <= MOST_CATEGORIES:  # few enough to keep in memory for every column
            self._categories[name] = self._store.write(encoded.indices), names, spellings
        return Labels(encoded.indices.to_numpy()[self._kept], names, spellings)

    def text(self, name: str, *, verbatim: bool = False) -> Iterator[pa.Array]:
        """A column's cells as text, a piece at a time. A blank is empty.

        `verbatim` keeps their spaces and digits as they are, and words such as `None`.
        """
        profile, records, first = self.profiles[name], self.records, 0
        for cells in profile.cells():
            low, high = np.searchsorted(records, [first, first + len(cells)])
            text = (as_written if verbatim else trimmed)(cells, profile.blanks)
            yield text.fill_null("").take(records[low:high] - first)
            first += len(cells)

    def is_blank(self, name: str, classes: list[str] | None) -> Mask:
        """Which rows lack a target, of numbers or of `classes`. A word such as `NA` may be one of those."""
        if classes is None:
            return np.isnan(self.numbers(name))
        labels = self.labels(name)
        blank: Mask = labels.blanks & (labels.numbered(list(map(canonical, classes))) == UNKNOWN)
        return blank

    def fit_number(self, name: str, rows: Integers) -> Number:
        """A column of numbers, as it is written, and with the statistics of these rows."""
        parser = self.parsers[name]
        assert isinstance(parser, NumberParser)
        symbol = None if self.table.hides_units and not parser.symbol else parser.symbol
        fitted = statistics(self.numbers(name)[rows])
        return Number(name=name, decimal=parser.mark, unit=parser.unit, symbol=symbol, **fitted)

    def weights(self, name: str) -> Floats:
        """A column of row weights. A blank or a negative one is refused, and so are only zeros."""
        weights = self.numbers(name)
        if (wrong := ~(weights >= 0)).any():
            others = f", like {counted(int(wrong.sum()) - 1, 'other cell')}" if wrong.sum() > 1 else ""
            problem = f"is no weight{others}: each row needs a number, with 0 for one that does not count"
            raise self._refusal(name, int(self.records[wrong.argmax()]), problem)
        if not weights.any():
            raise self.table.refusal(f"the weight {quoted(name)} is 0 in every row")
        return weights

    def note_look_alikes(self, name: str, labels: list[str]) -> None:
        if alike := look_alikes(labels):
            self.table.note(
                f"Kept {listed(alike)} apart in {quoted(name)}; if they mean the same, spell them alike."
            )

    def _parse(self, parsers: Mapping[str, Parser | None]) -> None:
        found = {name: self._parse_column(name, parser) for name, parser in parsers.items() if parser}
        if strays := {name: each for name, each in found.items() if each}:
            raise self._refusal_of_strays(strays)

    def _parse_column(self, name: str, parser: Parser) -> Strays | None:
        profile = self.profiles[name]
        if isinstance(parser, NumberParser) and (ready := profile.parsed_as_by(parser)):
            self._numbers[name] = ready
            return None
        pieces, strays, row = [], None, 0
        for cells in profile.cells():
            try:
                values, unread = parser.parse(cells)
            except CellError as error:
                raise self._refusal(name, row + error.index, error.problem) from error
            if unread.any() and ANY_TEXT not in profile.blanks:
                strays = strays or Strays(row + int(unread.argmax()), parser)
                strays.add(cells.filter(unread))
            pieces.append(self._store.write(pa.array(values)))
            row += len(cells)
        self._numbers[name] = pieces
        return strays

    def _refusal_of_strays(self, strays: dict[str, Strays]) -> InputError:
        (name, first), *others = strays.items()
        problem = first.parser.problem
        if first.count > 1:
            examples = f", such as {listed(first.spellings[1:3])}" if first.spellings[1:] else ""
            problem += f". The column has {counted(first.count - 1, 'more such cell')}{examples}"
        if others:
            problem += f". There are such cells in {listed(dict(others))} too"
        blanks = [f"{cell} in {column}" for column, found in strays.items() for cell in found.as_blanks]
        key = option("blanks", [*(self.given.blanks or []), *blanks])
        return self._refusal(name, first.first_row, f"{problem}. {first.parser.advice.format(key=key)}")

    def _refusal(self, name: str, row: int, problem: str) -> InputError:
        line = f" (line {self._cell(self._lines, row)})" if self._lines else ""
        where = f"{self.table.path}, row {row + 1}{line}, column {quoted(name)}"
        cell = self._cell(self._cells[name], row)
        return InputError(f"{where}: {'a blank' if str(cell) in ('', 'None') else quoted(cell)} {problem}")

    def _cell(self, pieces: list[StoredArray], row: int) -> object:
        for piece in pieces:
            if row < piece.rows:
                break
            row -= piece.rows
        return self._store.read(piece)[row].as_py()


@contextlib.contextmanager
def parse(table: TableReader, given: Dialect, names: Iterable[str]) -> Iterator[ParsedTable]:
    """Read these columns of a table, in one pass."""
    with tempfile.SpooledTemporaryFile(IN_MEMORY_BYTES) as file:
        yield ParsedTable(table, given, names, ArrayStore(file, table))
