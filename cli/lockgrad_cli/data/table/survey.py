"""A look at the first cells of each column: what it holds, and in what style it is written."""

import functools
import re
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from lockgrad.core.wording import quoted
from lockgrad_cli.data.table import dates
from lockgrad_cli.data.table.cells import as_floats, matching, trimmed
from lockgrad_cli.data.table.columns import why_no_categories
from lockgrad_cli.data.table.formats import Reader
from lockgrad_cli.data.table.keys import DateOrder, DecimalMark, Dialect
from lockgrad_cli.data.table.numbers import Evidence, NumberParser, shared_unit, without_unit

SAMPLE_CELLS = 4096
ID_NAME = re.compile(
    r"(?i:(^|[\W_])(id|uuid|guid|key|sku)$|^id[\W_]"
    r"|^(user|item|movie|row|customer|product)id$)|[a-z]I[dD]$"
)
ROW_NAME = re.compile(
    r"(?i)#|index|idx|rows?|row.?names?|(.*[\W_])?(no|nr|number|code)\.?|serial|record"
    r"|n[°º]|n[uú]m[eé]ro|.*nummer|c[oó]digo|codice|kod|№|номер|код|.*(番号|编号|編號|序号|번호)"
    r"|unnamed_1|unnamed: \d+|__index_level_\d+__"
)
# Phone numbers and bar codes have one great length. So have times since 1970, which begin with a 1.
CODE_DIGITS = 10
FEWEST_TO_JUDGE = 50
ADVICE = ". Mend it, list it in `data.blanks` if it means no value, or list the column in `data.categorical`"


@dataclass(frozen=True)
class Sample:
    """The first cells of a column that are not blank."""

    name: str
    text: pa.Array

    @functools.cached_property
    def distinct(self) -> int:
        return len(self.text.unique())

    @functools.cached_property
    def unit(self) -> str:
        return shared_unit(self.text.unique()) if matching(self.text[:32], r"\d.*\D$").any() else ""

    @functools.cached_property
    def evidence(self) -> Evidence:
        return Evidence.of(without_unit(self.text, self.unit))

    @functools.cached_property
    def holds_numbers(self) -> bool:
        return self._mostly(self.evidence.valid)

    @functools.cached_property
    def holds_dates(self) -> bool:
        if self.holds_numbers or not matching(self.text, r"\d").any():
            return False
        return self._mostly(dates.look_like_dates(self.text))

    @property
    def holds_whole_numbers(self) -> bool:
        return bool(matching(self.text, r"^-?\d+([.,]0+)?$").all())

    @property
    def is_named_as_id(self) -> bool:
        return bool(ID_NAME.search(self.name))

    def _mostly(self, valid: NDArray[np.bool_]) -> bool:
        """A few stray cells are mistakes to be named, but many different ones make it a column of codes."""
        strays = len(self.text.filter(~valid).unique())
        return len(valid) > 0 and valid.mean() >= 0.5 and strays <= max(5, len(valid) / 20)

    def why_left_out(self, asked_for: bool) -> str | None:
        """Why the column cannot be a feature, if it cannot."""
        if not len(self.text):
            return "it has no values"
        if not self.holds_numbers:
            return None if self.holds_dates else why_no_categories(self.distinct, len(self.text))
        if asked_for or self.distinct < len(self.text) or not self.holds_whole_numbers:
            return None
        if self.is_named_as_id or ROW_NAME.fullmatch(self.name) or self._holds_long_codes:
            return "it identifies the rows. To use it, list it in `data.features`"
        return None

    @property
    def _holds_long_codes(self) -> bool:
        digits = len(self.text[0].as_py())
        if digits < CODE_DIGITS or len(self.text) < FEWEST_TO_JUDGE:
            return False
        return bool(matching(self.text, rf"^\d{{{digits}}}$").all() and matching(self.text, "^[^1]").any())

    @property
    def counts_rows(self) -> bool:
        """Whether each value is the one before it plus 1, as an identifier's is, but a year's too."""
        if len(self.text) < FEWEST_TO_JUDGE or not matching(self.text, r"^\d+$").all():
            return False
        return bool((np.diff(as_floats(self.text)) == 1).all())


class Survey:
    """Samples of some columns of a table, and parsers to suit them."""

    def __init__(self, table: Reader, keys: Dialect, names: Iterable[str]) -> None:
        self.table = table
        self.keys = keys
        self.blanks = keys.blanks or []
        self.samples = self._sample({name: table.place(name) for name in names})

    def _sample(self, places: dict[str, int]) -> dict[str, Sample]:
        found = dict.fromkeys(places, pa.array([], pa.string()))
        for block in self.table.blocks():
            for name, place in places.items():
                if len(found[name]) < SAMPLE_CELLS:
                    more = trimmed(block.columns[place], self.blanks).drop_null()
                    found[name] = pa.concat_arrays([found[name], more[: SAMPLE_CELLS - len(found[name])]])
            if all(len(text) == SAMPLE_CELLS for text in found.values()):
                break
        return {name: Sample(name, text) for name, text in found.items()}

    def number_parser(
        self, name: str, usual: DecimalMark | None = None, unit: str = "", advice: str = ADVICE
    ) -> NumberParser:
        sample = self.samples[name]
        choose = functools.partial(self._decimal_mark, name, usual)
        return NumberParser(
            self.blanks, unit or sample.unit, choose, self.keys.decimal or choose(sample.evidence), advice
        )

    def _decimal_mark(self, name: str, usual: DecimalMark | None, evidence: Evidence) -> DecimalMark | None:
        """The mark that the column proves, else the file's, else the training file's, else a refusal."""
        if self.keys.decimal:
            return self.keys.decimal
        proven: DecimalMark = "." if evidence.point >= evidence.comma else ","
        if max(evidence.point, evidence.comma) > len(evidence.ambiguous):
            return proven
        if not len(evidence.ambiguous):
            return None
        only_points = not matching(evidence.ambiguous, ",").any()
        if mark := self._mark_of_file(name):
            return mark
        if only_points and self.table.separator in (",", None) and usual != ",":
            return "."
        if evidence.point or evidence.comma:
            return proven
        if usual:
            return usual
        example = quoted(evidence.ambiguous[0].as_py())
        if only_points and self.table.separator != ";":
            self.table.note(
                f"Took the point in {example} ({quoted(name)}) as the decimal mark; "
                "`data.decimal` changes that."
            )
            return "."
        raise self.table.refusal(
            f"in column {quoted(name)}, {example} may have a decimal mark or a thousands mark; "
            'set `data.decimal` to "." or ","'
        )

    def _mark_of_file(self, but: str) -> DecimalMark | None:
        others = [
            sample.evidence for sample in self.samples.values() if sample.name != but and sample.holds_numbers
        ]
        point, comma = (
            any(each.point > each.comma for each in others),
            any(each.comma > each.point for each in others),
        )
        return None if point == comma else "." if point else ","

    def date_parser(
        self, name: str, usual: DateOrder | None = None, advice: str = ADVICE
    ) -> dates.DateParser:
        return dates.DateParser(self.blanks, self.keys.date_order or self._date_order(name, usual), advice)

    def _date_order(self, name: str, usual: DateOrder | None) -> DateOrder | None:
        days = dates.distinct_days(self.samples[name].text)
        orders = dates.possible_orders(days)
        if len(orders) > 1 and any(
            dates.YEAR_LAST.search(day) and not dates.YEAR_FIRST.match(day) for day in days
        ):
            days, orders = self._all_days(name)
        example = dates.first_ambiguous(days, orders)
        if example is None:
            return orders[0] if len(orders) == 1 else None
        others = (sample for sample in self.samples.values() if sample.holds_dates)
        proven = {tuple(dates.possible_orders(dates.distinct_days(sample.text))) for sample in others}
        if len(settled := [order for order in orders if (order,) in proven]) == 1:
            return settled[0]
        if usual in orders:
            self.table.note(f"Read {quoted(example)} in {quoted(name)} in the order {usual}, as in training.")
            return usual
        raise self.table.refusal(
            f"in column {quoted(name)}, the date {quoted(example)} can be read in more than one way; "
            f"set `data.date_order` to {' or '.join(orders)}"
        )

    def _all_days(self, name: str) -> tuple[list[str], list[DateOrder]]:
        """Read on until a day settles the order: in a sorted file, the 13th may be far down."""
        days: dict[str, None] = {}
        orders: list[DateOrder] = []
        for block in self.table.blocks():
            text = trimmed(block.columns[self.table.place(name)], self.blanks)
            days |= dict.fromkeys(dates.distinct_days(text))
            if len(orders := dates.possible_orders(days)) == 1:
                break
        return list(days), orders
