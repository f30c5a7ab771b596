"""Numbers as people and spreadsheets write them: `1.234,5`, `$1,200`, `(40)`, `12%`, `3 kg`."""

import contextlib
from collections.abc import Collection
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from lockgrad.messages import quoted
from lockgrad_cli.data.dialect import DecimalMark
from lockgrad_cli.data.encoding import Floats, Integers, Mask
from lockgrad_cli.data.labels import TRUTHS, are_numbers
from lockgrad_cli.data.table.cells import MEND, as_floats, as_text, holds, matching, refuse_first, trimmed

# Squares of larger numbers would overflow while their deviation is worked out.
LARGEST = 1e140
SPACE = "[ \xa0\u2009\u202f]"
# Unicode's own classes, such as \pL, take milliseconds to compile, which tells over thousands of columns.
LETTER = r"A-Za-zµÀ-\x{1FFF}\x{3040}-\x{D7FF}"
CURRENCY = r"[A-Z]{0,2}[$¢-¥֏؋৳฿៛₠-⃀﷼＄￠￡￥￦]"
UNIT = rf"^[^{LETTER}]*\d(?P<unit>{SPACE}[{LETTER}°][{LETTER}°/²³.]{{0,7}}|°[CF]?|[kcm]?[gml])$"
SYMBOL = rf"(?P<symbol>{CURRENCY}|%)"
# Bare digits whose mark cannot be a thousands mark.
PROVES_MARK = r"\d[.,]\d{0,2}($|\D)|[.,]\d{4}|\d{4}[.,]|(^|\D)(0\d*)?[.,]\d"
# A ticket or a part number has a digit, and neither a word in lower case nor two words in capitals.
REMARK = r"^\D*$|[a-z]{3}|[A-Z]{3} [A-Z]{3}|[^ -~]|^[<>~]"
WHOLE = rf"^-?(\d+([.,]0+)?|[1-9]\d{{0,2}}(('|{SPACE})\d{{3}})+)$"
MOST_STRAYS = 1000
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


class NumberEvidence:
    """What a column's text shows of being numbers, from its distinct cells and how often each occurs."""

    def __init__(self, spellings: pa.Array, counts: Integers) -> None:
        self.unit = _shared_unit(spellings)
        text = _without_unit(spellings, self.unit)
        point, has_mark = matching(text, _pattern(".")), matching(text, "[.,]")
        comma = matching(text, _pattern(",")) if has_mark.any() else point
        valid, ambiguous = point | comma, point & comma & has_mark
        numbers, strays = text.filter(valid), spellings.filter(~valid)
        self.cells, self.distinct = int(counts[valid].sum()), len(numbers)
        """How many cells are numbers, and how many different ones."""
        self.proofs = {".": int(counts[point & ~comma].sum()), ",": int(counts[comma & ~point].sum())}
        """How many cells are numbers only under that decimal mark."""
        self.ambiguous = int(counts[ambiguous].sum())
        """How many cells are one number under a decimal point, and another under a decimal comma."""
        self.ambiguous_commas = bool((ambiguous & matching(text, ",")).any())
        self.ambiguous_example: str = pc.min(text.filter(ambiguous)).as_py() or ""
        symbols = pc.extract_regex(numbers, SYMBOL).drop_null().field("symbol").value_counts().to_pylist()
        self.symbol: str = max(((each["counts"], each["values"]) for each in symbols), default=(0, ""))[1]
        """The commonest currency or percent sign, if there is any."""
        self.are_whole = bool(matching(spellings, WHOLE).all())
        is_digits = len(numbers) and matching(numbers, r"^\d+$").all()
        codes = int((~matching(strays, REMARK)).sum()) if is_digits else 0
        self.are_codes = codes > max(5, len(strays) / 2, len(text) / 20)
        """Whether bare digits stand among many such as `PC 17599`, so that none of them is an amount."""
        commonest = np.flatnonzero(~valid)[np.argsort(-counts[~valid], kind="stable")[:MOST_STRAYS]]
        self.strays = dict(zip(spellings.take(commonest).to_pylist(), counts[commonest], strict=True))
        """The commonest cells that are no numbers, and how often each occurs."""


def _shared_unit(text: pa.Array) -> str:
    """The unit that most cells with a digit end in, if no cell has another."""
    if not matching(text, r"\d[^\d%]+$").any():
        return ""
    units = pc.extract_regex(text, UNIT).drop_null().field("unit")
    distinct = units.unique()
    is_shared = len(distinct) == 1 and 2 * len(units) > matching(text, rf"^[^{LETTER}]*\d").sum()
    return str(distinct[0].as_py()) if is_shared else ""


def _without_unit(text: pa.Array, unit: str) -> pa.Array:
    if not unit:
        return text
    return pc.if_else(pc.ends_with(text, unit), pc.utf8_slice_codeunits(text, 0, -len(unit)), text)


@dataclass(frozen=True, kw_only=True)
class NumberParser:
    """Reads a column as float64, with NaN for a blank."""

    blanks: Collection[str]
    mark: DecimalMark | None
    unit: str = ""
    symbol: str | None = None
    """The only currency or percent sign that a cell may have. With None, any will do."""
    reads_truths: bool = False
    """Whether `yes` and `false` are 1 and 0."""
    origin: str = "the column's other cells"
    """What the symbol was taken from."""
    problem: str = "is not a number"
    advice: str = MEND

    def parse(self, cells: pa.Array) -> tuple[Floats, Mask]:
        """The values, and which cells are neither numbers nor blank."""
        mark = self.mark or "."
        values, strays = plain_numbers(cells, mark, self.blanks), np.zeros(len(cells), bool)
        if values is None:
            values, strays = self._parse_text(trimmed(cells, self.blanks), mark)
        else:
            self._require_percent(np.abs(values) > 0)
        refuse_first(np.abs(values) > LARGEST, "is infinite, or too large to train on")
        return values, strays

    def _parse_text(self, text: pa.Array, mark: DecimalMark) -> tuple[Floats, Mask]:
        text = _without_unit(text, self.unit)
        if self.reads_truths:
            places = pc.index_in(pc.utf8_lower(text), pa.array(list(TRUTHS)))
            text = pc.coalesce(pa.array(list(TRUTHS.values())).take(places), text)
        strays = np.asarray(text.is_valid()) & ~matching(text, _pattern(mark))
        if strays.any():
            refuse_first(
                strays & matching(text, _pattern("," if mark == "." else ".")),
                f"is not a number under the decimal mark `{mark}`; mend it, "
                "or set `data.decimal` if every column has the other mark",
            )
            text = pc.if_else(strays, None, text)
        digits = pc.replace_substring_regex(text, rf"^[^\d{mark}]+|[^\d{mark}]+$|{_grouping(mark)}", "")
        values = as_floats(pc.replace_substring(digits, ",", "."))
        values[matching(text, r"^\D*[-−–(]|\d[.,]?-\D*$")] *= -1
        is_percent = matching(text, "%")
        values[is_percent] /= 100
        _blank_out(values, self.blanks)
        self._require_symbol(text)
        self._require_percent(~is_percent & (np.abs(values) > 0))
        return values, strays

    def _require_symbol(self, text: pa.Array) -> None:
        if self.symbol is not None:
            own = rf"(^|[^A-Z])\Q{self.symbol}\E"
            has_own = matching(text, own) if self.symbol else False
            usual = f"have {quoted(self.symbol)}" if self.symbol else "are bare numbers"
            refuse_first(
                matching(text, SYMBOL) & np.logical_not(has_own),
                f"is on another scale than {self.origin}, which {usual}; convert the column to that scale",
            )

    def _require_percent(self, bare: Mask) -> None:
        if self.symbol == "%":
            refuse_first(
                bare,
                f"lacks the `%` of {self.origin}, so it may be a percentage or a fraction; "
                "write it as a percentage with its `%`",
            )


def plain_numbers(cells: pa.Array, mark: DecimalMark, blanks: Collection[str]) -> Floats | None:
    """Parse typed numbers, or bare digits and blanks, with one cast. None if there is any other cell."""
    if pa.types.is_integer(cells.type) or pa.types.is_floating(cells.type):
        return _blank_out(as_floats(cells), blanks)
    text = as_text(cells)
    with contextlib.suppress(pa.ArrowInvalid):
        return _blank_out(_cast(_without_common_blanks(text), mark), blanks)
    with contextlib.suppress(pa.ArrowInvalid):
        _cast(trimmed(text[:32], blanks), mark)
        return _blank_out(_cast(trimmed(text, blanks), mark), blanks)
    return None


def _without_common_blanks(text: pa.Array) -> pa.Array:
    """The text with a null for each of the commonest blanks. No cell is copied, nor hashed without need."""
    _, ends, content = text.buffers()
    if holds(text, "Nn"):
        filled = ~np.asarray(pc.is_in(text, COMMON_BLANKS))
    else:
        edges = np.frombuffer(ends, np.int32, len(text) + 1, 4 * text.offset)
        filled = edges[1:] > edges[:-1]
    valid = pa.py_buffer(np.packbits(filled, bitorder="little"))
    return pa.Array.from_buffers(pa.string(), len(text), [valid, ends[4 * text.offset :], content])


def _cast(text: pa.Array, mark: DecimalMark) -> Floats:
    if mark == ",":
        if holds(text, "."):
            raise pa.ArrowInvalid("a point groups thousands here")
        text = pc.replace_substring(text, ",", ".")
    # pyarrow words an error for every cell that fails, so a few cells are tried first.
    if len(text) > 256:
        as_floats(text[:32])
    return as_floats(text)


def _blank_out(values: Floats, blanks: Collection[str]) -> Floats:
    for blank in blanks:
        if are_numbers([blank]):
            values[values == float(blank)] = np.nan
    return values
