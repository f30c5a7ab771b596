"""A table's validation share, drawn by its rows' values, by a column of groups, or by a column of times."""

from collections.abc import Collection

import numpy as np

from lockgrad.core.wording import counted, quoted
from lockgrad_cli.data import splitting
from lockgrad_cli.data.encoding import Drawn, Task
from lockgrad_cli.data.hashing import Hashes, hash_numbers, hash_text, hash_texts, scrambled
from lockgrad_cli.data.source import Loading
from lockgrad_cli.data.splitting import Integers, Mask
from lockgrad_cli.data.table.columns import Labels
from lockgrad_cli.data.table.formats.reader import loose
from lockgrad_cli.data.table.leaks import as_numbers
from lockgrad_cli.data.table.parsed import Parsed
from lockgrad_cli.data.table.source import SplitColumn, Table


def row_keys(parsed: Parsed, inputs: Collection[str], target: str | None) -> Hashes:
    """A key for each row, which its copies share: the rows that are alike in all the input columns."""
    keys = np.zeros(parsed.count, np.uint64)
    for name in inputs:
        keys += _hash_column(parsed, name)
    if splitting.repeat_by_nature(keys, (_hash_column(parsed, name) for name in inputs)):
        return splitting.told_apart(keys if target is None else keys + _hash_column(parsed, target))
    return keys


def _hash_column(parsed: Parsed, name: str) -> Hashes:
    values, salt = parsed.values(name), hash_text(loose(name))
    return _hash_labels(values, salt) if isinstance(values, Labels) else hash_numbers(values, salt)


def _hash_labels(labels: Labels, salt: int) -> Hashes:
    known = labels.distinct()
    places = Labels(np.arange(len(labels.names), dtype=np.int32), labels.names, labels.spellings).numbered(
        known
    )
    return scrambled(hash_texts(known), salt)[places][labels.codes]


def draw_share(source: Table, loading: Loading, parsed: Parsed, keys: Hashes) -> tuple[Mask, Drawn | None]:
    """Which rows are held out. The source must have a share, and the rows of one key stay together."""
    share, split = source.validation, source.split
    assert isinstance(share, float)
    if split == "random":
        return splitting.hold_out_at_random(parsed.count, share, loading.seed), None
    if isinstance(split, SplitColumn) and split.time:
        return _latest(parsed, split.time, share), None
    strata = _strata(parsed, source.target, loading.task, share)
    return splitting.hold_out_groups(keys, strata, share, loading, parsed.table.notes)


def _strata(parsed: Parsed, target: str | None, task: Task, share: float) -> Integers:
    if target is None:
        return np.zeros(parsed.count, np.int64)
    if task is Task.VALUES:
        return splitting.quantiles(parsed.numbers(target), share)
    return np.nan_to_num(as_numbers(parsed.labels(target)) + 1).astype(np.int64)


def group_keys(parsed: Parsed, name: str, row_keys: Hashes) -> Hashes:
    """A key for each row, which its group shares. A row with no group keeps its own."""
    labels = parsed.labels(name)
    if len([*filter(None, labels.distinct())]) < 2:
        raise parsed.table.refusal(
            f"`data.split` needs two groups or more, and {quoted(name)} has fewer; name another column"
        )
    blank = np.isnan(as_numbers(labels))
    if blank.any():
        parsed.table.note(f"Split {counted(int(blank.sum()), 'row')} with no {quoted(name)} row by row.")
    return np.where(blank, row_keys, _hash_labels(labels, 0))


def _latest(parsed: Parsed, name: str, share: float) -> Mask:
    survey = parsed.survey(name)
    if not (survey.holds_dates or survey.holds_numbers):
        raise parsed.table.refusal(
            f"`data.split` needs dates or numbers to find the latest rows, and {quoted(name)} holds neither; "
            "name another column"
        )
    times = parsed.numbers(name)
    blank = np.isnan(times)
    if blank.all() or np.nanmin(times) == np.nanmax(times):
        raise parsed.table.refusal(
            f"`data.split` needs two times or more, and {quoted(name)} has fewer; name another column"
        )
    if blank.any():
        parsed.table.note(f"Kept {counted(int(blank.sum()), 'row')} with no {quoted(name)} in training.")
    return splitting.hold_out_latest(times, share)
