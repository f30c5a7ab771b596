"""A table's encoding: its fitted columns, applied alike to training, validation and new rows."""

import dataclasses
import itertools
from collections import Counter
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

import numpy as np

from lockgrad.messages import counted, listed, quoted
from lockgrad_cli.data.dialect import Dialect
from lockgrad_cli.data.encoding import (
    Array,
    Encoding,
    FieldInfo,
    Fields,
    FieldSummary,
    Floats,
    Head,
    Mask,
    NewData,
    Rows,
    Task,
)
from lockgrad_cli.data.labels import UNKNOWN
from lockgrad_cli.data.table.columns import (
    FARTHEST,
    Category,
    Column,
    Date,
    Feature,
    Id,
    Number,
    Target,
    Text,
    Tokens,
)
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
    tokens: Tokens | None = None
    """For a pretrained model, the texts that it reads. There are then no other inputs."""
    target_column: Number | Category | None
    """The target, unless there are several."""
    several_targets: list[Target] = field(default_factory=list)
    weight_column: Number | None = None
    dialect: Dialect
    """How the training file was written, which settles what is ambiguous in a later one."""
    numbered_columns: int | None = None
    """How many columns the training file had, if it had no header."""

    @property
    def targets(self) -> list[Target]:
        return [Target(self.target_column, self.classes)] if self.target_column else self.several_targets

    @property
    def max_tokens(self) -> int | None:
        return self.tokens.most if self.tokens else None

    @property
    def heads(self) -> list[Head]:
        heads: list[Head] = []
        for place, target in enumerate(self.several_targets):
            assert self.target is not None
            is_number = target.classes is None
            alone = dataclasses.replace(
                self,
                task=Task.CLASSES if self.task is Task.VALUES and not is_number else self.task,
                fields=self.fields | {self.target: FieldInfo((), self.dtype if is_number else "int64")},
                several_targets=[],
                **target.encoding_keys,
            )
            first = heads[-1].outputs.stop if heads else 0
            heads.append(
                Head(target.column.name, alone, slice(first, first + (alone.output_width or 1)), place)
            )
        return heads

    def describe(self) -> list[FieldSummary]:
        rows = [FieldSummary(column.name, column.kind, column.describe()) for column in self.features]
        rows += [FieldSummary(column.name, "id", column.describe()) for column in self.ids]
        rows += [FieldSummary(column.name, "text", column.describe()) for column in self.texts]
        if tokens := self.tokens:
            rows += [FieldSummary(name, "text", tokens.describe()) for name in tokens.names]
        if weight := self.weight_column:
            rows.append(FieldSummary(weight.name, "weight", weight.describe()))
        if target := self.target_column:
            rows.append(self._describe_target(target.name, target.describe()))
        return rows + [head.encoding.describe()[-1] for head in self.heads]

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

        table, wanted = self.open(data), list(data.fields)
        if self.weight_column and self.weight in wanted and not table.matches(self.weight_column.name):
            table.note(
                f"{table.path.name} has no {quoted(self.weight_column.name)}, so its rows count alike."
            )
            wanted.remove(self.weight)
        columns, targets = self.columns(wanted), self.targets if self.target in wanted else []
        with parse(table, self._given(data), [column.name for column in columns]) as parsed:
            parsed.use({column.name: parsed.chooser.as_fitted(column, self.dialect) for column in columns})
            records = parsed.count
            skip_rows_without({each.column.name: each.classes for each in targets}, parsed)
            new_classes = [name for each in targets for name in self._new_classes(each, parsed)]
            amounts = (column for column in columns if isinstance(column, Number | Date))
            _note_far_values([column for column in amounts if column is not self.weight_column], parsed)
            fields = self.encode(parsed, wanted)
            if self.weight is not None and self.weight in data.fields:
                fields.setdefault(self.weight, np.ones(parsed.count, self.dtype))
            return Rows(fields, table.notes, new_classes=new_classes, without_target=records - parsed.count)

    def read_validation(self, data: NewData) -> Rows:
        """As `read`, but a run of format 1 was validated without the rows of a new class, and resumes so."""
        rows = self.read(data)
        if not isinstance(self.target_column, Category) or self.target_column.matches_loosely:
            return rows
        known = rows.fields[self.target or ""] != UNKNOWN
        notes = [note.replace(COUNT_AS_WRONG, "Such rows are skipped.") for note in rows.notes]
        return Rows({name: values[known] for name, values in rows.fields.items()}, notes)

    def _new_classes(self, target: Target, parsed: "ParsedTable") -> list[str]:
        """The class of each row that has none of the training data's."""
        if not isinstance(column := target.column, Category):
            return []
        labels, table = parsed.labels(column.name), parsed.table
        new = (column.numbered(labels) == UNKNOWN) & ~parsed.is_blank(column.name, target.classes)
        problem = f"{quoted(column.name)} is no class of the training data: {listed(labels.spelled(new), 5)}"
        if new.all():
            raise table.refusal(f"in every row, {problem}; the classes are {listed(target.classes or [])}")
        if new.any():
            table.note(f"In {_rows_of(table, new)}, {problem}. {COUNT_AS_WRONG}")
        return [labels.spellings[code].strip() for code in labels.codes[new].tolist()]

    def columns(self, fields: Collection[str]) -> list[Column]:
        """The columns that these fields are made from."""
        columns: list[Column] = [*self.features] if "x" in fields else []
        columns += [column for column in self.ids if column.name in fields]
        columns += [column for column in self.texts if column.name in fields]
        if tokens := self._tokens_among(fields):
            columns += [Text(name=name, terms=[], length=tokens.most) for name in tokens.names]
        columns += [self.weight_column] if self.weight_column and self.weight in fields else []
        return columns + [target.column for target in self.targets if self.target in fields]

    def _tokens_among(self, fields: Collection[str]) -> Tokens | None:
        return self.tokens if self.tokens and self.tokens.fields[0] in fields else None

    def encode(self, parsed: "ParsedTable", wanted: Collection[str]) -> Fields:
        from lockgrad_cli.data.table.words import encode_text

        fields = {"x": self._features(parsed)} if self.features and "x" in wanted else {}
        for column in self.ids:
            if column.name in wanted:
                numbers = _numbered(column, parsed).astype(np.int64)
                numbers[numbers == UNKNOWN] = len(column.values)
                fields[column.name] = numbers
        fields |= {text.name: encode_text(text, parsed) for text in self.texts if text.name in wanted}
        if (tokens := self._tokens_among(wanted)) and self.pretrained:
            from lockgrad_cli.data.table.tokens import encode_tokens

            fields |= encode_tokens(tokens, parsed, self.pretrained)
        if self.target is not None and self.target in wanted:
            fields[self.target] = self._target_field(parsed)
        if self.weight is not None and self.weight_column and self.weight in wanted:
            weights = parsed.weights(self.weight_column.name) / self.weight_column.mean
            fields[self.weight] = weights.astype(self.dtype)
        return fields

    def decode(self, rows: Array) -> Fields:
        rows = rows.astype(np.float64)
        return {column.name: column.decode(rows[:, place]) for column, place in self.places()}

    def amount_places(self) -> list[int]:
        """The columns of the field `x` that hold amounts, and not one of two values."""
        amounts = [(column, place) for column, place in self.places() if not isinstance(column, Category)]
        return [
            index
            for column, place in amounts
            for index in range(place.start + column.has_two_values, place.stop - column.flags_blanks)
        ]

    def places(self) -> list[tuple[Feature, slice]]:
        """Each feature, and its columns in the field `x`."""
        edges = itertools.pairwise(np.cumsum([0, *(column.width for column in self.features)]))
        return [(column, slice(*edge)) for column, edge in zip(self.features, edges, strict=True)]

    def _target_field(self, parsed: "ParsedTable") -> Array:
        if not self.several_targets:
            return self._target(self.targets[0], parsed)
        cells = np.empty((parsed.count, len(self.several_targets)), self.dtype)
        for place, target in enumerate(self.several_targets):
            blank = parsed.is_blank(target.column.name, target.classes)
            cells[:, place] = np.where(blank, np.nan, self._target(target, parsed))
        return cells

    def _target(self, target: Target, parsed: "ParsedTable") -> Array:
        if isinstance(column := target.column, Category):
            return column.numbered(parsed.labels(column.name)).astype(np.int64)
        values = parsed.numbers(column.name)
        values -= column.mean
        values /= column.deviation or 1.0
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


def skip_rows_without(targets: Mapping[str, list[str] | None], parsed: "ParsedTable") -> None:
    """Leave out the rows in which every target is blank. `targets` has each one's classes, or None."""
    table, blanks = parsed.table, {name: parsed.is_blank(name, classes) for name, classes in targets.items()}
    if not blanks:
        return
    unused = np.logical_and.reduce([*blanks.values()])
    if unused.all():
        raise table.refusal(f"the target {quoted(next(iter(blanks)))} is blank in every row")
    if unused.any():
        table.note(f"Skipped {_rows_of(table, unused)} with no {' or '.join(map(quoted, targets))}.")
    for name, blank in blanks.items():
        if (partly := blank & ~unused).any():
            table.note(f"Used {_rows_of(table, partly)} with no {quoted(name)} for the other targets alone.")
    parsed.keep(~unused)


def _rows_of(table: "TableReader", rows: Mask) -> str:
    return f"{counted(int(rows.sum()), 'row')} of {table.path.name}"
