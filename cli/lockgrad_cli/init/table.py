"""A job for a table: its columns' roles, how it is validated, and a network to match."""

import dataclasses
import re

import numpy as np

from lockgrad.messages import listed, quoted
from lockgrad_cli.config import EnsembleNetwork
from lockgrad_cli.data import LoadOptions, Table, Task
from lockgrad_cli.data.assignment import holds_rows_out
from lockgrad_cli.data.table.formats import open_table
from lockgrad_cli.data.table.keys import SplitColumn
from lockgrad_cli.data.table.leaks import LeakDetector
from lockgrad_cli.data.table.loading import row_keys
from lockgrad_cli.data.table.parsing import ParsedTable, parse
from lockgrad_cli.data.table.profile import ColumnProfile
from lockgrad_cli.data.table.targets import TargetFitter
from lockgrad_cli.init import ensemble
from lockgrad_cli.init.recipe import Commented, Recipe, SplitAdvice, UserChoices

MISSING_SIGNS = {"?", "-", "--", ".", "..", "–", "—"}
CLASS_NAME = re.compile(r"class|label|categor|type|kind|species|digit|group", re.IGNORECASE)
AMOUNT_NAME = re.compile(r"rating|score|stars|price|amount|quantity|(\b|_)(count|age)(\b|_)", re.IGNORECASE)
FEW_VALUES = 30
MOST_NUMBERED_CLASSES = 200
# A log of ratings has a user, an item, a rating and a time.
MOST_LOG_COLUMNS = 4
TIME_NAME = re.compile(r"(?i).*time.?stamp|unix.?time|year")
FEWEST_TIMES = 5
USER_NAME = re.compile(r"(?i)user|customer")
DATA_COMMENTS = {
    "ids": "each value gets an embedding",
    "categorical": "labels, though they hold numbers",
    "blanks": "these mean a missing value",
    "features": "the other columns are left out",
    "exclude": "left out of the features",
}


def for_table(source: Table, choices: UserChoices) -> Recipe:
    excluded = source.exclude
    source, task, advice = decide(source, choices)
    dataset = source.load(LoadOptions(task=task, inputs=None, folds=EnsembleNetwork.members))
    if ids := [name for name in source.exclude if name not in excluded]:
        dataset.notes.append(
            f"Left out {listed(ids)}, in `data.exclude`: an id says nothing about unseen ones."
        )
    return Recipe(
        title=f"Predict {listed(source.targets)} from the other columns of {quoted(source.path.name)}.",
        source=source,
        dataset=dataset,
        loss=choices.loss,
        data_comments=DATA_COMMENTS,
        split_advice=advice,
        **ensemble.settings(dataset),
    )


def decide(source: Table, choices: UserChoices) -> tuple[Table, Task, SplitAdvice | None]:
    """The source with its roles and its split, the task, and what to tell of the split."""
    table = open_table(source.path, source, source.named_columns)
    if source.target is None:
        raise table.refusal(f"say which column to predict with --target; it has {listed(table.names, 30)}")
    targets = [table.names[table.place(name)] for name in source.targets]
    with parse(table, source, [name for name in table.names if len(table.matches(name)) == 1]) as parsed:
        if source.blanks is None and (blanks := _missing_signs(parsed, source, targets)):
            source = dataclasses.replace(source, blanks=blanks)
            parsed.set_blanks(blanks)
        return _decide(source, parsed, targets, choices)


def _offered(parsed: ParsedTable, source: Table) -> list[str]:
    """The columns that the user's keys leave for the model to read."""
    table = parsed.table
    if source.features is not None:
        names = dict.fromkeys([*source.features, *source.ids, *(source.text or [])])
        return [table.names[table.place(name)] for name in names]
    taken = {table.names[table.place(name)] for name in (*source.exclude, *source.outcomes)}
    return [name for name in parsed.profiles if name not in taken]


def _missing_signs(parsed: ParsedTable, source: Table, targets: list[str]) -> list[str]:
    names = [*_offered(parsed, source), *targets]
    return sorted({cell for name in names for cell in parsed.profiles[name].strays} & MISSING_SIGNS)


def _decide(
    source: Table, parsed: ParsedTable, targets: list[str], choices: UserChoices
) -> tuple[Table, Task, SplitAdvice | None]:
    """As `decide`. Of several targets, the first is the one that a leak through an id is looked for in."""
    offered, target = _offered(parsed, source), targets[0]
    unnamed = unnamed_ids(parsed, [*offered, *targets], target)
    if not choices.data_keys & {"features", "categorical", "ids"}:
        source = with_roles(source, parsed, offered, unnamed)
    source, task = with_task(source, parsed, targets, unnamed, choices)
    profile = parsed.profiles[target]
    source = choices.filled(source, batch_size=ensemble.batch_size(profile.filled))
    # What cannot be read as the kind that it has is refused when the table is loaded, with the right advice.
    readable = [name for name in offered if name not in source.exclude and is_input(parsed.profiles[name])]
    own_task = TargetFitter(target, source, task, parsed, None).task
    if not profile.filled or (own_task is Task.VALUES and (not profile.holds_numbers or profile.strays)):
        return source, task, None
    keys = row_keys(parsed, readable, [])
    leaks = LeakDetector(parsed, target, own_task, keys, readable, [*source.ids, *unnamed], source.outcomes)
    source = with_ids_held_out(source, leaks, choices)
    return source, task, split_advice(source, leaks)


def with_task(
    source: Table, parsed: ParsedTable, targets: list[str], unnamed: list[str], choices: UserChoices
) -> tuple[Table, Task]:
    """The task, and the source with the targets in `categorical` that are numbered classes beside amounts."""
    if choices.task:
        return source, choices.task
    classes = [name for name in targets if target_holds_classes(parsed, name, unnamed)]
    if classes == targets:
        return source, Task.CLASSES
    pairs = zip(source.targets, targets, strict=True)
    numbered = [given for given, name in pairs if name in classes and parsed.profiles[name].holds_numbers]
    categorical = [*dict.fromkeys(source.categorical + numbered)]
    return dataclasses.replace(source, categorical=categorical), Task.VALUES


def unnamed_ids(parsed: ParsedTable, names: list[str], target: str) -> list[str]:
    """In a file with no header, the columns of whole numbers that hold ids and not amounts.

    These are the first two columns of a log, which has each pair once, and long runs from 0 or 1.
    """
    if parsed.table.dialect.header_row != 0:
        return []
    profiles = [parsed.profiles[name] for name in names]
    whole = [each.name for each in profiles if each.plain and each.holds_whole_numbers and each.distinct > 1]
    whole = [name for name in whole if np.nanmin(parsed.numbers(name)) >= 0]
    found = [name for name in whole if _is_long_run(parsed, name)]
    pair = parsed.table.names[:2]
    if 2 < len(parsed.table.names) <= MOST_LOG_COLUMNS and set(pair) <= set(whole):
        pairs = np.unique(parsed.numbers(pair[0]) + 1j * parsed.numbers(pair[1]))
        is_log = len(pairs) >= 0.95 * parsed.count and any(parsed.profiles[name].repeats for name in pair)
        if is_log and not any(_moves_with_target(parsed, name, target) for name in pair):
            found += pair
    return [name for name in whole if name in found and not _moves_with_target(parsed, name, target)]


def _is_long_run(parsed: ParsedTable, name: str) -> bool:
    values, profile = parsed.numbers(name), parsed.profiles[name]
    is_dense = np.nanmin(values) <= 1 and profile.distinct >= 0.9 * np.nanmax(values)
    # Percentages and the levels of a pixel run from 0 too.
    return bool(is_dense and profile.distinct > 256 and profile.repeats)


def _moves_with_target(parsed: ParsedTable, name: str, target: str) -> bool:
    if name == target or not parsed.profiles[target].plain:
        return False
    both = np.stack([parsed.numbers(name), parsed.numbers(target)])
    both = both[:, ~np.isnan(both).any(axis=0)]
    if both.shape[1] < FEW_VALUES or not np.ptp(both, axis=1).all():
        return False
    return bool(abs(np.asarray(np.corrcoef(both))[0, 1]) > max(0.3, 4 / np.sqrt(both.shape[1])))


def with_roles(source: Table, parsed: ParsedTable, names: list[str], unnamed: list[str]) -> Table:
    """The source with each of these columns in `ids`, `categorical` or `exclude`, where it needs to be."""
    ids: list[str] = []
    categorical: list[str] = []
    exclude = list(source.exclude)
    for name in names:
        profile = parsed.profiles[name]
        if profile.holds_dates or not profile.filled or name in (source.text or []):
            continue
        if name in unnamed:
            (ids if profile.distinct < profile.filled else exclude).append(name)
        elif profile.is_named_as_id and not profile.identifies_rows:
            if profile.distinct > FEW_VALUES and profile.repeats:
                ids.append(name)
            elif profile.holds_numbers:
                (categorical if profile.distinct <= FEW_VALUES else exclude).append(name)
        elif _has_open_end(profile):
            categorical.append(name)
        elif profile.holds_prose and source.text is None:
            continue
        elif not profile.holds_numbers and 2 * FEW_VALUES < profile.distinct <= 0.2 * parsed.count:
            # An id would be a field, and the features' field has this name already.
            ids += [name] * (name != "x")
    return dataclasses.replace(source, ids=ids, categorical=categorical, exclude=exclude)


def _has_open_end(profile: ColumnProfile) -> bool:
    """Whether a few numbers stand beside a label such as `3+`, which comes too often to be a mistake."""
    return bool(profile.strays) and min(profile.strays.values()) >= 3 and profile.distinct <= FEW_VALUES


def target_holds_classes(parsed: ParsedTable, target: str, unnamed: list[str]) -> bool:
    """True for words and ids, and for a few whole numbers that repeat, unless they are named as amounts."""
    profile = parsed.profiles[target]
    is_id = target in unnamed or (profile.is_named_as_id and (profile.has_key_name or profile.repeats))
    if is_id or not profile.holds_numbers:
        if profile.distinct > max(100, profile.filled / 2):
            advice = "`--set loss=mse` if it is an amount" if profile.holds_numbers else "one that repeats"
            raise parsed.table.refusal(
                f"the target {quoted(target)} has {profile.distinct:,} different values in "
                f"{profile.filled:,} rows, which is too many for classes; "
                f"name another column with --target, or give {advice}"
            )
        return True
    if _has_open_end(profile):
        return True
    if profile.strays or any(profile.unit_and_symbol) or not profile.holds_whole_numbers:
        return False
    if profile.distinct == 2:
        return True
    if CLASS_NAME.search(target):
        return profile.distinct <= min(MOST_NUMBERED_CLASSES, max(100, profile.filled / 2))
    return 1 < profile.distinct <= min(12, profile.filled / 3) and not AMOUNT_NAME.search(target)


def is_input(profile: ColumnProfile) -> bool:
    """Whether a column can be read, and says more of a row than which one it is."""
    if profile.holds_numbers:
        return not profile.strays and not profile.identifies_rows
    return profile.holds_dates or profile.distinct < profile.filled


def with_ids_held_out(source: Table, leaks: LeakDetector, choices: UserChoices) -> Table:
    """The source, split by an id whose rows share the target if there is one, and without that feature."""
    asked_for = {*(source.features or [])}
    asked_for.update(*(getattr(source, key) for key in choices.data_keys & {"ids", "categorical"}))
    leaking = [] if source.split else [name for name in leaks.leaking_ids() if name not in asked_for]
    if set(leaks.inputs) <= set(leaking[:1]):
        return source  # nothing else is there to learn from
    if leaking and _splits_own_rows(source):
        source = dataclasses.replace(source, split=SplitColumn(group=leaking[0]))
    group = source.split.group if isinstance(source.split, SplitColumn) else None
    table, profiles = leaks.parsed.table, leaks.parsed.profiles
    # Other whole numbers that one id's rows share, such as an age, may well be amounts.
    others = [name for name in leaking if name in source.ids or profiles[name].is_named_as_id]
    held_out = [table.names[table.place(group)]] if group else leaking[:1]
    held_out = [name for name in held_out if name not in leaks.inputs or profiles[name].may_hold_ids]
    # The words of a text tell of unseen texts too.
    asked_for.update(source.text or [], (name for name in held_out if profiles[name].holds_prose))
    left_out = [name for name in (*held_out, *others) if name not in asked_for]
    return dataclasses.replace(
        source,
        ids=[name for name in source.ids if name not in left_out],
        categorical=[name for name in source.categorical if name not in left_out],
        exclude=[*dict.fromkeys(source.exclude + left_out)] if source.features is None else source.exclude,
    )


def split_advice(source: Table, leaks: LeakDetector) -> SplitAdvice | None:
    """What the split measures. None with a validation file, or with no date or id to go by instead."""
    if not _splits_own_rows(source):
        return None
    profiles = leaks.others
    times = [each.name for each in profiles if each.holds_dates and each.distinct > 1]
    numbered = [each for each in profiles if each.plain and TIME_NAME.fullmatch(each.name)]
    numbered.sort(key=lambda each: -each.distinct)
    times += [each.name for each in numbered if each.distinct >= FEWEST_TIMES]
    repeating = [each.name for each in profiles if each.name in source.ids and each.repeats]
    candidates = [each for each in profiles if each.is_named_as_id or not each.holds_numbers]
    ids = [name for name in source.ids if name in repeating]
    ids += [each.name for each in candidates if leaks.looks_like_id(each)]
    ids.sort(key=lambda name: not USER_NAME.search(name))
    splits = [SplitColumn(group=name) for name in ids[:1]] + [SplitColumn(time=name) for name in times[:1]]
    words = [("from the same span" if each.time else "with known values", each.name) for each in splits]
    by_row = " and ".join(f"{how} of {quoted(name)}" for how, name in words)
    chosen, new_rows = source.split, f"new rows {by_row}".strip()
    if not isinstance(chosen, SplitColumn):
        return SplitAdvice(new_rows, [Commented(each, _about(each)) for each in splits]) if splits else None
    others = [Commented(each, _about(each)) for each in splits if bool(each.time) != bool(chosen.time)]
    return SplitAdvice(_about(chosen), others or [Commented("stratified", new_rows)])


def _splits_own_rows(source: Table) -> bool:
    return holds_rows_out(source.validation, LoadOptions(folds=EnsembleNetwork.members))


def _about(split: SplitColumn) -> str:
    return f"{'later' if split.time else 'unseen'} values of {quoted(split.name)}"
