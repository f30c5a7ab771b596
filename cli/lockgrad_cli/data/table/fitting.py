"""Which columns of a training table to use, and what each learns from the training rows."""

import contextlib
import dataclasses
import itertools
from collections.abc import Iterable, Iterator

import numpy as np

from lockgrad.messages import counted, listed, quoted
from lockgrad_cli.data.encoding import FieldInfo, Floats, Integers, Task
from lockgrad_cli.data.labels import BLANKS, canonical, check_class_count, look_alikes
from lockgrad_cli.data.source import LoadOptions
from lockgrad_cli.data.table import Table, columns
from lockgrad_cli.data.table.cells import MEND, PADDING, option
from lockgrad_cli.data.table.columns import UNKNOWN, Category, Date, Feature, Id, Number
from lockgrad_cli.data.table.dates import DateParser
from lockgrad_cli.data.table.encoding import TableEncoding
from lockgrad_cli.data.table.formats import TableReader
from lockgrad_cli.data.table.leaks import as_numbers
from lockgrad_cli.data.table.numbers import NumberParser
from lockgrad_cli.data.table.parsing import LabelParser, ParsedTable, Parser, parse
from lockgrad_cli.data.table.profile import FEWEST_TO_JUDGE, ColumnProfile, counts_rows, is_run
from lockgrad_cli.data.table.store import in_threads

RowNumbers = Integers
FEWEST_TO_DOUBT = 50
MOST_COPIES = 10
FEWEST_BESIDE_SENTINEL = 8


class TableFitter:
    """Gives each column its role, and fits it or keeps it as an earlier run fitted it."""

    def __init__(self, source: Table, options: LoadOptions, table: TableReader) -> None:
        self.source, self.options, self.table = source, options, table
        self.categorical = {table.place(name) for name in source.categorical}
        taken = {table.place(name) for name in [*filter(None, [source.target]), *source.ids, *source.exclude]}
        self.features = source.features or []
        if source.features is None:
            self.features = [name for place, name in enumerate(table.names) if place not in taken]
        elif twice := [name for name in self.features if table.place(name) in taken]:
            raise table.refusal(
                f"{quoted(twice[0])} is in `data.features`, and is the target or an id too, or is excluded"
            )
        self._sentinels: dict[str, float] = {}
        self.earlier = self._usable(options.earlier(TableEncoding))
        if self.earlier:
            self.features = [column.name for column in self.earlier.features]

    def _usable(self, earlier: TableEncoding | None) -> TableEncoding | None:
        if earlier is None:
            return None
        offered = {place for name in self.features for place in self.table.matches(name)}
        used = {column.name: set(self.table.matches(column.name)) for column in earlier.features}
        one_hot = {
            place for each in earlier.features if isinstance(each, Category) for place in used[each.name]
        }
        fits = all(offered & places for places in used.values()) and self.categorical & offered <= one_hot
        if fits and [column.name for column in earlier.ids] == self.source.ids:
            known = set().union(*used.values())
            if added := [name for name in self.source.features or [] if self.table.place(name) not in known]:
                self.table.note(f"Left out {listed(added)}: the earlier run's model has no such input.")
            return earlier
        self.table.note("Fitted the columns anew: they are not those of the earlier run.")
        return None

    @contextlib.contextmanager
    def parse(self, also: Iterable[str] = ()) -> Iterator[ParsedTable]:
        """Read the table. Its `parsers` name the columns that the model uses; `also` can be read too."""
        target = [*filter(None, [self.source.target])]
        with parse(self.table, self.source, [*self.source.ids, *self.features, *target, *also]) as parsed:
            parsers: dict[str, Parser] = dict.fromkeys(self.source.ids, LabelParser())
            if self.earlier:
                usual = self.earlier.dialect
                parsers |= {
                    each.name: parsed.chooser.as_fitted(each, usual) for each in self.earlier.features
                }
            else:
                parsers |= {name: parser for name in self.features if (parser := self._parser(name, parsed))}
            parsed.use(parsers | {name: self._target_parser(name, parsed) for name in target})
            if not self.earlier and self.source.features is None:
                self._leave_out_identifiers(parsed)
            yield parsed

    def _parser(self, name: str, parsed: ParsedTable) -> Parser | None:
        """None, with a note, for a column that is left out."""
        survey = parsed.survey(name)
        if self.table.place(name) in self.categorical:
            return LabelParser()
        if not survey.filled:
            if name != f"unnamed_{self.table.place(name) + 1}":  # as a separator at each line's end gives
                self.table.note(f"Left out {quoted(name)}: it has no values.")
            return None
        parser = parsed.chooser.by_kind(name)
        if not isinstance(parser, LabelParser) and not survey.plain and _suits_categories(survey, parsed):
            advice = f"If the column holds labels, list it in `data.categorical`. {MEND}"
            return dataclasses.replace(parser, advice=advice)
        if not isinstance(parser, LabelParser):
            return parser
        if survey.distinct == survey.filled >= 10:
            reason = "every row has another value, as in free text or an identifier"
        elif not _suits_categories(survey, parsed):
            reason = (
                f"it has too many different values for categories. To learn from it, {self._way_in(survey)}"
            )
        else:
            return parser
        self.table.note(f"Left out {quoted(name)}: {reason}.")
        return None

    def _way_in(self, survey: ColumnProfile) -> str:
        """How to train on a column as labels. An id needs a layer that reads it, which `init` writes."""
        if survey.distinct < columns.MOST_LISTED_CATEGORIES - len(BLANKS):
            return "list it in `data.categorical`"
        key = option("ids", [*self.source.ids, survey.name])
        return f"have `trainer init` write a config that embeds it, with {key}"

    def _target_parser(self, name: str, parsed: ParsedTable) -> Parser:
        if self.options.task is not Task.VALUES:
            return LabelParser()
        if self.earlier and isinstance(column := self._earlier_target, Number):
            return parsed.chooser.as_fitted(column, self.earlier.dialect)
        parser = parsed.chooser.numbers(name)
        if parsed.survey(name).holds_numbers:
            return parser
        advice = "For classes, use `loss: cross_entropy`"
        if parsed.survey(name).holds_dates:
            advice = "To predict a date, make the target a number of days"
        return dataclasses.replace(parser, problem="is not a number, as this loss needs", advice=advice)

    @property
    def _earlier_target(self) -> Number | Category | None:
        column = self.earlier.target_column if self.earlier else None
        return column if column and column.name == self.source.target else None

    def _leave_out_identifiers(self, parsed: ParsedTable) -> None:
        used = [
            name
            for name in self.features
            if name in parsed.parsers and not parsed.survey(name).is_named_as_row
        ]
        is_alone = len(self.features) == 1 and not self.source.ids
        target = as_numbers(parsed.values(self.source.target)) if self.source.target else None
        for name in self.features:
            survey = parsed.survey(name)
            if not isinstance(parsed.parsers.get(name), NumberParser) or not survey.holds_whole_numbers:
                continue
            # With no other feature, any rows of one value and one target would pass for copies.
            may_count = survey.never_repeats or survey.is_named_as_row or len(used) > 1
            if not may_count or (rows := _rows_told_apart(survey, parsed, target)) is None:
                if survey.is_named_as_id:
                    way = self._way_in(survey)
                    self.table.note(f"Took {quoted(name)} as a quantity; if it holds ids, {way}.")
                continue
            values = parsed.numbers(name)[rows]
            is_counter = (
                survey.is_named_as_row
                or survey.identifies_rows
                or counts_rows(name, values, None if target is None else target[rows])
            )
            if is_counter and (survey.is_named_as_row or not is_alone):
                del parsed.parsers[name]
                self.table.note(
                    f"Left out {quoted(name)}: it identifies the rows. "
                    "To use it, list it with the other features in `data.features`."
                )
            elif survey.filled >= FEWEST_TO_DOUBT and is_run(name, values) and not is_alone:
                self.table.note(
                    f"Took {quoted(name)} as a quantity; "
                    "if it only counts the rows, list it in `data.exclude`."
                )

    def classes(self, parsed: ParsedTable) -> list[str] | None:
        """From all the file's rows, so that their count does not depend on the validation share's seed."""
        if self.source.target is None or self.options.task is Task.VALUES:
            return None
        labels = parsed.labels(self.source.target)
        names = list(filter(None, labels.distinct()))
        earlier = self.earlier.target_column if self.earlier else None
        if self.earlier and isinstance(earlier, Category):
            has_class = labels.numbered(names) != UNKNOWN
            if (earlier.numbered(labels)[has_class] != UNKNOWN).all():
                return self.earlier.classes
        first_spellings = dict(zip(labels.names[::-1], labels.spellings[::-1], strict=True))
        classes = [first_spellings[name].strip(PADDING) for name in names]
        target = f"the target {quoted(self.source.target)}"
        if len(classes) == 1:
            raise self.table.refusal(f"{target} is always {quoted(classes[0])}, so there is nothing to learn")
        if len(classes) > max(100, parsed.count / 2):
            found = f"{len(classes):,} different values in {counted(parsed.count, 'row')}"
            is_number = parsed.survey(self.source.target).holds_numbers
            advice = "to predict a number, use `loss: mse`" if is_number else "a class needs several rows"
            raise self.table.refusal(f"{target} has {found}; {advice}")
        if doubtful := [name for name in classes if name.lower() in BLANKS]:
            key = self._blanks_option(f"{name} in {self.source.target}" for name in doubtful)
            self.table.note(f"Took {listed(doubtful)} as a class; if it means a missing value, add {key}.")
        self._note_look_alikes(self.source.target, classes)
        if classes:
            check_class_count(classes, self.options.task, f"{self.table.path}: {target}")
        return classes

    def fit(self, parsed: ParsedTable, rows: RowNumbers, classes: list[str] | None) -> TableEncoding:
        if self.earlier:
            features, ids = self.earlier.features, self.earlier.ids
        else:
            used = [name for name in self.features if name in parsed.parsers]
            features = [*in_threads(lambda name: self._feature(name, parsed, rows), used, parsed.count)]
            self._sentinels = {name: self._sentinels[name] for name in used if name in self._sentinels}
            for column in features:
                if isinstance(column, Category):
                    self._note_look_alikes(column.name, column.values)
            ids = [
                Id(
                    name=name,
                    values=[*filter(None, parsed.labels(name).distinct(rows))],
                    matches_loosely=True,
                )
                for name in self.source.ids
            ]
        fields = self._input_fields(features, ids)
        target, column = None, self._target(parsed, rows, classes)
        if column is not None:
            # A target that is called `x` gives way to the features.
            target = next(name for name in (column.name, "y", "target", "target_") if name not in fields)
            fields[target] = FieldInfo((), self.options.dtype if classes is None else "int64")
        self._note_sentinels()
        return TableEncoding(
            task=self.options.task,
            dtype=self.options.dtype,
            fields=fields,
            target=target,
            classes=classes,
            target_mean=column.mean if isinstance(column, Number) else 0.0,
            target_deviation=(column.deviation or 1.0) if isinstance(column, Number) else 1.0,
            features=features,
            ids=ids,
            target_column=column,
            dialect=self.table.dialect.over(self.source),
            numbered_columns=len(self.table.names) if self.table.dialect.header_row == 0 else None,
        )

    def _input_fields(self, features: list[Feature], ids: list[Id]) -> dict[str, FieldInfo]:
        fields = {column.name: FieldInfo((), "int64", len(column.values) + 1) for column in ids}
        if features and "x" in fields:
            raise self.table.refusal(
                "the id column `x` has the name of the features' field; rename the column"
            )
        if not features and not ids:
            raise self.table.refusal(" ".join(["has no column to learn from.", *self.table.notes[:5]]))
        width = sum(column.width for column in features)
        return ({"x": FieldInfo((width,), self.options.dtype)} if features else {}) | fields

    def _feature(self, name: str, parsed: ParsedTable, rows: RowNumbers) -> Feature:
        parser = parsed.parsers[name]
        if isinstance(parser, NumberParser):
            return self._number(name, parsed, rows, parser)
        if isinstance(parser, DateParser):
            return Date.fit(name, parsed.numbers(name)[rows], parser.order, parser.offsets)
        values = parsed.labels(name).distinct(rows)
        if len(values) > columns.MOST_LISTED_CATEGORIES:
            limit = f"`data.categorical` takes {columns.MOST_LISTED_CATEGORIES:,}"
            raise self.table.refusal(
                f"{quoted(name)} has {len(values):,} values, and {limit}; "
                f"take it out of there, and {self._way_in(parsed.survey(name))}"
            )
        return Category(name=name, values=values, matches_loosely=True)

    def _number(self, name: str, parsed: ParsedTable, rows: RowNumbers, parser: NumberParser) -> Number:
        values = parsed.numbers(name)
        if (sentinel := _sentinel(values)) is not None:
            self._sentinels[name] = sentinel
        fitted = columns.statistics(values[rows])
        return Number(name=name, decimal=parser.mark, unit=parser.unit, symbol=parser.symbol, **fitted)

    def _note_sentinels(self) -> None:
        if entries := [f"{value:.15g} in {name}" for name, value in self._sentinels.items()]:
            where = ", ".join(
                f"{value:.15g} in {quoted(name)}" for name, value in [*self._sentinels.items()][:5]
            )
            self.table.note(
                f"One number keeps coming, and is far from the rest or the only negative one: {where}. "
                f"If it stands for a missing value, add {self._blanks_option(entries[:5])}."
            )

    def _blanks_option(self, entries: Iterable[str]) -> str:
        return option("blanks", [*(self.source.blanks or []), *entries])

    def _note_look_alikes(self, name: str, labels: list[str]) -> None:
        if alike := look_alikes(labels):
            self.table.note(
                f"Kept {listed(alike)} apart in {quoted(name)}; if they mean the same, spell them alike."
            )

    def _target(
        self, parsed: ParsedTable, rows: RowNumbers, classes: list[str] | None
    ) -> Number | Category | None:
        name = self.source.target
        if name is None:
            return None
        if isinstance(parser := parsed.parsers[name], NumberParser):
            return self._earlier_target or self._number(name, parsed, rows, parser)
        if self.earlier and self.earlier.target_column and classes == self.earlier.classes:
            return dataclasses.replace(self.earlier.target_column, name=name)
        return Category(name=name, values=list(map(canonical, classes or [])), matches_loosely=True)


def _suits_categories(survey: ColumnProfile, parsed: ParsedTable) -> bool:
    most = min(columns.MOST_CATEGORIES, max(20, survey.filled / 2))
    # The survey sees only the start of a long cell.
    return survey.distinct <= most and len(set(parsed.labels(survey.name).names)) <= most + len(BLANKS)


def _rows_told_apart(survey: ColumnProfile, parsed: ParsedTable, target: Floats | None) -> RowNumbers | None:
    """A row for each value of a column, if its values repeat only in copies of a row or by a rare slip."""
    repeats = survey.filled - survey.distinct
    if repeats and survey.distinct < max(FEWEST_TO_JUDGE, survey.filled / MOST_COPIES):
        return None
    values = parsed.numbers(survey.name)
    rows = np.argsort(values)[: survey.filled]  # blanks sort last
    is_repeat = np.diff(values[rows], prepend=np.nan) == 0
    firsts: RowNumbers = rows[~is_repeat]
    again, before = rows[is_repeat], rows[np.roll(is_repeat, -1)]
    if repeats <= survey.filled / 50 and (survey.is_named_as_row or is_run(survey.name, values[firsts])):
        return firsts
    others = (as_numbers(parsed.values(name)) for name in parsed.parsers if repeats)
    for column in itertools.chain([] if target is None else [target], others):
        if not np.array_equal(column[again], column[before], equal_nan=True):
            return None
    return firsts


def _sentinel(values: Floats) -> float | None:
    """A value that repeats and lies apart: the least if it is 0 or less, or the greatest if all nines."""
    least, greatest = np.fmin.reduce(values), np.fmax.reduce(values)
    for end, is_usual in ((least, least <= 0), (greatest, set(f"{greatest:.0f}") == {"9"})):
        if not (is_usual and end.is_integer()) or np.count_nonzero(values == end) < 2:
            continue
        rest = values[(values != end) & ~np.isnan(values)]
        if len(rest) < FEWEST_BESIDE_SENTINEL:
            continue
        low, high = rest.min(), rest.max()
        is_apart = max(low - end, end - high) > high - low or end < 0 <= low
        if is_apart and len(np.unique(rest)) >= FEWEST_BESIDE_SENTINEL:
            return float(end)
    return None
