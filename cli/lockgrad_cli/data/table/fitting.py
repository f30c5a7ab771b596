"""Which columns of a training table to use, and what each learns from the training rows."""

import dataclasses
import itertools
from collections.abc import Iterator
from typing import Any

import numpy as np

from lockgrad.messages import listed, quoted
from lockgrad_cli.data.encoding import FieldInfo, Floats, Integers
from lockgrad_cli.data.labels import BLANKS
from lockgrad_cli.data.source import LoadOptions
from lockgrad_cli.data.table import columns
from lockgrad_cli.data.table.cells import MEND, option
from lockgrad_cli.data.table.columns import Category, Date, Feature, Id, Number, Target, Text
from lockgrad_cli.data.table.dates import DateParser
from lockgrad_cli.data.table.encoding import TableEncoding
from lockgrad_cli.data.table.formats import TableReader
from lockgrad_cli.data.table.keys import TableKeys
from lockgrad_cli.data.table.numbers import NumberParser
from lockgrad_cli.data.table.parsing import ParsedTable, Parser
from lockgrad_cli.data.table.profile import FEWEST_TO_JUDGE, ColumnProfile, counts_rows, is_run
from lockgrad_cli.data.table.store import in_threads
from lockgrad_cli.data.table.targets import TargetFitter
from lockgrad_cli.data.table.words import fit_text

FEWEST_TO_DOUBT = 50
MOST_COPIES = 10
FEWEST_BESIDE_SENTINEL = 8
# A number that comes only once is suspect if it lies this many times the others' range away from them.
LONE_SENTINEL_GAP = 100


class TableFitter:
    """Gives each column its role, and fits it or keeps it as an earlier run fitted it."""

    def __init__(self, source: TableKeys, options: LoadOptions, table: TableReader) -> None:
        self.source, self.options, self.table = source, options, table
        if source.sheet is not None and table.dialect.sheet is None:
            raise table.refusal("is no workbook, and so has no sheets; remove `data.sheet`")
        self.categorical = {table.place(name) for name in source.categorical}
        taken = {table.place(name) for name in [*source.outcomes, *source.ids, *source.exclude]}
        self.features = source.features or []
        if source.features is None:
            self.features = [name for place, name in enumerate(table.names) if place not in taken]
        elif twice := [name for name in self.features if table.place(name) in taken]:
            raise table.refusal(
                f"{quoted(twice[0])} is in `data.features`, and is the target or an id too, or is left out"
            )
        self.ids, self.texts = list(source.ids), list(source.text or [])
        """The columns that are fields of their own. `choose_parsers` adds those that no key lists."""
        listed_texts = set(map(table.place, self.texts))
        self.features = [name for name in self.features if not listed_texts & {*table.matches(name)}]
        self.targets: list[TargetFitter] = []
        """Set by `choose_parsers`."""
        self._sentinels: dict[str, float] = {}
        earlier = options.earlier(TableEncoding)
        self.earlier = earlier and self._usable(earlier)
        if self.earlier and not self.earlier.tokens:
            self.features = [column.name for column in self.earlier.features]
            self.ids = [column.name for column in self.earlier.ids]
            self.texts = [column.name for column in self.earlier.texts]

    def _usable(self, earlier: TableEncoding) -> TableEncoding | None:
        """The earlier run's encoding, if this table and the user's keys give the same inputs."""
        offered = {place for name in self.features for place in self.table.matches(name)}
        used = {column.name: set(self.table.matches(column.name)) for column in earlier.features}
        one_hot = set().union(*(used[each.name] for each in earlier.features if isinstance(each, Category)))
        fits = all(offered & places for places in used.values()) and self.categorical & offered <= one_hot
        ids, texts = [each.name for each in earlier.ids], [each.name for each in earlier.texts]
        used |= {name: set(self.table.matches(name)) for name in ids + texts}
        for names, given in ((ids, self.source.ids), (texts, self.source.text or [])):
            fits = fits and [name for name in names if not offered & used[name]] == given
        if fits and not earlier.tokens:
            known = set().union(*used.values())
            if added := [name for name in self.source.features or [] if self.table.place(name) not in known]:
                self.table.note(f"Left out {listed(added)}: the earlier run's model has no such input.")
            return earlier
        self.table.note("Fitted the columns anew: they are not those of the earlier run.")
        return None

    def choose_parsers(self, parsed: ParsedTable) -> None:
        """Fill `parsed.parsers` with the columns that the model uses, the target among them."""
        parsers = self._input_parsers(parsed)
        source, task = self.source, self.options.task
        self.targets = [TargetFitter(name, source, task, parsed, self.earlier) for name in source.targets]
        parsers |= {each.name: each.parser() for each in self.targets}
        if source.weight:
            parsers[source.weight] = parsed.chooser.numbers(source.weight)
        parsed.use(parsers)
        parsed.texts = self.texts
        if not self.earlier and self.source.features is None:
            self._leave_out_identifiers(parsed)

    def _input_parsers(self, parsed: ParsedTable) -> dict[str, Parser | None]:
        parsers: dict[str, Parser | None] = dict.fromkeys(self.ids)
        if self.earlier:
            for column in self.earlier.features:
                parsers[column.name] = parsed.chooser.as_fitted(column, self.earlier.dialect)
        else:
            parsers |= self._feature_parsers(parsed)
        return parsers

    def _feature_parsers(self, parsed: ParsedTable) -> Iterator[tuple[str, Parser | None]]:
        """Each feature's name and parser. One that the model cannot use is left out, with a note."""
        for name in self.features:
            profile = parsed.profiles[name]
            if self.table.place(name) in self.categorical:
                if self._may_be_field(name) and not _fits_one_hot(profile):
                    self.ids.append(name)
                yield name, None
            elif not profile.filled:
                if name != f"unnamed_{self.table.place(name) + 1}":  # as a separator at each line's end gives
                    self.table.note(f"Left out {quoted(name)}: it has no values.")
            elif parser := parsed.chooser.by_kind(name):
                may_be_labels = not profile.plain and _suits_categories(profile, parsed)
                advice = f"If the column holds labels, list it in `data.categorical`. {MEND}"
                yield name, dataclasses.replace(parser, advice=advice) if may_be_labels else parser
            elif self._is_text(name, parsed):
                self.texts.append(name)
            elif self._takes_labels(name, parsed):
                yield name, None

    def _may_be_field(self, name: str) -> bool:
        """Whether the network would read a column as a field of its own, which `x` may not be."""
        return self.options.is_read(name) and (name != "x" or len(self.features) == 1)

    def _takes_labels(self, name: str, parsed: ParsedTable) -> bool:
        """Whether a column of words is used: one-hot, or as ids, to which it is then added."""
        profile = parsed.profiles[name]
        if self._may_be_field(name) and profile.repeats and profile.distinct > columns.MOST_BEFORE_IDS:
            self.ids.append(name)
            return True
        is_unique = profile.distinct == profile.filled >= 10
        if not is_unique and _suits_categories(profile, parsed):
            return True
        if self.source.text is None and profile.holds_prose:
            why = "it is free text, and the network reads no field of that name (see `data.text`)"
        elif is_unique:
            why = "every row has another value, as in free text or an identifier"
        else:
            advice = f"To learn from it, {self._labels_advice(profile)}"
            why = f"it has too many different values for categories. {advice}"
        self.table.note(f"Left out {quoted(name)}: {why}.")
        return False

    def _is_text(self, name: str, parsed: ParsedTable) -> bool:
        """Whether a column that `data.text` does not list is free text, and is read as that."""
        profile = parsed.profiles[name]
        if self.source.text is not None or not self._may_be_field(name):
            return False
        is_few = profile.distinct <= columns.MOST_BEFORE_IDS and (profile.repeats or profile.filled < 10)
        return not (is_few and _suits_categories(profile, parsed)) and profile.holds_prose

    def _labels_advice(self, profile: ColumnProfile) -> str:
        """How to train on a column as labels. An id needs a layer that reads it, which `init` writes."""
        if _fits_one_hot(profile):
            return "list it in `data.categorical`"
        key = option("ids", [*self.source.ids, profile.name])
        return f"have `trainer init` write a config that embeds it, with {key}"

    def _leave_out_identifiers(self, parsed: ParsedTable) -> None:
        used = [parsed.profiles[name] for name in self.features if name in parsed.parsers]
        has_others = sum(not profile.has_row_id_name for profile in used) > 1
        is_alone = len(self.features) == 1 and not self.ids + self.texts
        target = columns.as_numbers(parsed.values(self.targets[0].name)) if self.targets else None
        for profile in used:
            name = profile.name
            if not isinstance(parsed.parsers[name], NumberParser) or not profile.holds_whole_numbers:
                continue
            # With no other feature, any rows of one value and one target would pass for copies.
            may_count = profile.never_repeats or profile.has_row_id_name or has_others
            if not may_count or (rows := _one_row_per_value(profile, parsed, target)) is None:
                if profile.has_key_name:
                    way = self._labels_advice(profile)
                    self.table.note(f"Took {quoted(name)} as a quantity; if it holds ids, {way}.")
                continue
            values = parsed.numbers(name)[rows]
            is_known = profile.has_row_id_name or profile.identifies_rows
            is_counter = is_known or counts_rows(name, values, None if target is None else target[rows])
            if is_counter and (profile.has_row_id_name or not is_alone):
                del parsed.parsers[name]
                self.table.note(
                    f"Left out {quoted(name)}: it identifies the rows. "
                    "To use it, list it with the other features in `data.features`."
                )
            elif profile.filled >= FEWEST_TO_DOUBT and is_run(name, values) and not is_alone:
                advice = "if it only counts the rows, list it in `data.exclude`"
                self.table.note(f"Took {quoted(name)} as a quantity; {advice}.")

    def fit(self, parsed: ParsedTable, rows: Integers) -> TableEncoding:
        """The encoding that the training `rows` give."""
        if self.earlier:
            features, ids, texts = self.earlier.features, self.earlier.ids, self.earlier.texts
        else:
            used = [name for name in self.features if name in parsed.parsers and name not in self.ids]
            features = [*in_threads(lambda name: self._feature(name, parsed, rows), used, parsed.count)]
            for feature in features:
                if isinstance(feature, Category):
                    parsed.note_look_alikes(feature.name, feature.values)
            ids = [self._id(name, parsed, rows) for name in self.ids]
            texts = [*self._texts(parsed, rows)]
        fields = self._input_fields(features, ids, texts)
        return self._encoding(parsed, rows, fields, features=features, ids=ids, texts=texts)

    def _encoding(
        self, parsed: ParsedTable, rows: Integers, fields: dict[str, FieldInfo], **inputs: Any
    ) -> TableEncoding:
        """The encoding with these input fields and columns, and with the targets and the weight fitted."""
        targets = [each.fit(rows) for each in self.targets]
        for each in targets:
            if each.classes is None and not self.earlier:
                self._find_sentinel(each.column.name, parsed)
        target_keys = self._target_keys(targets, fields)
        weight = self._weight(parsed, rows)
        weight_field = weight and _add_field(fields, weight.name, FieldInfo((), self.options.dtype))
        self._note_sentinels([name for name in parsed.parsers if name in self._sentinels][:5])
        return self.options.new_encoding(
            TableEncoding,
            fields=fields,
            **target_keys,
            weight=weight_field,
            weight_column=weight,
            **inputs,
            dialect=self.table.dialect.over(self.source),
            numbered_columns=len(self.table.names) if self.table.dialect.header_row == 0 else None,
        )

    def _target_keys(self, targets: list[Target], fields: dict[str, FieldInfo]) -> dict[str, Any]:
        """The encoding's keys for the targets, whose field is added to `fields`."""
        if len(targets) == 1:
            kind = FieldInfo((), self.options.dtype if targets[0].classes is None else "int64")
            return {"target": _add_field(fields, targets[0].column.name, kind), **targets[0].encoding_keys}
        name = _add_field(fields, "y", FieldInfo((len(targets),), self.options.dtype)) if targets else None
        return {"target": name, "target_column": None, "several_targets": targets}

    def _weight(self, parsed: ParsedTable, rows: Integers) -> Number | None:
        if self.source.weight is None:
            return None
        earlier = self.earlier.weight_column if self.earlier else None
        return (
            earlier
            if earlier and earlier.name == self.source.weight
            else parsed.fit_number(self.source.weight, rows)
        )

    def _id(self, name: str, parsed: ParsedTable, rows: Integers) -> Id:
        # A network that names a listed column may have sized its embedding for all the ids. Under an
        # ensemble's folds a held-out row would count towards its own id, and so flatter validation.
        pools_rare = not self.options.is_for_ensemble and name not in self.source.ids
        return Id.fit(name, parsed.labels(name), rows, pools_rare=pools_rare)

    def _texts(self, parsed: ParsedTable, rows: Integers) -> Iterator[Text]:
        for name in self.texts:
            if (column := fit_text(name, parsed, rows)).terms:
                yield column
            elif self.source.text:
                problem = f"`data.text` lists {quoted(name)}, but no two training rows share a word there"
                raise self.table.refusal(f"{problem}; take it out")
            else:
                self.table.note(f"Left out {quoted(name)}: no two training rows share a word.")

    def _input_fields(
        self, features: list[Feature], ids: list[Id], texts: list[Text]
    ) -> dict[str, FieldInfo]:
        fields = {column.name: FieldInfo((), "int64", len(column.values) + 1) for column in ids}
        for text in texts:
            fields[text.name] = FieldInfo((text.length,), "int32", len(text.terms) + 1, padding=0)
        if features and "x" in fields:
            role = "text" if "x" in self.texts else "id"
            raise self.table.refusal(
                f"the {role} column `x` has the name of the features' field; rename the column"
            )
        if not features and not fields:
            raise self.table.refusal(" ".join(["has no column to learn from.", *self.table.notes[:5]]))
        width = sum(column.width for column in features)
        return ({"x": FieldInfo((width,), self.options.dtype)} if features else {}) | fields

    def _feature(self, name: str, parsed: ParsedTable, rows: Integers) -> Feature:
        parser = parsed.parsers[name]
        if isinstance(parser, NumberParser):
            self._find_sentinel(name, parsed)
            number = parsed.fit_number(name, rows)
            return number.tamed(parsed.numbers(name)[rows]) if self.options.is_for_ensemble else number
        if isinstance(parser, DateParser):
            return Date.fit(name, parsed.numbers(name)[rows], parser.order, parser.offsets)
        values = parsed.labels(name).distinct(rows)
        if len(values) > columns.MOST_LISTED_CATEGORIES:
            limit = f"`data.categorical` takes {columns.MOST_LISTED_CATEGORIES:,}"
            raise self.table.refusal(
                f"{quoted(name)} has {len(values):,} values, and {limit}; "
                f"take it out of there, and {self._labels_advice(parsed.profiles[name])}"
            )
        return Category(name=name, values=values, matches_loosely=True)

    def _find_sentinel(self, name: str, parsed: ParsedTable) -> None:
        if (sentinel := _sentinel(parsed.numbers(name))) is not None:
            self._sentinels[name] = sentinel

    def _note_sentinels(self, names: list[str]) -> None:
        if names:
            where = ", ".join(f"{self._sentinels[name]:.15g} in {quoted(name)}" for name in names)
            entries = (f"{self._sentinels[name]:.15g} in {name}" for name in names)
            key = option("blanks", [*(self.source.blanks or []), *entries])
            self.table.note(
                f"One number is far from the rest, or is the only negative one: {where}. "
                f"If it stands for a missing value, add {key}."
            )


def _add_field(fields: dict[str, FieldInfo], name: str, info: FieldInfo) -> str:
    """Add a field that is no input, and return its name. A column called `x` gives way to the features."""
    name = next(each for each in (name, "y", "target", "target_", f"{name}_") if each not in fields)
    fields[name] = info
    return name


def _fits_one_hot(profile: ColumnProfile) -> bool:
    return profile.distinct < columns.MOST_LISTED_CATEGORIES - len(BLANKS)


def _suits_categories(profile: ColumnProfile, parsed: ParsedTable) -> bool:
    most = min(columns.MOST_CATEGORIES, max(20, profile.filled / 2))
    # The profile sees only the start of a long cell.
    return profile.distinct <= most and len(set(parsed.labels(profile.name).names)) <= most + len(BLANKS)


def _one_row_per_value(profile: ColumnProfile, parsed: ParsedTable, target: Floats | None) -> Integers | None:
    """A row for each value of a column, if its values repeat only in copies of a row or by a rare slip."""
    repeats = profile.filled - profile.distinct
    if repeats and profile.distinct < max(FEWEST_TO_JUDGE, profile.filled / MOST_COPIES):
        return None
    values = parsed.numbers(profile.name)
    rows = np.argsort(values)[: profile.filled]  # blanks sort last
    is_repeat = np.diff(values[rows], prepend=np.nan) == 0
    firsts: Integers = rows[~is_repeat]
    again, before = rows[is_repeat], rows[np.roll(is_repeat, -1)]
    if repeats <= profile.filled / 50 and (profile.has_row_id_name or is_run(profile.name, values[firsts])):
        return firsts
    others = (columns.as_numbers(parsed.values(name)) for name in parsed.parsers if repeats)
    for column in itertools.chain([] if target is None else [target], others):
        if not np.array_equal(column[again], column[before], equal_nan=True):
            return None
    return firsts


def _sentinel(values: Floats) -> float | None:
    """A likely code for a blank: an end of the range that lies apart, and is up to 0 or all 9s."""
    least, greatest = np.fmin.reduce(values), np.fmax.reduce(values)
    for end, is_usual in ((least, least <= 0), (greatest, set(f"{greatest:.0f}") == {"9"})):
        if not (is_usual and end.is_integer()):
            continue
        rest = values[(values != end) & ~np.isnan(values)]
        if len(rest) < FEWEST_BESIDE_SENTINEL:
            continue
        low, high = rest.min(), rest.max()
        gap, repeats = max(low - end, end - high), np.count_nonzero(values == end) > 1
        is_apart = gap > high - low or end < 0 <= low if repeats else gap > LONE_SENTINEL_GAP * (high - low)
        if is_apart and len(np.unique(rest)) >= FEWEST_BESIDE_SENTINEL:
            return float(end)
    return None
