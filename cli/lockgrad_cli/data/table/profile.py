"""What a column holds, and in what style it is written, judged by all its cells and never by their order."""

import functools
import re
import string
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from lockgrad_cli.data.dialect import DecimalMark, Dialect
from lockgrad_cli.data.encoding import Floats, Integers
from lockgrad_cli.data.table.cells import (
    ANY_TEXT,
    UNSPACED,
    as_text,
    blanks_of,
    holds,
    is_ascii,
    matching,
    trimmed,
)
from lockgrad_cli.data.table.dates import DATE_START, DateEvidence
from lockgrad_cli.data.table.numbers import LARGEST, PROVES_MARK, NumberEvidence, NumberParser, plain_numbers
from lockgrad_cli.data.table.store import ArrayStore, StoredArray

KEY_NAME = re.compile(
    r"(?i:(^|[\W_])(id|uuid|guid|key|sku)$|^id[\W_]"
    r"|^(user|item|movie|row|customer|product)id$)|[a-z]I[dD]$"
)
ROW_NAME = re.compile(
    r"(?i)#|index|idx|rows?|row.?(names?|num.*)|(.*[\W_])?(no|nr|number|code)\.?|serial|record|mrn"
    r"|n[°º]|n[uú]m[eé]ro|.*nummer|c[oó]digo|codice|kod|№|номер|код|.*(番号|编号|編號|序号|번호)"
    r"|unnamed_1|unnamed: \d+|__index_level_\d+__"
)
PERSON_NAME = re.compile(
    r"(?i)id|(patient|subject|subj|participant|person|respondent|student|speaker|animal)"
    r".?(id|no|nr|number|name)?"
)
THING_NAME = re.compile(r"(?i)user|item|movie|product|customer|store|zip|(zip|post|postal).?code")
TIME_NAME = re.compile(
    r"(?i)(^|[\W_])(age|year|quarter|month|week|day|hour|minute|second|time|period)s?($|[\W_])"
)
YEARS = (1700, 2100)
FEWEST_TO_JUDGE = 20
# A shorter run of consecutive numbers is often an age, a rank or a distance.
LONGEST_MEASURED_RUN = 150
# Measurements of which this many pairs should tie by chance have no tie less than one time in a million.
UNLIKELY_TIES = 15
# Free text is judged by the start of each cell, so that it takes no more memory than a short column.
JUDGED_CHARACTERS = 100
JUDGED_CELLS = 5000
# Phone numbers and bar codes have one great length. So have times since 1970, which begin with a 1.
CODE_DIGITS = 10
FEWEST_CODES = 50
COMPACT_DAYS = (1800_01_01, 2199_12_31)


@dataclass(frozen=True)
class PlainNumbers:
    """A column of nothing but bare numbers and blanks, which one quick pass has both judged and parsed."""

    values: list[StoredArray]
    mark: DecimalMark | None
    """The decimal mark that it was read with, if any cell has one."""
    filled: int
    largest: float
    are_whole: bool


class ColumnProfile:
    """The facts of one column, each worked out when it is first asked for."""

    def __init__(self, name: str, pieces: list[StoredArray], store: ArrayStore, given: Dialect) -> None:
        self.name = name
        self.blanks = blanks_of(name, given.blanks or [])
        self.has_key_name = bool(KEY_NAME.search(name))
        """Whether its name is that of a key, such as `OrderID` or `sku`."""
        self.has_row_id_name = self.has_key_name or bool(ROW_NAME.fullmatch(name))
        """Whether its name is that of a key or of a row's number, such as `index` or `Invoice No`."""
        self._pieces, self._store, self._given = pieces, store, given

    def cells(self) -> Iterator[pa.Array]:
        """The column as the file has it, a piece at a time."""
        return self._store.arrays(self._pieces)

    @functools.cached_property
    def plain(self) -> PlainNumbers | None:
        return (self._plain_under(".") or self._plain_under(",")) if self._may_have_digits else None

    @functools.cached_property
    def _may_have_digits(self) -> bool:
        """Whether any cell may have a digit. If none has, every test for numbers and dates is skipped."""
        is_typed = not all(pa.types.is_string(piece.type) for piece in self._pieces)
        return is_typed or any(holds(text, string.digits) or not is_ascii(text) for text in self.cells())

    def _plain_under(self, mark: DecimalMark) -> PlainNumbers | None:
        pieces, has_mark, filled, largest, are_whole = [], False, 0, 0.0, True
        is_stored = not self.blanks and all(pa.types.is_floating(piece.type) for piece in self._pieces)
        for cells in self.cells():
            values = cells.to_numpy() if is_stored else plain_numbers(cells, mark, self.blanks)
            if values is None:
                return None
            if not is_stored:
                pieces.append(self._store.write(pa.array(values)))
            has_mark = has_mark or (pa.types.is_string(cells.type) and holds(cells, mark))
            filled += len(values) - int(np.count_nonzero(np.isnan(values)))
            largest = float(max(np.fmax.reduce(values, initial=largest), -np.fmin.reduce(values, initial=0)))
            # Most columns of fractions show one at once.
            are_whole = are_whole and not any((part > np.floor(part)).any() for part in (values[:64], values))
        pieces = self._pieces if is_stored else pieces
        return PlainNumbers(pieces, mark if has_mark else None, filled, largest, are_whole)

    def parsed_as_by(self, parser: NumberParser) -> list[StoredArray] | None:
        """The column's values, if judging it has already read them as this parser would, with no fault."""
        if not self.plain or self.plain.largest > LARGEST or parser.symbol == "%":
            return None
        return self.plain.values if self.plain.mark in (None, parser.mark) else None

    @functools.cached_property
    def _stored_tally(self) -> tuple[StoredArray, StoredArray]:
        starts = [_starts(as_text(cells)) for cells in self.cells()]
        spellings, counts = pa.chunked_array(starts, pa.string()).value_counts().flatten()
        text = trimmed(spellings, self.blanks)
        return self._store.write(text.drop_null()), self._store.write(counts.filter(text.is_valid()))

    def _tally(self) -> tuple[pa.Array, Integers]:
        """The different cells that are not blank, and how often each occurs."""
        text, counts = map(self._store.read, self._stored_tally)
        return text, counts.to_numpy()

    @functools.cached_property
    def numbers(self) -> NumberEvidence:
        return NumberEvidence(*self._tally())

    @functools.cached_property
    def dates(self) -> DateEvidence:
        return DateEvidence(*self._tally())

    @functools.cached_property
    def filled(self) -> int:
        """How many cells are not blank."""
        return self.plain.filled if self.plain else int(self._tally()[1].sum())

    @functools.cached_property
    def distinct(self) -> int:
        """How many different values the cells that are not blank have."""
        if self.plain and self.plain.largest < 2**53:
            return len(np.unique(self._plain_values()))
        return len(self._tally()[0].unique())

    def _plain_values(self) -> Floats:
        values = self._store.floats(self.plain.values if self.plain else [])
        return values[~np.isnan(values)]

    @functools.cached_property
    def holds_dates(self) -> bool:
        if not self._may_have_digits:
            return False
        if self.plain:
            is_large = self.plain.are_whole and self.plain.largest >= COMPACT_DAYS[0]
            if not (is_large and COMPACT_DAYS[0] <= np.median(self._plain_values()) <= COMPACT_DAYS[1]):
                return False
        if not matching(self._tally()[0], DATE_START).any():
            return False
        if not self.dates.cells or (self.dates.are_codes and not self._given.date_order):
            return False
        # Numbers are days such as `20200101` only if nearly all of them are.
        is_likelier = self.dates.cells >= 0.95 * self.numbers.cells
        return is_likelier and (2 * self.dates.cells >= self.filled or ANY_TEXT in self.blanks)

    @functools.cached_property
    def holds_numbers(self) -> bool:
        """Whether numbers are half the cells, or nearly all of many different ones. The rest are strays."""
        if not self._may_have_digits or not self.filled or self.holds_dates:
            return False
        if self.plain:
            return True
        found = self.numbers
        if ANY_TEXT in self.blanks and 10 * found.cells >= self.filled:
            return True
        is_mostly = 2 * found.cells >= self.filled or found.distinct > max(20, 0.9 * self.distinct)
        return is_mostly and not found.are_codes

    @property
    def holds_whole_numbers(self) -> bool:
        return self.plain.are_whole if self.plain else self.numbers.are_whole

    @property
    def strays(self) -> dict[str, int]:
        """The cells that are no numbers, in a column of numbers."""
        return self.numbers.strays if self.holds_numbers and not self.plain else {}

    @property
    def unit_and_symbol(self) -> tuple[str, str]:
        return ("", "") if self.plain else (self.numbers.unit, self.numbers.symbol)

    @functools.cached_property
    def proven_mark(self) -> DecimalMark | None:
        """The decimal mark without which the most cells would be no numbers."""
        if not self.plain:
            point, comma = self.numbers.proofs["."], self.numbers.proofs[","]
            return None if point == comma == 0 else "." if point >= comma else ","
        for text in map(as_text, self.cells() if self.plain.mark else []):
            # Nearly always one of the first cells is proof, and Python keeps its patterns compiled.
            if re.search(PROVES_MARK, " ".join(text[:32].to_pylist())) or matching(text, PROVES_MARK).any():
                return self.plain.mark
        return None

    @functools.cached_property
    def holds_prose(self) -> bool:
        """Whether its cells are free text: three words on average, or about two if they seldom repeat."""
        if not self.filled or self.holds_numbers or self.holds_dates:
            return False
        text, counts = self._tally()
        word = rf"[{UNSPACED}]{{1,2}}|[^\s{UNSPACED}]*[^\PL{UNSPACED}][^\s{UNSPACED}]*"
        step = len(text) // JUDGED_CELLS + 1
        judged = np.asarray(pc.sort_indices(text))[::step]
        words = np.asarray(pc.count_substring_regex(text.take(judged), word))
        return bool(np.average(words, weights=counts[judged]) >= (3 if self.repeats else 1.75))

    @property
    def may_hold_ids(self) -> bool:
        return not self.holds_dates and (not self.holds_numbers or self.holds_whole_numbers)

    @property
    def is_named_as_id(self) -> bool:
        """Whether the column is named for a key, for people or for things, and its values may be ids."""
        return has_id_name(self.name) and self.may_hold_ids

    @property
    def repeats(self) -> bool:
        """Whether the column has several values, and a fair part of its cells repeat one."""
        return 1 < self.distinct <= 0.75 * self.filled

    @property
    def never_repeats(self) -> bool:
        """Whether the column holds whole numbers, of which no two are equal."""
        return self.holds_numbers and self.holds_whole_numbers and self.distinct == self.filled

    @functools.cached_property
    def identifies_rows(self) -> bool:
        """Whether it holds whole numbers that never repeat, and are an identifier by name or by pattern."""
        if not self.never_repeats or self.has_row_id_name:
            return self.never_repeats
        if not self.plain or self.filled < FEWEST_CODES:
            return False
        if self.plain.largest >= 10 ** (CODE_DIGITS - 2):  # a phone number may start with 0
            text = self._tally()[0]
            digits = len(text[0].as_py())
            is_one_length = digits >= CODE_DIGITS and matching(text, rf"^\d{{{digits}}}$").all()
            if is_one_length and matching(text, "^[^1]").any():
                return True
        return counts_rows(self.name, self._plain_values())


def _starts(text: pa.Array) -> pa.Array:
    is_short = np.asarray(pc.binary_length(text)).max() <= JUDGED_CHARACTERS
    return text if is_short else pc.utf8_slice_codeunits(text, 0, JUDGED_CHARACTERS)


def has_id_name(name: str) -> bool:
    return bool(KEY_NAME.search(name) or PERSON_NAME.fullmatch(name) or THING_NAME.fullmatch(name))


def is_run(name: str, values: Floats) -> bool:
    """Whether whole numbers that never repeat fill half of their range, and are no years or days."""
    return _may_count(name, values) and bool(np.ptp(values) < 2 * len(values))


def _may_count(name: str, values: Floats) -> bool:
    are_years = YEARS[0] <= values.min() and values.max() <= YEARS[1]
    return len(values) >= FEWEST_TO_JUDGE and not are_years and not TIME_NAME.search(name)


def counts_rows(name: str, values: Floats, target: Floats | None = None) -> bool:
    """Whether whole numbers that never repeat were handed out to the rows one by one.

    A long run was. Others were if they lie too close to have missed a tie by chance, and also put the target
    in order, as the row numbers of a file that was sorted by it do. `target` is its values or class numbers.
    """
    count, is_dense = len(values), is_run(name, values)
    if is_dense and count > LONGEST_MEASURED_RUN:
        return True
    ties = count**2 / (2 * (np.ptp(values) + 1))
    if target is None or not (is_dense or (ties >= UNLIKELY_TIES and _may_count(name, values))):
        return False
    order = np.argsort(values)
    order = order[~np.isnan(target[order])]
    steps = np.diff(target[order])
    slopes = steps / np.diff(values[order])
    if not steps.any() or np.allclose(slopes, slopes[0], atol=0):  # a constant, or a formula of the column
        return False
    # A few rows of a run may have been added after the sorting.
    out_of_place = count // 20 if is_dense else 0
    distinct = len(np.unique(target[order]))
    is_in_blocks = distinct <= count / 5 and np.count_nonzero(steps) < distinct + out_of_place
    is_monotonic = min((steps < 0).sum(), (steps > 0).sum()) <= (out_of_place if distinct > count / 5 else 0)
    return bool(is_in_blocks or is_monotonic)
