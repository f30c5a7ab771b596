"""Recommending: ranking all the values of one id column, the items, for one value of another, the user.

The run's table says which items there are, which of them the user has had, and the other columns' values.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np

from lockgrad.ir.dtypes import Array
from lockgrad.messages import choices, did_you_mean, listed, quoted
from lockgrad_cli.data import NewData, Rows, Table, TableEncoding
from lockgrad_cli.data.encoding import Fields, Integers, Mask
from lockgrad_cli.data.input_columns import input_columns
from lockgrad_cli.data.labels import UNKNOWN, are_numbers, canonical, unpadded
from lockgrad_cli.data.table.columns import Category, Labels
from lockgrad_cli.data.table.formats.reader import loose
from lockgrad_cli.data.table.parsing import parse
from lockgrad_cli.data.table.profile import has_id_name
from lockgrad_cli.errors import InputError
from lockgrad_cli.inference.inputs import kept_columns, unchanged_data, unused_name
from lockgrad_cli.inference.predictions import predict
from lockgrad_cli.inference.trained import TrainedModel
from lockgrad_cli.inference.writing import Columns
from lockgrad_cli.train.metrics import positive_class

MOST_COMPARED_PAIRS = 20_000
# A column describes the items if it differs within one by at most this much of what it does between rows.
ITEM_SPREAD = 0.5


@dataclass(frozen=True)
class Recommendations:
    """The items and their predictions, the best first."""

    columns: Columns
    notes: list[str]


class _Interactions(NamedTuple):
    """A table of past pairs of a user and an item, row by row."""

    fields: Fields
    users: Labels
    items: Labels
    has_target: Mask


def recommend(
    run: TrainedModel,
    column: str,
    value: str,
    top: int,
    *,
    ranked: str | None = None,
    data: Path | None = None,
    keep: Sequence[str] = (),
) -> Recommendations:
    """The `top` values of the column `ranked` that the table does not pair with `value` of `column`.

    An empty `value` stands for someone new. The table is `data`, or else the one that the run trained on.
    `keep` names columns to copy from each item's last row.
    """
    user, item = _id_columns(run, column, ranked)
    worth, notes = _class_worths(run)
    table = _table_of_pairs(run, data)
    past = _read_interactions(run, table, user, item)
    own_rows = _rows_of(past.users, value, user)
    known = [*filter(None, past.items.distinct())]
    items = past.items.numbered(known).astype(np.int64)
    last_rows = np.full(len(known) + 1, -1)
    np.maximum.at(last_rows, items, np.arange(len(items)))  # blanks land in the spare last place
    unseen = np.setdiff1d(np.arange(len(known)), items[own_rows & past.has_target])
    if not len(unseen):
        raise InputError(f"{quoted(user)} {quoted(value)} has had every {quoted(item)} already")
    item_rows = last_rows[unseen]
    fields = _candidates(run, past, user, item, items, item_rows, own_rows, notes)
    parts = [
        part.values if part.probabilities is None else part.probabilities @ worth
        for part in predict(run, Rows(fields))
    ]
    scores = np.concatenate(parts)
    best = np.argsort(-scores, kind="stable")[:top]
    if len(best) < top:
        notes.append(f"Only {len(best):,} of the {len(known):,} values of {quoted(item)} are left to rank.")
    names = [past.items.spellings[code].strip() for code in past.items.codes[item_rows[best]].tolist()]
    columns = {item: np.array(names, object)}
    columns |= {name: cells[item_rows[best]] for name, cells in kept_columns(run, table, keep).items()}
    ranking = {"prediction": scores[best].astype(run.encoding.dtype)}
    renamed = {unused_name(name, ranking): cells for name, cells in columns.items()}
    return Recommendations(renamed | ranking, notes)


def _id_columns(run: TrainedModel, given: str, ranked: str | None) -> tuple[str, str]:
    """The names of the users' column and of the items'. Few ids are encoded as categories, and serve too."""
    encoding, read = run.encoding, run.predictor.fields
    if not isinstance(encoding, TableEncoding):
        raise InputError(
            f"recommend ranks a table's ids, and this run's data is `{run.config.data.type_name}`"
        )
    ids = [column.name for column in encoding.ids if column.name in read]
    names = ids + [each.name for each in encoding.features if isinstance(each, Category) and "x" in read]
    if len(names) < 2:
        found = f"has only {listed(names)}" if names else "has none"
        raise InputError(f"recommend needs two columns of ids, such as users and items; the model {found}")

    def named(name: str, option: str) -> str:
        for each in [name] if name in names else names:
            if loose(each) == loose(name):
                return each
        problem = f"the model has no column of ids or categories {quoted(name)}"
        raise InputError(f"{option}: {problem}; {choices(name, names)}")

    user = named(given, "--for")
    others = [name for name in names if name != user]
    if ranked is not None:
        if (item := named(ranked, "--of")) == user:
            raise InputError(f"--of and --for both name {quoted(user)}; rank one of {listed(others)}")
        return user, item
    likeliest = [*filter(has_id_name, others)] or [name for name in others if name in ids] or others
    if len(likeliest) > 1:
        raise InputError(f"say which column to rank with --of: one of {listed(likeliest)}")
    return user, likeliest[0]


def _class_worths(run: TrainedModel) -> tuple[Array | None, list[str]]:
    """For a target of classes, what each adds to an item's score, and a note on what that score is."""
    encoding = run.encoding
    if encoding.target is None or (encoding.classes is None and encoding.output_width != 1):
        raise InputError("recommend ranks by one target, and this run has none or several")
    if encoding.classes is None:
        return None, []
    if (positive := positive_class(encoding)) is not None:
        note = f"`prediction` is the probability of {quoted(encoding.classes[positive])}."
        return np.eye(len(encoding.classes))[positive], [note]
    if are_numbers(encoding.classes):
        note = "`prediction` is the expected class: each class times its probability, summed."
        return np.array(encoding.classes, float), [note]
    raise InputError(
        f"recommend cannot tell which of the classes {listed(encoding.classes)} is best; "
        "train on a target that is a number, or that has two classes"
    )


def _table_of_pairs(run: TrainedModel, path: Path | None) -> NewData:
    if path is not None:
        return run.new_data(path, run.predictor.fields)
    source = run.config.data
    assert isinstance(source, Table)
    unchanged_data(run, "the pairs that it saw", "; or take the pairs from any table, with `--data FILE`")
    return NewData(path=source.path, fields=run.predictor.fields, dialect=source)


def _read_interactions(run: TrainedModel, data: NewData, user: str, item: str) -> _Interactions:
    encoding = run.encoding
    assert isinstance(encoding, TableEncoding)
    fields, table = encoding.read(data).fields, encoding.open(data)
    targets = [each.name for each in filter(None, [encoding.target_column]) if table.matches(each.name)]
    with parse(table, encoding.dialect, [user, item, *targets]) as parsed:
        has_target = np.ones(parsed.count, bool)
        for name in targets:
            labels = parsed.labels(name)
            has_target = ~labels.blanks | (labels.numbered(encoding.classes or []) != UNKNOWN)
        return _Interactions(fields, parsed.labels(user), parsed.labels(item), has_target)


def _rows_of(users: Labels, value: str, column: str) -> Mask:
    """The rows of one user. Someone new, whose `value` is empty, has none."""
    if not (name := canonical(value)):
        return np.zeros(len(users.codes), bool)
    known = [*filter(None, users.distinct())]
    (number,) = Labels(np.zeros(1, np.int32), [name], [value]).numbered(known, unpadded)
    if number == UNKNOWN:
        hint = None if are_numbers([name]) else did_you_mean(name, known[:MOST_COMPARED_PAIRS])
        raise InputError(
            f"no row has {quoted(value)} in {quoted(column)}; {hint or f'it has {listed(known, 3)}.'} "
            f"For someone new, leave the value out: {quoted(f'--for {column}=')}"
        )
    rows: Mask = users.numbered(known) == number
    return rows


def _candidates(
    run: TrainedModel,
    past: _Interactions,
    user: str,
    item: str,
    items: Integers,
    item_rows: Integers,
    own_rows: Mask,
    notes: list[str],
) -> Fields:
    """A row for each of `item_rows`, with what describes the item from that row, and the rest the user's."""
    if own_rows.any():
        last = np.flatnonzero(own_rows)[-1]
        base = {name: values[last] for name, values in past.fields.items()}
    else:
        base = {name: _unknown(run, name) for name in past.fields}
    fields = {name: np.repeat(np.asarray(row)[None], len(item_rows), axis=0) for name, row in base.items()}
    columns = [each for each in input_columns(run.encoding) if each.field in fields and each.name != user]
    of_items = [each for each in columns if each.name == item or _goes_with(each.of(past.fields), items)]
    for column in of_items:
        column.of(fields)[...] = column.of(past.fields)[item_rows]
    if names := [each.name for each in of_items if each.name != item]:
        notes.append(f"Took {listed(names)} from the last row of each {quoted(item)}.")
    if names := [each.name for each in columns if each not in of_items]:
        origin = (
            f"from the last row of this {quoted(user)}" if own_rows.any() else "as unknown, or as the mean"
        )
        notes.append(f"Took {listed(names)} {origin}.")
    return fields


def _unknown(run: TrainedModel, field: str) -> Array:
    """A field's row for someone of whom nothing is known: means, no category, no words, an unknown id."""
    info = run.encoding.fields[field]
    is_id = info.vocabulary and info.padding is None
    return np.full(info.shape, (info.vocabulary or 0) - 1 if is_id else info.padding or 0, info.dtype)


def _goes_with(values: Array, items: Integers) -> bool:
    """Whether a column describes the items: it is much the same in two rows of one item."""
    random = np.random.default_rng(0)
    # In the file's own order, an item's neighbouring rows would be close in time.
    order = np.lexsort((random.permutation(len(items)), items))
    alike = np.flatnonzero(items[order[:-1]] == items[order[1:]])
    if not len(alike):
        return True
    alike = random.choice(alike, min(len(alike), MOST_COMPARED_PAIRS), replace=False)
    first, second, anyone = (
        values[rows] for rows in (order[alike], order[alike + 1], random.integers(0, len(items), len(alike)))
    )
    if values.dtype.kind == "f":
        return bool(np.square(first - second).sum() <= ITEM_SPREAD * np.square(first - anyone).sum())
    return bool(np.count_nonzero(first != second) <= ITEM_SPREAD * np.count_nonzero(first != anyone))
