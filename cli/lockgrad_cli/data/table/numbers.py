"""Numbers as people and spreadsheets write them: `1.234,5`, `$1,200`, `(40)`, `12%`, `3 kg`."""

import contextlib
from collections.abc import Callable, Collection
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from lockgrad_cli.data.labels import are_numbers
from lockgrad_cli.data.table.cells import as_floats, holds, matching, refuse_first, trimmed
from lockgrad_cli.data.table.keys import DecimalMark

# Squares of larger numbers would overflow while their deviation is worked out.
LARGEST = 1e140
SPACE = "[ \xa0\u2009\u202f]"
CURRENCY = r"[A-Z]{0,2}\p{Sc}"
UNIT = rf"^[^\pL]*\d(?P<unit>{SPACE}[\pL°][\pL°/²³.]{{0,7}}|°[CF]?|[kcm]?[gml])$"
PLAIN = r"^-?\d+(\.\d+)?([eE][-+]?\d+)?$"
COMMON_BLANKS = pa.array(["", "NA", "N/A", "null", "NULL"])


def _grouping(mark: DecimalMark) -> str:
    return f"[{',' if mark == '.' else '.'}'’{SPACE[1:-1]}]"


def _pattern(mark: DecimalMark) -> str:
    group = _grouping(mark)
    whole = rf"(?:\d+|[1-9]\d{{0,2}}(?:{group}\d{{3}})+|[1-9]\d?(?:{group}\d\d)+{group}\d{{3}})"
    digits = rf"(?:{whole}(?:[{mark}]\d*)?|[{mark}]\d+)(?:[eE][-+]?\d+)?"
    before, after = f"(?:{CURRENCY}{SPACE}*)?", f"(?:{SPACE}*(?:{CURRENCY}|%))?"
    forms = (rf"[-+−–]{SPACE}?{before}{digits}", rf"{before}[-+−–]?{digits}", rf"{before}{digits}-")
    return rf"^(?:(?:{'|'.join(forms)}){after}|{before}\({before}{digits}{after}\){after})$"


@dataclass(frozen=True)
class Evidence:
    """What some cells show of being numbers."""

    valid: NDArray[np.bool_]
    point: int
    comma: int
    """How many are numbers only under that decimal mark."""
    ambiguous: pa.Array
    """Those that are one number under a point and another under a comma."""

    @classmethod
    def of(cls, text: pa.Array) -> "Evidence":
        if matching(text, PLAIN).all():  # the full patterns are slow to compile for each of many columns
            point, comma = np.ones(len(text), bool), matching(text, r"^-?(\d+|[1-9]\d{0,2}\.\d{3})([eE].*)?$")
        else:
            point, comma = matching(text, _pattern(".")), matching(text, _pattern(","))
        ambiguous = text.filter(point & comma & matching(text, "[.,]"))
        return cls(point | comma, int((point & ~comma).sum()), int((comma & ~point).sum()), ambiguous)


def shared_unit(text: pa.Array) -> str:
    """The unit that most cells end in, if no cell has another."""
    units = pc.extract_regex(text, UNIT).drop_null().field("unit")
    distinct = units.unique()
    return str(distinct[0].as_py()) if len(distinct) == 1 and 2 * len(units) > len(text) else ""


def without_unit(text: pa.Array, unit: str) -> pa.Array:
    if not unit:
        return text
    return pc.if_else(pc.ends_with(text, unit), pc.utf8_slice_codeunits(text, 0, -len(unit)), text)


@dataclass
class NumberParser:
    """Reads a column as float64, with NaN for a blank."""

    blanks: Collection[str]
    unit: str
    choose_mark: Callable[[Evidence], DecimalMark | None]
    """Asked when the first cell with a point or a comma comes, which may be far down the file."""
    mark: DecimalMark | None = None
    advice: str = ""

    def parse(self, cells: pa.Array) -> pa.Array:
        if not pa.types.is_string(cells.type) and not pa.types.is_boolean(cells.type):
            values = as_floats(cells)
        else:
            text = cells.cast(pa.string())
            if self.mark is None and (holds(text, ".") or holds(text, ",")):
                self.mark = self.choose_mark(Evidence.of(self._bare(text)))
            values = self._parse_text(text, self.mark or ".")
        for blank in self.blanks:
            if are_numbers([blank]):
                values[values == float(blank)] = np.nan
        refuse_first(np.abs(values) > LARGEST, "is infinite, or too large to train on")
        return pa.array(values)

    def _bare(self, text: pa.Array) -> pa.Array:
        return without_unit(trimmed(text, self.blanks), self.unit)

    def _parse_text(self, text: pa.Array, mark: DecimalMark) -> NDArray[np.float64]:
        with contextlib.suppress(pa.ArrowInvalid):
            return _parse_plain(text, mark)
        text = self._bare(text)
        wrong = np.asarray(text.is_valid()) & ~matching(text, _pattern(mark))
        if wrong.any():
            other = matching(text[wrong.argmax() :][:1], _pattern("," if mark == "." else "."))
            advice = (
                f" under the decimal mark `{mark}`; mend it, or set `data.decimal`"
                if other[0]
                else self.advice
            )
            refuse_first(wrong, f"is not a number{advice}")
        digits = pc.replace_substring_regex(text, rf"^[^\d{mark}]+|[^\d{mark}]+$|{_grouping(mark)}", "")
        values = as_floats(pc.replace_substring(digits, ",", "."))
        values[matching(text, r"^\D*[-−–(]|\d[.,]?-\D*$")] *= -1
        values[matching(text, "%")] /= 100
        return values


def _parse_plain(text: pa.Array, mark: DecimalMark) -> NDArray[np.float64]:
    """The quick way, for bare digits and the commonest blanks. It raises `ArrowInvalid` on anything else."""
    if mark == ",":
        if holds(text, "."):
            raise pa.ArrowInvalid("a point groups thousands here")
        text = pc.replace_substring(text, ",", ".")
    blank = pc.is_in(text, COMMON_BLANKS)
    if blank.true_count:
        text = pc.if_else(blank, None, text)
    # pyarrow words an error for every cell that fails, so a few cells are tried first.
    as_floats(text[:32])
    return as_floats(text)
