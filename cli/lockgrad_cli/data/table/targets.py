"""A training table's target columns: whether each holds numbers or classes, and how it is fitted."""

import dataclasses

from lockgrad.messages import counted, listed, quoted
from lockgrad_cli.data.encoding import Integers, Task
from lockgrad_cli.data.labels import BLANKS, UNKNOWN, canonical, check_class_count
from lockgrad_cli.data.table.cells import PADDING, option
from lockgrad_cli.data.table.columns import Category, Number, Target
from lockgrad_cli.data.table.encoding import TableEncoding
from lockgrad_cli.data.table.keys import TableKeys
from lockgrad_cli.data.table.parsing import ParsedTable, Parser


class TargetFitter:
    """One target column. `earlier` is the encoding of a run whose fitting is kept where it still suits."""

    def __init__(
        self, name: str, source: TableKeys, task: Task, parsed: ParsedTable, earlier: TableEncoding | None
    ) -> None:
        self.name, self._source, self._parsed = name, source, parsed
        self._earlier_dialect = earlier.dialect if earlier else None
        known = earlier.targets if earlier else []
        # A lone column of classes may have been renamed.
        is_lone = len(known) == len(source.targets) == 1 and task is not Task.VALUES
        self._earlier = next((each for each in known if is_lone or each.column.name == name), None)
        self.task = Task.CLASSES if task is Task.VALUES and self._holds_classes_beside_numbers() else task
        self.classes: list[str] | None = None
        """Set by `find_classes`, unless the column holds numbers."""

    def _holds_classes_beside_numbers(self) -> bool:
        """Whether this is one of several targets, and holds words or is listed as categorical."""
        table, profile = self._parsed.table, self._parsed.profiles[self.name]
        if len(self._source.targets) == 1:
            return False
        is_listed = table.place(self.name) in map(table.place, self._source.categorical)
        return is_listed or bool(profile.filled and not (profile.holds_numbers or profile.holds_dates))

    def parser(self) -> Parser | None:
        if self.task is not Task.VALUES:
            return None
        chooser, profile = self._parsed.chooser, self._parsed.profiles[self.name]
        if self._earlier and self._earlier_dialect and isinstance(self._earlier.column, Number):
            return chooser.as_fitted(self._earlier.column, self._earlier_dialect)
        parser = chooser.numbers(self.name)
        if profile.holds_numbers:
            return parser
        advice = "For classes, use `loss: cross_entropy`"
        if profile.holds_dates:
            advice = "To predict a date, make the target a number of days"
        return dataclasses.replace(parser, problem="is not a number, as this loss needs", advice=advice)

    def find_classes(self) -> None:
        """Find the classes in all the rows, so that they do not depend on which are held out."""
        if self.task is Task.VALUES:
            return
        labels = self._parsed.labels(self.name)
        names = list(filter(None, labels.distinct()))
        if self._earlier and isinstance(earlier := self._earlier.column, Category):
            has_class = labels.numbered(names) != UNKNOWN
            if (earlier.numbered(labels)[has_class] != UNKNOWN).all():
                self.classes = self._earlier.classes
                return
        first_spellings = dict(zip(labels.names[::-1], labels.spellings[::-1], strict=True))
        self.classes = [first_spellings[name].strip(PADDING) for name in names]
        self._check_classes(self.classes)

    def _check_classes(self, classes: list[str]) -> None:
        parsed, table, target = self._parsed, self._parsed.table, f"the target {quoted(self.name)}"
        if len(classes) == 1:
            raise table.refusal(f"{target} is always {quoted(classes[0])}, so there is nothing to learn")
        if len(classes) > max(100, parsed.count / 2):
            found = f"{len(classes):,} different values in {counted(parsed.count, 'row')}"
            is_number = parsed.profiles[self.name].holds_numbers
            advice = "to predict a number, use `loss: mse`" if is_number else "a class needs several rows"
            raise table.refusal(f"{target} has {found}; {advice}")
        if doubtful := [name for name in classes if name.lower() in BLANKS]:
            key = option(
                "blanks", [*(self._source.blanks or []), *(f"{each} in {self.name}" for each in doubtful)]
            )
            table.note(f"Took {listed(doubtful)} as a class; if it means a missing value, add {key}.")
        parsed.note_look_alikes(self.name, classes)
        if classes:
            check_class_count(classes, self.task, f"{table.path}: {target}")

    def fit(self, rows: Integers) -> Target:
        """The column as the training `rows` give it, or as the earlier run had it."""
        if self._earlier and self._earlier.classes == self.classes:
            return Target(dataclasses.replace(self._earlier.column, name=self.name), self.classes)
        if self._parsed.is_blank(self.name, self.classes)[rows].all():
            raise self._parsed.table.refusal(f"the target {quoted(self.name)} is blank in every training row")
        if self.classes is None:
            number = self._parsed.fit_number(self.name, rows)
            return Target(dataclasses.replace(number, flags_blanks=False), None)
        values = list(map(canonical, self.classes))
        return Target(Category(name=self.name, values=values, matches_loosely=True), self.classes)
