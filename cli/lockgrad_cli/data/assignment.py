"""Assigning a dataset's rows to training, validation, folds and a test, as `data.split` says."""

import dataclasses
from dataclasses import dataclass

import numpy as np

from lockgrad.messages import counted
from lockgrad_cli.data import splitting
from lockgrad_cli.data.encoding import (
    Array,
    FieldInfo,
    Floats,
    Integers,
    Mask,
    NewData,
    SavedFolds,
    SavedSplit,
    Task,
)
from lockgrad_cli.data.folds import NO_FOLD, deal_groups, folds_as_saved, spans_of_time
from lockgrad_cli.data.hashing import Hashes, hash_rows
from lockgrad_cli.data.source import Dataset, HeldOutFold, LoadOptions, OtherPath, Split, SplitName
from lockgrad_cli.errors import InputError

# Under a split by time no member trains on the latest rows, so a large table spares a smaller share of them.
LATEST_SHARE, LATEST_SHARE_OF_MANY, MANY_ROWS = 0.2, 0.1, 2000


@dataclass(frozen=True)
class SplitBasis:
    """What a split goes by, for each of `count` rows: times, or else keys, or with neither the position."""

    count: int
    times: Floats | None = None
    keys: Hashes | None = None
    """The rows of one key stay together."""
    target: Array | None = None
    """What to stratify by: class numbers, or floats."""

    def taken(self, rows: Mask) -> "SplitBasis":
        arrays = {name: each[rows] for name, each in vars(self).items() if isinstance(each, np.ndarray)}
        return SplitBasis(int(rows.sum()), **arrays)

    def strata(self, share: float) -> Integers:
        """Each row's class, or its target's quantile, for holding out this share."""
        if self.target is None:
            return np.zeros(self.count, np.int64)
        return splitting.quantiles(self.target, share) if self.target.dtype.kind == "f" else self.target

    @property
    def group_keys(self) -> Hashes:
        return np.arange(self.count, dtype=np.uint64) if self.keys is None else self.keys


@dataclass(frozen=True, kw_only=True)
class Assignment:
    """What each row is for. With `folds`, a row may both train and validate: in different members."""

    training: Mask
    validation: Mask
    test: Mask
    folds: Integers | None = None
    drawn: SavedSplit | None = None
    drawn_folds: SavedFolds | None = None

    @property
    def learned_from(self) -> Mask:
        """The rows that some weights train on, which are those to fit an encoding on."""
        has_one_fold = self.folds is not None and self.folds.max() == 0
        return self.training & ~self.validation if has_one_fold else self.training

    @property
    def held_out(self) -> Mask:
        """Rows that are scored by weights which trained on none of them: with folds, the first fold's."""
        return self.test | (self.validation if self.folds is None else self.folds == 0)

    def applied_to(self, whole: Dataset) -> Dataset:
        """`whole`, which trains on all its rows, with the rows in their places. A validation file stays."""
        fields = whole.training.fields
        encoding = dataclasses.replace(whole.encoding, drawn=self.drawn, drawn_folds=self.drawn_folds)
        if self.folds is not None:
            name = "fold"
            while name in fields:
                name += "_"
            fields, count = fields | {name: self.folds}, int(self.folds.max()) + 1
            described = encoding.fields | {name: FieldInfo((), "int64")}
            encoding = dataclasses.replace(encoding, fields=described, fold_field=name, folds=count)
        training, validation, test = (
            Split(fields, np.flatnonzero(rows)) for rows in (self.training, self.validation, self.test)
        )
        return dataclasses.replace(
            whole,
            training=training,
            validation=validation or whole.validation,
            test=test or None,
            encoding=encoding,
        )


def draw_folds(basis: SplitBasis, count: int, seed: int) -> tuple[Integers, SavedFolds | None]:
    """Each row's fold, from 0 or `NO_FOLD`, and a record of them. Few groups or times give fewer folds."""
    if basis.times is not None:
        return spans_of_time(basis.times, count), None
    return deal_groups(basis.group_keys, basis.strata(1 / count), count, seed)


def holds_rows_out(validation: object, options: LoadOptions) -> bool:
    """Whether a source with this `data.validation` must split its own rows."""
    return isinstance(validation, float) or bool(options.test_fold or (validation is None and options.folds))


def assign_rows(basis: SplitBasis, validation: object, options: LoadOptions, notes: list[str]) -> Assignment:
    """Set aside the test fold, if any. Of the other rows, hold out a share, or draw the network's folds."""
    usable, test = np.ones(basis.count, bool), np.zeros(basis.count, bool)
    if options.test_fold:
        usable, test = _set_aside(basis, options.test_fold, options.seed)
        basis = basis.taken(usable)
    held_out = np.zeros_like(usable)
    if isinstance(validation, float):
        held_out[usable], drawn = _hold_out_share(basis, validation, options, notes)
        return Assignment(training=usable & ~held_out, validation=held_out, test=test, drawn=drawn)
    if validation is None and options.folds:
        folds = np.full(len(usable), NO_FOLD)
        folds[usable], saved = _member_folds(basis, options.folds, options)
        return Assignment(
            training=usable, validation=folds != NO_FOLD, test=test, folds=folds, drawn_folds=saved
        )
    return Assignment(training=usable, validation=held_out, test=test)


def _set_aside(basis: SplitBasis, fold: HeldOutFold, seed: int) -> tuple[Mask, Mask]:
    """The rows that a model of one fold may use, which under a split by time are the past, and the fold's."""
    folds, _ = draw_folds(basis, fold.count, seed)
    if (most := int(folds.max()) + 1) < fold.count:
        units = "rows or groups" if basis.times is None else "times"
        problem = f"has too few different {units} for {fold.count:,} folds"
        raise InputError(f"the data {problem}; it allows {counted(most, 'fold')}")
    return (folds != fold.index if basis.times is None else folds < fold.index), folds == fold.index


def _hold_out_share(
    basis: SplitBasis, share: float, options: LoadOptions, notes: list[str]
) -> tuple[Mask, SavedSplit | None]:
    if basis.times is not None:
        return splitting.hold_out_latest(basis.times, share), None
    if basis.keys is None:
        return splitting.hold_out_at_random(basis.count, share, options.seed), None
    return splitting.hold_out_groups(basis.keys, basis.strata(share), share, options, notes)


def _member_folds(basis: SplitBasis, count: int, options: LoadOptions) -> tuple[Integers, SavedFolds | None]:
    """The folds that an ensemble's members hold out. By time there is one, since none may see the future."""
    if basis.times is not None:
        share = LATEST_SHARE if basis.count < MANY_ROWS else LATEST_SHARE_OF_MANY
        return np.where(splitting.hold_out_latest(basis.times, share), 0, NO_FOLD), None
    saved = options.encoding.drawn_folds if options.encoding else None
    if saved and saved.count <= count:
        folds = folds_as_saved(basis.group_keys, saved)
        if np.bincount(folds, minlength=saved.count).all():
            return folds, saved
    folds, saved = draw_folds(basis, count, options.seed)
    if not folds.any():
        raise InputError("the data has one row or group to train on, and folds need two or more")
    return folds, saved


def split_dataset(
    whole: Dataset, validation: object, split: SplitName | None, options: LoadOptions
) -> Dataset:
    """A dataset of arrays with its rows assigned. `validation` is a share of them, another file, or None."""
    fields, count = whole.training.fields, len(whole.training)
    if isinstance(validation, OtherPath):
        validation = NewData(path=validation.path, fields=list(fields))
    if isinstance(validation, NewData):
        whole = splitting.with_validation_file(whole, validation)
    if not holds_rows_out(validation, options):
        return whole
    basis = SplitBasis(count)
    if split != "random":
        keys, is_natural = splitting.hash_inputs(whole)
        if is_natural:
            keys = splitting.unique_keys(hash_rows(fields, count))
        basis = SplitBasis(count, keys=keys, target=_single_target(whole))
    return assign_rows(basis, validation, options, whole.notes).applied_to(whole)


def _single_target(whole: Dataset) -> Array | None:
    """Each row's class number, or its target as a float. None if rows have many targets, or none."""
    count, encoding = len(whole.training), whole.encoding
    if encoding.target is None or encoding.prebatched:
        return None
    target = whole.training.fields[encoding.target]
    if encoding.task is Task.CLASSES and target.dtype.kind == "f" and target.ndim == 2:
        target = target.argmax(axis=1)
    if target.size != count:
        return None
    target = target.reshape(count)
    if encoding.task is Task.VALUES:
        return target.astype(np.float64)
    return (target > 0.5 if encoding.task is Task.BINARY else target.clip(0)).astype(np.int64)
