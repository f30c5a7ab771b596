"""A table's encoding: its fitted columns, applied alike to training, validation and new rows."""

from collections.abc import Collection
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from lockgrad.core.wording import counted, listed, quoted
from lockgrad_cli.data.encoding import Encoding, Fields, FieldSummary, NewData, Rows
from lockgrad_cli.data.files import require_memory
from lockgrad_cli.data.labels import BLANKS, canonical
from lockgrad_cli.data.table.columns import FARTHEST, UNKNOWN, Category, Feature, Id, Labels, Number
from lockgrad_cli.data.table.keys import Dialect

if TYPE_CHECKING:
    from lockgrad_cli.data.table.parsed import Parsed

# Rows are encoded in slices of this many cells, to keep temporary arrays small.
SLICE_CELLS = 1 << 16


@dataclass(frozen=True, kw_only=True)
class TableEncoding(Encoding, name="table"):
    features: list[Feature]
    ids: list[Id]
    target_column: Number | Category | None
    dialect: Dialect
    """How the training file was written, which settles what is ambiguous in a later one."""

    def describe(self) -> list[FieldSummary]:
        rows = [FieldSummary(column.name, column.kind, column.describe()) for column in self.features]
        rows += [FieldSummary(column.name, "id", column.describe()) for column in self.ids]
        if target := self.target_column:
            rows.append(
                FieldSummary(
                    target.name, "target", self._describe_classes() if self.classes else target.describe()
                )
            )
        return rows

    def read(self, data: NewData) -> Rows:
        from lockgrad_cli.data.table.formats import open_table
        from lockgrad_cli.data.table.parsed import parse
        from lockgrad_cli.data.table.parsers import parsers_for

        columns = self.columns(data.fields)
        keys = data.dialect.over(Dialect(blanks=self.dialect.blanks))
        table = open_table(data.path, keys, [column.name for column in columns], self.dialect)
        with parse(table, parsers_for(columns, table, keys, self.dialect)) as parsed:
            if self.target in data.fields and self.target_column:
                skip_rows_without(self.target_column.name, parsed, self.classes)
            return Rows(self.encode(parsed, data.fields), table.notes)

    def columns(self, fields: Collection[str]) -> list[Feature | Id]:
        """The columns that these fields are made from."""
        columns: list[Feature | Id] = [*self.features] if "x" in fields else []
        columns += [column for column in self.ids if column.name in fields]
        return columns + ([self.target_column] if self.target_column and self.target in fields else [])

    def encode(self, parsed: "Parsed", wanted: Collection[str]) -> Fields:
        fields = {"x": self._features(parsed)} if self.features and "x" in wanted else {}
        for column in self.ids:
            if column.name in wanted:
                numbers = _numbered(column, parsed).astype(np.int64)
                numbers[numbers == UNKNOWN] = len(column.values)
                fields[column.name] = numbers
        if self.target is not None and self.target_column and self.target in wanted:
            fields[self.target] = self._target(self.target_column, parsed)
        return fields

    def decode(self, rows: NDArray[Any]) -> Fields:
        edges = np.cumsum([column.width for column in self.features])[:-1]
        parts = np.split(rows.astype(np.float64), edges, axis=1)
        return {column.name: column.decode(part) for column, part in zip(self.features, parts, strict=True)}

    def _target(self, column: Number | Category, parsed: "Parsed") -> NDArray[Any]:
        if isinstance(column, Category):
            return _numbered(column, parsed).astype(np.int64)
        values = parsed.numbers(column.name)
        values -= self.target_mean
        values /= self.target_deviation
        return values.clip(-FARTHEST, FARTHEST, out=values).astype(self.dtype)

    def _features(self, parsed: "Parsed") -> NDArray[Any]:
        width = self.fields["x"].shape[0]
        what = f"{parsed.table.path}: {counted(parsed.count, 'row')} of {width:,} encoded columns"
        require_memory(
            parsed.count * width * np.dtype(self.dtype).itemsize, what, "move categories to `data.ids`"
        )
        features = np.empty((parsed.count, width), self.dtype)
        blanks, first = {}, 0
        for column in self.features:
            blanks[column.name] = _write(column, parsed, features[:, first : first + column.width])
            first += column.width
        _note_blanks({name: count for name, count in blanks.items() if count}, parsed)
        return features


def _write(column: Feature, parsed: "Parsed", out: NDArray[Any]) -> int:
    """Encode one column, and count the blanks that took its mean."""
    values: Any = _numbered(column, parsed) if isinstance(column, Category) else parsed.numbers(column.name)
    step = max(SLICE_CELLS // column.width, 1)
    for row in range(0, len(values), step):
        column.write(values[row : row + step], out[row : row + step])
    return int(np.count_nonzero(np.isnan(values)))


def _note_blanks(counts: dict[str, int], parsed: "Parsed") -> None:
    if counts:
        each = [f"{count:,} in {quoted(name)}" for name, count in counts.items()]
        cells = counted(sum(counts.values()), "blank cell")
        where = ", ".join(each[:8]) + (" and more" if len(each) > 8 else "")
        parsed.table.note(
            f"Filled {cells} of {parsed.table.path.name} with the training rows' mean: {where}."
        )


def _numbered(column: Category | Id, parsed: "Parsed") -> NDArray[np.int32]:
    labels = parsed.labels(column.name)
    numbers = labels.numbered(column.values)
    unknown = numbers == UNKNOWN
    if unknown.any():
        rows = f"{counted(int(unknown.sum()), 'row')} of {parsed.table.path.name}"
        values = listed((spelling or "(blank)" for spelling in labels.spelled(unknown)), 5)
        parsed.table.note(f"Took {quoted(column.name)} as unknown in {rows}: training never saw {values}.")
    return numbers


def skip_rows_without(target: str, parsed: "Parsed", classes: list[str] | None) -> None:
    """Leave out the rows whose target is blank, or is none of the classes."""
    table = parsed.table
    if classes is None:
        blank = unknown = np.isnan(parsed.numbers(target))
    else:
        labels = parsed.labels(target)
        unknown = labels.numbered(list(map(canonical, classes))) == UNKNOWN
        blank = unknown & _spell_blanks(labels)
        if (unseen := unknown & ~blank).any():
            problem = (
                f"{quoted(target)} is no class of the training data: {listed(labels.spelled(unseen), 5)}"
            )
            if unknown.all():
                raise table.refusal(f"in every row, {problem}; the classes are {listed(classes)}")
            table.note(f"Skipped {counted(int(unseen.sum()), 'row')} of {table.path.name} whose {problem}.")
    if blank.all():
        raise table.refusal(f"the target {quoted(target)} is blank in every row")
    if blank.any():
        table.note(
            f"Skipped {counted(int(blank.sum()), 'row')} of {table.path.name} with no {quoted(target)}."
        )
    parsed.keep(~unknown)


def _spell_blanks(labels: Labels) -> NDArray[np.bool_]:
    return np.array([name.lower() in BLANKS for name in labels.names])[labels.codes]
