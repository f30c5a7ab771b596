"""Which columns of a training table to use, and what each learns from the training rows."""

import dataclasses
import itertools
from collections.abc import Iterable, Iterator

import numpy as np

from lockgrad.messages import counted, listed, quoted
from lockgrad_cli.data.encoding import FieldInfo, Floats, Integers, Task
from lockgrad_cli.data.labels import BLANKS, UNKNOWN, canonical, check_class_count, look_alikes
from lockgrad_cli.data.source import LoadOptions
from lockgrad_cli.data.table import columns
from lockgrad_cli.data.table.cells import MEND, PADDING, option
from lockgrad_cli.data.table.columns import Category, Date, Feature, Id, Number, Text
from lockgrad_cli.data.table.dates import DateParser
from lockgrad_cli.data.table.encoding import TableEncoding
from lockgrad_cli.data.table.formats import TableReader
from lockgrad_cli.data.table.keys import TableKeys
from lockgrad_cli.data.table.numbers import NumberParser
from lockgrad_cli.data.table.parsing import ParsedTable, Parser
from lockgrad_cli.data.table.profile import FEWEST_TO_JUDGE, ColumnProfile, counts_rows, is_run
from lockgrad_cli.data.table.store import in_threads
from lockgrad_cli.data.table.words import fit_text

FEWEST_TO_DOUBT = 50
MOST_COPIES = 10
FEWEST_BESIDE_SENTINEL = 8


class TableFitter:
    """Gives each column its role, and fits it or keeps it as an earlier run fitted it."""

    def __init__(self, source: TableKeys, options: LoadOptions, table: TableReader) -> None:
        self.source, self.options, self.table = source, options, table
        if source.sheet is not None and table.dialect.sheet is None:
            raise table.refusal("is no workbook, and so has no sheets; remove `data.sheet`")
        self.categorical = {table.place(name) for name in source.categorical}
        taken = {table.place(name) for name in [*filter(None, [source.target]), *source.ids, *source.exclude]}
        self.features = source.features or []
        if source.features is None:
            self.features = [name for place, name in enumerate(table.names) if place not in taken]
        elif twice := [name for name in self.features if table.place(name) in taken]:
            raise table.refusal(
                f"{quoted(twice[0])} is in `data.features`, and is the target or an id too, or is excluded"
            )
        self.ids, self.texts = list(source.ids), list(source.text or [])
        """The columns that are fields of their own. `choose_parsers` adds those that no key lists."""
        listed_texts = set(map(table.place, self.texts))
        self.features = [name for name in self.features if not listed_texts & {*table.matches(name)}]
        self._sentinels: dict[str, float] = {}
        earlier = options.earlier(TableEncoding)
        self.earlier = earlier and self._usable(earlier)
        if self.earlier:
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
        if fits:
            known = set().union(*used.values())
            if added := [name for name in self.source.features or [] if self.table.place(name) not in known]:
                self.table.note(f"Left out {listed(added)}: the earlier run's model has no such input.")
            return earlier
        self.table.note("Fitted the columns anew: they are not those of the earlier run.")
        return None

    def choose_parsers(self, parsed: ParsedTable) -> None:
        """Fill `parsed.parsers` with the columns that the model uses, the target among them."""
        parsers: dict[str, Parser | None] = dict.fromkeys(self.ids)
        if self.earlier:
            for column in self.earlier.features:
                parsers[column.name] = parsed.chooser.as_fitted(column, self.earlier.dialect)
        else:
            parsers |= self._feature_parsers(parsed)
        if self.source.target:
            parsers[self.source.target] = self._target_parser(self.source.target, parsed)
        parsed.use(parsers)
        parsed.texts = self.texts
        if not self.earlier and self.source.features is None:
            self._leave_out_identifiers(parsed)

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

    def _target_parser(self, name: str, parsed: ParsedTable) -> Parser | None:
        if self.options.task is not Task.VALUES:
            return None
        if self.earlier and isinstance(column := self._earlier_target, Number):
            return parsed.chooser.as_fitted(column, self.earlier.dialect)
        parser = parsed.chooser.numbers(name)
        if parsed.profiles[name].holds_numbers:
            return parser
        advice = "For classes, use `loss: cross_entropy`"
        if parsed.profiles[name].holds_dates:
            advice = "To predict a date, make the target a number of days"
        return dataclasses.replace(parser, problem="is not a number, as this loss needs", advice=advice)

    @property
    def _earlier_target(self) -> Number | Category | None:
        column = self.earlier.target_column if self.earlier else None
        return column if column and column.name == self.source.target else None

    def _leave_out_identifiers(self, parsed: ParsedTable) -> None:
        used = [parsed.profiles[name] for name in self.features if name in parsed.parsers]
        has_others = sum(not profile.has_row_id_name for profile in used) > 1
        is_alone = len(self.features) == 1 and not self.ids + self.texts
        target = columns.as_numbers(parsed.values(self.source.target)) if self.source.target else None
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

    def classes(self, parsed: ParsedTable) -> list[str] | None:
        """The target's classes, from all the rows, so that they do not depend on which are held out."""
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
            is_number = parsed.profiles[self.source.target].holds_numbers
            advice = "to predict a number, use `loss: mse`" if is_number else "a class needs several rows"
            raise self.table.refusal(f"{target} has {found}; {advice}")
        if doubtful := [name for name in classes if name.lower() in BLANKS]:
            key = self._blanks_option(f"{name} in {self.source.target}" for name in doubtful)
            self.table.note(f"Took {listed(doubtful)} as a class; if it means a missing value, add {key}.")
        self._note_look_alikes(self.source.target, classes)
        if classes:
            check_class_count(classes, self.options.task, f"{self.table.path}: {target}")
        return classes

    def fit(self, parsed: ParsedTable, rows: Integers, classes: list[str] | None) -> TableEncoding:
        """The encoding that the training `rows` give."""
        if self.earlier:
            features, ids, texts = self.earlier.features, self.earlier.ids, self.earlier.texts
        else:
            used = [name for name in self.features if name in parsed.parsers and name not in self.ids]
            features = [*in_threads(lambda name: self._feature(name, parsed, rows), used, parsed.count)]
            for feature in features:
                if isinstance(feature, Category):
                    self._note_look_alikes(feature.name, feature.values)
            ids = [self._id(name, parsed, rows) for name in self.ids]
            texts = [*self._texts(parsed, rows)]
        fields = self._input_fields(features, ids, texts)
        target, column = None, self._target(parsed, rows, classes)
        if column is not None:
            # A target that is called `x` gives way to the features.
            target = next(name for name in (column.name, "y", "target", "target_") if name not in fields)
            fields[target] = FieldInfo((), self.options.dtype if classes is None else "int64")
        self._note_sentinels([name for name in parsed.parsers if name in self._sentinels][:5])
        return self.options.new_encoding(
            TableEncoding,
            fields=fields,
            target=target,
            classes=classes,
            target_mean=column.mean if isinstance(column, Number) else 0.0,
            target_deviation=(column.deviation or 1.0) if isinstance(column, Number) else 1.0,
            features=features,
            ids=ids,
            texts=texts,
            target_column=column,
            dialect=self.table.dialect.over(self.source),
            numbered_columns=len(self.table.names) if self.table.dialect.header_row == 0 else None,
        )

    def _id(self, name: str, parsed: ParsedTable, rows: Integers) -> Id:
        # A network that names a listed column may have sized its embedding for all the ids.
        pools_rare = self.options.inputs is None or name not in self.source.ids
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
            return self._number(name, parsed, rows, parser)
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

    def _number(self, name: str, parsed: ParsedTable, rows: Integers, parser: NumberParser) -> Number:
        values = parsed.numbers(name)
        if (sentinel := _sentinel(values)) is not None:
            self._sentinels[name] = sentinel
        fitted = columns.statistics(values[rows])
        symbol = None if self.table.hides_units and not parser.symbol else parser.symbol
        return Number(name=name, decimal=parser.mark, unit=parser.unit, symbol=symbol, **fitted)

    def _note_sentinels(self, names: list[str]) -> None:
        if names:
            where = ", ".join(f"{self._sentinels[name]:.15g} in {quoted(name)}" for name in names)
            key = self._blanks_option(f"{self._sentinels[name]:.15g} in {name}" for name in names)
            self.table.note(
                f"One number keeps coming, and is far from the rest or the only negative one: {where}. "
                f"If it stands for a missing value, add {key}."
            )

    def _blanks_option(self, entries: Iterable[str]) -> str:
        return option("blanks", [*(self.source.blanks or []), *entries])

    def _note_look_alikes(self, name: str, labels: list[str]) -> None:
        if alike := look_alikes(labels):
            self.table.note(
                f"Kept {listed(alike)} apart in {quoted(name)}; if they mean the same, spell them alike."
            )

    def _target(
        self, parsed: ParsedTable, rows: Integers, classes: list[str] | None
    ) -> Number | Category | None:
        name = self.source.target
        if name is None:
            return None
        if isinstance(parser := parsed.parsers[name], NumberParser):
            return self._earlier_target or self._number(name, parsed, rows, parser)
        if self.earlier and self.earlier.target_column and classes == self.earlier.classes:
            return dataclasses.replace(self.earlier.target_column, name=name)
        return Category(name=name, values=list(map(canonical, classes or [])), matches_loosely=True)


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
    """A likely code for a blank: an end of the range that repeats, lies apart, and is up to 0 or all 9s."""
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
