"""Which columns of a training table to use, and what each learns from the training rows."""

import dataclasses

import numpy as np
from numpy.typing import NDArray

from lockgrad.core.wording import counted, listed, quoted
from lockgrad_cli.data.encoding import Field, Task
from lockgrad_cli.data.labels import BLANKS, canonical, look_alikes
from lockgrad_cli.data.source import Loading, check_class_count
from lockgrad_cli.data.table import columns
from lockgrad_cli.data.table.cells import PADDING
from lockgrad_cli.data.table.columns import Category, Date, Feature, Id, Number
from lockgrad_cli.data.table.dates import DateParser
from lockgrad_cli.data.table.encoding import TableEncoding
from lockgrad_cli.data.table.formats import Reader
from lockgrad_cli.data.table.keys import Dialect
from lockgrad_cli.data.table.numbers import NumberParser
from lockgrad_cli.data.table.parsed import LabelParser, Parsed, Parser
from lockgrad_cli.data.table.parsers import feature_parser, fitted_parser, target_parser
from lockgrad_cli.data.table.source import Table
from lockgrad_cli.data.table.survey import Survey

RowNumbers = NDArray[np.int64]


class Fitter:
    """Gives each column its role, and fits it or keeps it as an earlier run fitted it."""

    def __init__(self, source: Table, loading: Loading, table: Reader) -> None:
        self.source, self.loading, self.table = source, loading, table
        self.categorical = {table.place(name) for name in source.categorical}
        taken = {table.place(name) for name in [*filter(None, [source.target]), *source.ids]}
        self.features = source.features or []
        if source.features is None:
            self.features = [name for place, name in enumerate(table.names) if place not in taken]
        elif twice := [name for name in self.features if table.place(name) in taken]:
            raise table.refusal(f"{quoted(twice[0])} is in `data.features`, and is the target or an id too")
        self.earlier = self._usable(loading.earlier(TableEncoding))
        if self.earlier:
            self.features = [column.name for column in self.earlier.features]

    def _usable(self, earlier: TableEncoding | None) -> TableEncoding | None:
        if earlier is None:
            return None
        offered = {place for name in self.features for place in self.table.matches(name)}
        fits = all(offered.intersection(self.table.matches(column.name)) for column in earlier.features)
        if fits and [column.name for column in earlier.ids] == self.source.ids:
            return earlier
        self.table.note("Fitted the columns anew: they are not those of the earlier run.")
        return None

    def parsers(self) -> dict[str, Parser]:
        target = self.source.target
        survey = Survey(self.table, self.source, [*self.features, *filter(None, [target])])
        parsers: dict[str, Parser] = dict.fromkeys(self.source.ids, LabelParser(survey.blanks))
        if self.earlier:
            usual = self.earlier.dialect
            parsers |= {column.name: fitted_parser(column, survey, usual) for column in self.earlier.features}
        else:
            for name in self.features:
                if self.table.place(name) in self.categorical:
                    parsers[name] = LabelParser(survey.blanks)
                elif parser := feature_parser(name, survey, asked_for=self.source.features is not None):
                    parsers[name] = parser
        if target is not None:
            parsers[target] = target_parser(target, survey, self.loading.task)
        return parsers

    def classes(self, parsed: Parsed) -> list[str] | None:
        """From all the file's rows, so that their count does not depend on the validation share's seed."""
        if self.source.target is None or self.loading.task is Task.VALUES:
            return None
        labels = parsed.labels(self.source.target)
        names = list(filter(None, labels.distinct()))
        if self.earlier and self.earlier.classes and set(names) <= set(map(canonical, self.earlier.classes)):
            return self.earlier.classes
        first_spellings = dict(zip(labels.names[::-1], labels.spellings[::-1], strict=True))
        classes = [first_spellings[name].strip(PADDING) for name in names]
        target = f"the target {quoted(self.source.target)}"
        if len(classes) == 1:
            raise self.table.refusal(f"{target} is always {quoted(classes[0])}, so there is nothing to learn")
        if len(classes) > max(100, parsed.count / 2):
            found = f"{len(classes):,} different values in {counted(parsed.count, 'row')}"
            raise self.table.refusal(f"{target} has {found}; to predict a number, use `loss: mse`")
        if doubtful := [name for name in classes if name.lower() in BLANKS]:
            self.table.note(
                f"Took {listed(doubtful)} as a class; if it means a missing value, list it in `data.blanks`."
            )
        self._note_look_alikes(self.source.target, classes)
        if classes:
            check_class_count(classes, self.loading.task, f"{self.table.path}: {target}")
        return classes

    def fit(self, parsed: Parsed, rows: RowNumbers, classes: list[str] | None) -> TableEncoding:
        if self.earlier:
            features, ids = self.earlier.features, self.earlier.ids
        else:
            fitted = (self._feature(name, parsed, rows) for name in self.features if name in parsed.parsers)
            features = [column for column in fitted if column is not None]
            ids = [
                Id(name=name, values=[*filter(None, parsed.labels(name).distinct(rows))])
                for name in self.source.ids
            ]
        fields = self._input_fields(features, ids)
        target, column = None, self._target(parsed, rows, classes)
        if column is not None:
            # A target that is called `x` gives way to the features.
            target = next(name for name in (column.name, "y", "target", "target_") if name not in fields)
            fields[target] = Field((), self.loading.dtype if classes is None else "int64")
        return TableEncoding(
            task=self.loading.task,
            dtype=self.loading.dtype,
            fields=fields,
            target=target,
            classes=classes,
            target_mean=column.mean if isinstance(column, Number) else 0.0,
            target_deviation=(column.deviation or 1.0) if isinstance(column, Number) else 1.0,
            features=features,
            ids=ids,
            target_column=column,
            dialect=dataclasses.replace(Dialect().over(self.source), separator=self.table.separator),
        )

    def _input_fields(self, features: list[Feature], ids: list[Id]) -> dict[str, Field]:
        fields = {column.name: Field((), "int64", len(column.values) + 1) for column in ids}
        if features and "x" in fields:
            raise self.table.refusal(
                "the id column `x` has the name of the features' field; rename the column"
            )
        if not features and not ids:
            raise self.table.refusal(" ".join(["has no column to learn from.", *self.table.notes[:5]]))
        width = sum(column.width for column in features)
        return ({"x": Field((width,), self.loading.dtype)} if features else {}) | fields

    def _feature(self, name: str, parsed: Parsed, rows: RowNumbers) -> Feature | None:
        parser = parsed.parsers[name]
        if isinstance(parser, NumberParser):
            return _number(name, parsed, rows, parser)
        if isinstance(parser, DateParser):
            return Date.fit(name, parsed.numbers(name)[rows], parser.order)
        values = parsed.labels(name).distinct(rows)
        if self.table.place(name) in self.categorical:
            if len(values) > columns.MOST_LISTED_CATEGORIES:
                limit = f"`data.categorical` takes {columns.MOST_LISTED_CATEGORIES:,}"
                raise self.table.refusal(
                    f"{quoted(name)} has {len(values):,} values, and {limit}; list it in `data.ids`"
                )
        elif len(values) > columns.MOST_CATEGORIES:
            self.table.note(f"Left out {quoted(name)}: {columns.why_no_categories(len(values), len(rows))}.")
            return None
        self._note_look_alikes(name, values)
        return Category(name=name, values=values)

    def _note_look_alikes(self, name: str, labels: list[str]) -> None:
        if alike := look_alikes(labels):
            self.table.note(
                f"Kept {listed(alike)} apart in {quoted(name)}; if they mean the same, spell them alike."
            )

    def _target(
        self, parsed: Parsed, rows: RowNumbers, classes: list[str] | None
    ) -> Number | Category | None:
        name = self.source.target
        if name is None:
            return None
        if not isinstance(parser := parsed.parsers[name], NumberParser):
            return Category(name=name, values=list(map(canonical, classes or [])))
        earlier = self.earlier and self.earlier.target_column
        return (
            earlier
            if isinstance(earlier, Number) and earlier.name == name
            else _number(name, parsed, rows, parser)
        )


def _number(name: str, parsed: Parsed, rows: RowNumbers, parser: NumberParser) -> Number:
    mean, deviation = columns.mean_and_deviation(parsed.numbers(name)[rows])
    return Number(name=name, mean=mean, deviation=deviation, decimal=parser.mark, unit=parser.unit)
