"""Which question a table's validation answers: about new rows, about new ids, or about later times."""

import dataclasses
import re

from lockgrad.core.wording import quoted
from lockgrad_cli.data import Table
from lockgrad_cli.data.table.leaks import Leaks, is_named_as_id, may_hold_ids, repeats
from lockgrad_cli.data.table.source import SplitColumn
from lockgrad_cli.job.suggest.recipe import Commented, Question, Wishes

TIME_NAME = re.compile(r"(?i).*time.?stamp|unix.?time|year")
FEWEST_TIMES = 5
USER_NAME = re.compile(r"(?i)user|customer")


def with_ids_held_out(source: Table, leaks: Leaks, names: list[str], wishes: Wishes) -> Table:
    """Where an id's rows share the target, the source holds out whole ids, and the id is no feature."""
    asked_for = {*(source.features or [])}
    asked_for.update(*(getattr(source, key) for key in wishes.data_keys & {"ids", "categorical"}))
    leaking = [] if source.split else [name for name in leaks.leaking_ids(names) if name not in asked_for]
    if leaks.inputs <= set(leaking[:1]):
        return source  # nothing else is there to learn from
    if leaking and isinstance(source.validation, float):
        source = dataclasses.replace(source, split=SplitColumn(group=leaking[0]))
    group = source.split.group if isinstance(source.split, SplitColumn) else None
    # Other whole numbers that one id's rows share, such as an age, may well be amounts.
    others = [name for name in leaking if name in source.ids or is_named_as_id(leaks.parsed.survey(name))]
    table = leaks.parsed.table
    held_out = [table.names[table.place(group)]] if group else leaking[:1]
    held_out = [
        name for name in held_out if name not in leaks.inputs or may_hold_ids(leaks.parsed.survey(name))
    ]
    left_out = [name for name in (*held_out, *others) if name not in asked_for]
    return dataclasses.replace(
        source,
        ids=[name for name in source.ids if name not in left_out],
        categorical=[name for name in source.categorical if name not in left_out],
        exclude=[*dict.fromkeys(source.exclude + left_out)] if source.features is None else source.exclude,
    )


def question_of(source: Table, leaks: Leaks, names: list[str]) -> Question | None:
    """None where there is no share, or no date and no repeating id to raise another question."""
    if not isinstance(source.validation, float):
        return None
    surveys = [leaks.parsed.survey(name) for name in names]
    times = [each.name for each in surveys if each.holds_dates and each.distinct > 1]
    numbered = [each for each in surveys if each.plain and TIME_NAME.fullmatch(each.name)]
    numbered.sort(key=lambda each: -each.distinct)
    times += [each.name for each in numbered if each.distinct >= FEWEST_TIMES]
    ids = [name for name in source.ids if name in names and repeats(leaks.parsed.survey(name))]
    ids += [
        each.name
        for each in surveys
        if (is_named_as_id(each) or not each.holds_numbers) and leaks.looks_like_id(each.name)
    ]
    ids.sort(key=lambda name: not USER_NAME.search(name))
    splits = [SplitColumn(group=name) for name in ids[:1]] + [SplitColumn(time=name) for name in times[:1]]
    by_row = " and ".join(
        f"from the same span of {quoted(each.name)}"
        if each.time
        else f"with known values of {quoted(each.name)}"
        for each in splits
    )
    chosen, new_rows = source.split, f"new rows {by_row}".strip()
    if not isinstance(chosen, SplitColumn):
        return Question(new_rows, [Commented(each, _about(each)) for each in splits]) if splits else None
    others = [Commented(each, _about(each)) for each in splits if bool(each.time) != bool(chosen.time)]
    return Question(_about(chosen), others or [Commented("stratified", new_rows)])


def _about(split: SplitColumn) -> str:
    return f"{'later' if split.time else 'unseen'} values of {quoted(split.name)}"
