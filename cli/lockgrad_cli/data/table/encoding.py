"""A table's encoding: its fitted columns, applied alike to training, validation and new rows."""

import itertools
from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

import numpy as np

from lockgrad.messages import counted, listed, quoted
from lockgrad_cli.data.dialect import Dialect
from lockgrad_cli.data.encoding import Array, Encoding, Fields, FieldSummary, Floats, Mask, NewData, Rows
from lockgrad_cli.data.labels import UNKNOWN, canonical
from lockgrad_cli.data.table.columns import FARTHEST, Category, Column, Date, Feature, Id, Number, Text
from lockgrad_cli.memory import require_memory

if TYPE_CHECKING:
    from lockgrad_cli.data.table.formats import TableReader
    from lockgrad_cli.data.table.parsing import ParsedTable

# Rows are encoded in slices of this many cells, within which each column is contiguous and quick to write.
SLICE_CELLS = 1 << 21
FEWEST_SLICE_ROWS = 1024
COUNT_AS_WRONG = "Such rows count as wrong."


@dataclass(frozen=True, kw_only=True)
class TableEncoding(Encoding, name="table"):
    """The features, which make up the field `x`; the ids and the texts, a field each; and the target."""

    features: list[Feature]
    ids: list[Id]
    texts: list[Text] = field(default_factory=list)
    target_column: Number | Category | None
    dialect: Dialect
    """How the training file was written, which settles what is ambiguous in a later one."""
    numbered_columns: int | None = None
    """How many columns the training file had, if it had no header."""

    def describe(self) -> list[FieldSummary]:
        rows = [FieldSummary(column.name, column.kind, column.describe()) for column in self.features]
        rows += [FieldSummary(column.name, "id", column.describe()) for column in self.ids]
        rows += [FieldSummary(column.name, "text", column.describe()) for column in self.texts]
        if target := self.target_column:
            rows.append(self._describe_target(target.name, target.describe()))
        return rows

    def open(self, data: NewData) -> "TableReader":
        """Open new data's table. Unless the target is asked for, a record of empty cells is a row too."""
        from lockgrad_cli.data.table.formats import open_table

        names = [column.name for column in self.columns(data.fields)]
        table = open_table(data.path, self._given(data), names, self.dialect)
        table.keep_empty = self.target not in data.fields
        count, found = self.numbered_columns, len(table.names)
        # Without names, a column that is missing moves all that follow it.
        last_is_target = self.target_column is not None and self.target_column.name == f"column_{count}"
        if count and table.dialect.header_row == 0 and found not in (count, count - last_is_target):
            raise table.refusal(
                f"has no header and {counted(found, 'column')}, where the training file had {count}; "
                "give it them all (the target's cells may be empty), or a header of names such as `column_2`"
            )
        return table

    def _given(self, data: NewData) -> Dialect:
        blanks = [*(self.dialect.blanks or []), *(data.dialect.blanks or [])]
        return Dialect(blanks=blanks or None).over(data.dialect)

    def read(self, data: NewData) -> Rows:
        from lockgrad_cli.data.table.parsing import parse

        columns, table = self.columns(data.fields), self.open(data)
        with parse(table, self._given(data), [column.name for column in columns]) as parsed:
            parsed.use({column.name: parsed.chooser.as_fitted(column, self.dialect) for column in columns})
            records, new_classes = parsed.count, []
            if self.target in data.fields and self.target_column:
                skip_rows_without(self.target_column.name, parsed, self.classes)
                if isinstance(self.target_column, Category):
                    new_classes = self._new_classes(self.target_column, parsed)
            _note_far_values([column for column in columns if isinstance(column, Number | Date)], parsed)
            fields = self.encode(parsed, data.fields)
            return Rows(fields, table.notes, new_classes=new_classes, without_target=records - parsed.count)

    def read_validation(self, data: NewData) -> Rows:
        """As `read`, but a run of format 1 was validated without the rows of a new class, and resumes so."""
        rows = self.read(data)
        if not isinstance(self.target_column, Category) or self.target_column.matches_loosely:
            return rows
        known = rows.fields[self.target or ""] != UNKNOWN
        notes = [note.replace(COUNT_AS_WRONG, "Such rows are skipped.") for note in rows.notes]
        return Rows({name: values[known] for name, values in rows.fields.items()}, notes)

    def _new_classes(self, target: Category, parsed: "ParsedTable") -> list[str]:
        """The class of each row that has none of the training data's."""
        labels, table = parsed.labels(target.name), parsed.table
        new = target.numbered(labels) == UNKNOWN
        problem = f"{quoted(target.name)} is no class of the training data: {listed(labels.spelled(new), 5)}"
        if new.all():
            raise table.refusal(f"in every row, {problem}; the classes are {listed(self.classes or [])}")
        if new.any():
            table.note(f"In {_rows_of(table, new)}, {problem}. {COUNT_AS_WRONG}")
        return [labels.spellings[code].strip() for code in labels.codes[new].tolist()]

    def columns(self, fields: Collection[str]) -> list[Column]:
        """The columns that these fields are made from."""
        columns: list[Column] = [*self.features] if "x" in fields else []
        columns += [column for column in self.ids if column.name in fields]
        columns += [column for column in self.texts if column.name in fields]
        return columns + ([self.target_column] if self.target_column and self.target in fields else [])

    def encode(self, parsed: "ParsedTable", wanted: Collection[str]) -> Fields:
        from lockgrad_cli.data.table.words import encode_text

        fields = {"x": self._features(parsed)} if self.features and "x" in wanted else {}
        for column in self.ids:
            if column.name in wanted:
                numbers = _numbered(column, parsed).astype(np.int64)
                numbers[numbers == UNKNOWN] = len(column.values)
                fields[column.name] = numbers
        fields |= {text.name: encode_text(text, parsed) for text in self.texts if text.name in wanted}
        if self.target is not None and self.target_column and self.target in wanted:
            fields[self.target] = self._target(self.target_column, parsed)
        return fields

    def decode(self, rows: Array) -> Fields:
        rows = rows.astype(np.float64)
        return {column.name: column.decode(rows[:, place]) for column, place in self.places()}

    def places(self) -> list[tuple[Feature, slice]]:
        """Each feature, and its columns in the field `x`."""
        edges = itertools.pairwise(np.cumsum([0, *(column.width for column in self.features)]))
        return [(column, slice(*edge)) for column, edge in zip(self.features, edges, strict=True)]

    def _target(self, column: Number | Category, parsed: "ParsedTable") -> Array:
        if isinstance(column, Category):
            return column.numbered(parsed.labels(column.name)).astype(np.int64)
        values = parsed.numbers(column.name)
        values -= self.target_mean
        values /= self.target_deviation
        return values.clip(-FARTHEST, FARTHEST, out=values).astype(self.dtype)

    def _features(self, parsed: "ParsedTable") -> Array:
        width = self.fields["x"].shape[0]
        what = f"{parsed.table.path}: {counted(parsed.count, 'row')} of {width:,} encoded columns"
        size = parsed.count * width * np.dtype(self.dtype).itemsize
        require_memory(size, what, "use fewer rows, or list columns with many categories in `data.exclude`")
        features = np.zeros((parsed.count, width), self.dtype)
        amounts = [(column, place) for column, place in self.places() if not isinstance(column, Category)]
        blanks = _write_amounts(amounts, parsed, features)
        for column, place in self.places():
            if isinstance(column, Category):
                column.write(_numbered(column, parsed), features[:, place])
        _note_blanks(+blanks, parsed.table)
        return features


def _write_amounts(
    places: list[tuple[Number | Date, slice]], parsed: "ParsedTable", out: Array
) -> Counter[str]:
    """Encode the numbers and dates into their places, and count the blanks that took a mean."""
    from lockgrad_cli.data.table.store import in_threads

    def write_slice(first: int) -> Counter[str]:
        rows, blanks = slice(first, first + step), Counter[str]()
        inputs = np.zeros_like(out[rows], order="F")
        for column, place in places:
            values = _amounts(column, parsed, rows)
            column.write(values, inputs[:, place])
            if column.deviation or not column.flags_blanks:
                blanks[column.name] = int(np.count_nonzero(np.isnan(values)))
        out[rows] = inputs
        return blanks

    step, blanks = max(SLICE_CELLS // out.shape[1], FEWEST_SLICE_ROWS), Counter[str]()
    for counts in in_threads(write_slice, range(0, len(out) if places else 0, step), len(out)):
        blanks.update(counts)
    return blanks


def _amounts(column: Number | Date, parsed: "ParsedTable", rows: slice = slice(None)) -> Floats:
    values = parsed.numbers(column.name, rows)
    if isinstance(column, Number) and column.is_checkbox:
        values[values == 0] = np.nan
    return values


def _note_far_values(columns: list[Number | Date], parsed: "ParsedTable") -> None:
    found = []
    for column in columns:
        values = _amounts(column, parsed)
        if column.limits and len(far := values[column.far_outside(values)]):
            low, high = map(column.spell, column.limits)
            farthest = column.spell(far[np.abs(far - column.mean).argmax()])
            usual = f"{low} to {high}" if low != high else low
            found.append(f"{farthest} in {quoted(column.name)}, where training had {usual}")
    if found:
        where = "; ".join(found[:5]) + ("; and more" if len(found) > 5 else "")
        parsed.table.note(
            f"{parsed.table.path.name} has values far outside the training rows' range, "
            f"of which the model knows nothing: {where}."
        )


def _note_blanks(counts: Counter[str], table: "TableReader") -> None:
    if counts:
        each = [f"{count:,} in {quoted(name)}" for name, count in counts.items()]
        cells = counted(counts.total(), "blank cell")
        where = ", ".join(each[:8]) + (" and more" if len(each) > 8 else "")
        table.note(f"Filled {cells} of {table.path.name} with the training rows' mean: {where}.")


def _numbered(column: Category | Id, parsed: "ParsedTable") -> Array:
    labels = parsed.labels(column.name)
    numbers = column.numbered(labels)
    unknown = numbers == UNKNOWN
    if isinstance(column, Id) and unknown.any():  # a blank id is unknown in the training rows too
        unknown &= ~labels.blanks
    if unknown.any():
        rows = _rows_of(parsed.table, unknown)
        values = listed((spelling or "(blank)" for spelling in labels.spelled(unknown)), 5)
        parsed.table.note(
            f"Took {quoted(column.name)} as unknown in {rows}: no row that the model trains on has {values}."
        )
    return numbers


def skip_rows_without(target: str, parsed: "ParsedTable", classes: list[str] | None) -> None:
    """Leave out the rows whose target is blank. A word such as `NA` is blank unless it is a class."""
    table = parsed.table
    if classes is None:
        blank = np.isnan(parsed.numbers(target))
    else:
        labels = parsed.labels(target)
        blank = labels.blanks & (labels.numbered(list(map(canonical, classes))) == UNKNOWN)
    if blank.all():
        raise table.refusal(f"the target {quoted(target)} is blank in every row")
    if blank.any():
        table.note(f"Skipped {_rows_of(table, blank)} with no {quoted(target)}.")
    parsed.keep(~blank)


def _rows_of(table: "TableReader", rows: Mask) -> str:
    return f"{counted(int(rows.sum()), 'row')} of {table.path.name}"
