"""Giving a dataset its validation rows: a share of its own, or those of another file."""

import dataclasses
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lockgrad_cli.data import splitting
from lockgrad_cli.data.dataset import Dataset, Split
from lockgrad_cli.data.encoding import Drawn, Encoding, Fields, Rows, Task
from lockgrad_cli.data.hashing import Hashes, hash_rows
from lockgrad_cli.data.source import Loading, SplitName
from lockgrad_cli.data.splitting import Integers, Mask

# Real data sets share a few rows by chance; this fraction of the validation rows is worth a note.
MANY_SHARED = 0.05


def divide(whole: Dataset, validation: object, split: SplitName | None, loading: Loading) -> Dataset:
    """`whole` trains on all its rows. `validation` is a share to take from them, other `Rows`, or None."""
    fields, count = whole.training.fields, len(whole.training)
    if isinstance(validation, Rows):
        return validated_on(whole, validation)
    if not isinstance(validation, float):
        return whole
    if split == "random":
        return with_share(whole, splitting.hold_out_at_random(count, validation, loading.seed))
    inputs = _inputs(fields, whole.encoding)
    keys = hash_rows(inputs, count)
    if splitting.repeat_by_nature(keys, _columns(inputs)):
        keys = splitting.told_apart(hash_rows(fields, count))
    strata = _strata(fields, whole.encoding, validation)
    held_out, drawn = splitting.hold_out_groups(keys, strata, validation, loading, whole.notes)
    return with_share(whole, held_out, drawn)


def with_share(whole: Dataset, held_out: Mask, drawn: Drawn | None = None) -> Dataset:
    return dataclasses.replace(
        whole,
        training=Split.where(whole.training.fields, ~held_out),
        validation=Split.where(whole.training.fields, held_out),
        encoding=dataclasses.replace(whole.encoding, drawn=drawn),
    )


def validated_on(whole: Dataset, other: Rows) -> Dataset:
    validation = Split.whole(other.fields)
    notes = [*whole.notes, *other.notes, *_note_shared_rows(whole.training, validation, whole.encoding)]
    return dataclasses.replace(whole, validation=validation, notes=list(dict.fromkeys(notes)))


def _note_shared_rows(training: Split, validation: Split, encoding: Encoding) -> Iterator[str]:
    own, other = (hash_rows(split.fields, len(split)) for split in (training, validation))
    shared = int(np.isin(other, own).sum())
    if shared < MANY_SHARED * len(other):
        return
    inputs = _inputs(training.fields, encoding)
    if _are_alike(own, other) or not splitting.repeat_by_nature(
        hash_rows(inputs, len(own)), _columns(inputs)
    ):
        rows = "All the" if shared == len(other) else f"{shared:,} of the {len(other):,}"
        yield (
            f"{rows} validation rows are in the training data too, so validation flatters the model. "
            "Validate on other rows, or on a share: `data.validation: 0.2`."
        )


def _are_alike(own: Hashes, other: Hashes) -> bool:
    return len(own) == len(other) and bool(own.sum() == other.sum())


def _inputs(fields: Fields, encoding: Encoding) -> Fields:
    return {name: array for name, array in fields.items() if name != encoding.target}


def _columns(fields: Fields) -> Iterable[NDArray[Any]]:
    return (column for array in fields.values() for column in array.reshape(len(array), -1).T)


def _strata(fields: Fields, encoding: Encoding, share: float) -> Integers:
    """Each row's class, or its target's quantile. Rows with many targets, or none, are one stratum."""
    count = len(next(iter(fields.values())))
    if encoding.target is not None and not encoding.prebatched:
        target = fields[encoding.target]
        if encoding.task is Task.CLASSES and target.dtype.kind == "f" and target.ndim == 2:
            weightiest: Integers = target.argmax(axis=1)
            return weightiest
        if target.size == count:
            target = target.reshape(count)
            if encoding.task is Task.VALUES:
                return splitting.quantiles(target, share)
            classes = target > 0.5 if encoding.task is Task.BINARY else target.clip(0)
            return classes.astype(np.int64)
    return np.zeros(count, np.int64)
