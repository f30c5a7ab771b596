"""Choosing a parser for each column: by its survey when training, and by its fitted kind ever after."""

import dataclasses
import functools
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass

from lockgrad.core.wording import quoted
from lockgrad_cli.data.table.columns import Date, Feature, Id, Number
from lockgrad_cli.data.table.dates import DateParser
from lockgrad_cli.data.table.formats import Reader
from lockgrad_cli.data.table.keys import DateOrder, DecimalMark, Dialect
from lockgrad_cli.data.table.numbers import NumberParser
from lockgrad_cli.data.table.survey import Survey

TRAINING_CELLS = "the training data's cells"


@dataclass(frozen=True)
class LabelParser:
    """Marks a column whose text is kept."""


Parser = NumberParser | DateParser | LabelParser


class Chooser:
    """Chooses parsers. Where a column's style is ambiguous, it asks the table's other columns."""

    def __init__(self, table: Reader, keys: Dialect, surveys: Mapping[str, Survey]) -> None:
        self.table, self.keys, self.surveys = table, keys, surveys

    def by_kind(self, name: str) -> Parser:
        survey = self.surveys[name]
        if survey.holds_numbers:
            return self.numbers(name)
        return self.dates(name) if survey.holds_dates else LabelParser()

    def as_fitted(self, column: Feature | Id, usual: Dialect) -> Parser:
        """A parser that gives new cells the meaning they had in training, whose dialect was `usual`."""
        if isinstance(column, Number):
            return self._fitted_numbers(column, usual)
        if isinstance(column, Date):
            return self._fitted_dates(column)
        return LabelParser()

    def numbers(self, name: str, usual: DecimalMark | None = None) -> NumberParser:
        survey = self.surveys[name]
        mark = self.keys.decimal or self._decimal_mark(survey, usual)
        return NumberParser(blanks=survey.blanks, mark=mark, unit=survey.unit, symbol=survey.symbol)

    def _fitted_numbers(self, column: Number, usual: Dialect) -> NumberParser:
        # The training file's decimal mark says nothing of a file that another program wrote.
        own = self.numbers(column.name, column.decimal if self.table.separator == usual.separator else None)
        # A currency only dresses a number that was bare in training, but a percent sign scales it.
        if column.symbol != "" or own.symbol == "%":
            own = dataclasses.replace(own, symbol=column.symbol, origin=TRAINING_CELLS)
        return dataclasses.replace(
            own,
            unit=column.unit or own.unit,
            reads_truths=column.limits in ((0, 1), (1, 1), (0, 0)),
            problem="is not a number, as it was in the training data",
        )

    def _decimal_mark(self, survey: Survey, usual: DecimalMark | None) -> DecimalMark | None:
        """The mark that the column proves, else the file's, else the training file's, else a refusal."""
        if survey.plain and not survey.plain.mark:
            return None
        proven = survey.proven_mark
        others = {mark for mark, count in self._marks.items() if count > (mark == proven)}
        if proven and (not others or proven in others):
            return proven
        evidence = survey.numbers
        if not evidence.ambiguous or max(evidence.proofs.values()) > evidence.ambiguous:
            return proven
        if len(others) == 1:
            return others.pop()
        is_point = not evidence.ambiguous_commas
        if is_point and self.table.separator in (",", None) and usual != ",":
            return "."
        if usual:
            return usual
        example, name = quoted(evidence.example), quoted(survey.name)
        if is_point and self.table.separator != ";":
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
        return Counter(
            filter(None, (each.proven_mark for each in self.surveys.values() if each.holds_numbers))
        )

    def dates(self, name: str, usual: DateOrder | None = None) -> DateParser:
        survey = self.surveys[name]
        return DateParser(
            blanks=survey.blanks,
            order=self.keys.date_order or self._date_order(survey, usual),
            offsets=survey.dates.offsets,
            largest_number=survey.dates.largest_number,
        )

    def _fitted_dates(self, column: Date) -> DateParser:
        offsets = column.offsets or []
        if len(offsets) == 1 and self.surveys[column.name].dates.has_local_times:
            hours, minutes = divmod(abs(offsets[0]) // 60, 60)
            zone = f"UTC{'-' if offsets[0] < 0 else '+'}{hours:02}:{minutes:02}"
            self.table.note(f"Read the local times in {quoted(column.name)} as {zone}, as in training.")
        parser, day = self.dates(column.name, column.order), self.surveys[column.name].dates.reversible
        # One mistyped date must not turn the others round. A column of format 1 has no limits, and lets it.
        is_turned = column.order and parser.order not in (None, column.order)
        if day and is_turned and column.limits and not self.keys.date_order:
            raise self.table.refusal(
                f"in column {quoted(column.name)}, {quoted(day)} can be read in two ways: training had "
                f"the order {column.order}, but some dates of this file fit only {parser.order}; "
                f"mend those, or set `data.date_order` to {parser.order}"
            )
        return dataclasses.replace(parser, offsets=column.offsets, origin=TRAINING_CELLS)

    def _date_order(self, survey: Survey, usual: DateOrder | None) -> DateOrder | None:
        orders, example, name = survey.dates.orders, survey.dates.example, quoted(survey.name)
        if example is None:
            return orders[0] if len(orders) == 1 else None
        if len(settled := [order for order in orders if (order,) in self._orders]) == 1:
            return settled[0]
        if usual in orders:
            self.table.note(f"Read {quoted(example)} in {name} in the order {usual}, as in training.")
            return usual
        raise self.table.refusal(
            f"in column {name}, the date {quoted(example)} can be read in more than one way; "
            f"set `data.date_order` to {' or '.join(orders)}"
        )

    @functools.cached_property
    def _orders(self) -> set[tuple[DateOrder, ...]]:
        """The orders that each column of dates leaves open."""
        return {tuple(each.dates.orders) for each in self.surveys.values() if each.holds_dates}
