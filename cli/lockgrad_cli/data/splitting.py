"""Splitting a dataset into training and validation rows.

Each row has a key, and the rows of one key, such as copies, are a group that stays on one side. The groups
are ordered so that any stretch of them is a stratified sample, and the first ones are held out.
"""

import base64
import dataclasses
import math
from collections.abc import Iterable

import numpy as np

from lockgrad.core.random import permutation
from lockgrad.messages import counted
from lockgrad_cli.data.encoding import Array, Floats, Integers, Mask, NewData, SavedSplit
from lockgrad_cli.data.hashing import Hashes, hash_rows, rounded, scrambled
from lockgrad_cli.data.pictures import Pictures
from lockgrad_cli.data.source import Dataset, LoadOptions, Split
from lockgrad_cli.errors import InputError

# A random share is drawn like the shuffle of an epoch that no run reaches.
SHARE_EPOCH = 2**31 - 1
MOST_QUANTILES = 10
FEW_DISTINCT_ROWS = 50
# Rows that repeat by nature, rather than by copying, come at least this often on average.
NATURAL_REPEATS = 4
# A run's limit lies this many training groups past its share, which leaves room for rows that are added.
SPARE_GROUPS = 1000
# Real data sets share a few rows by chance; this fraction of the validation rows is worth a note.
MANY_SHARED = 0.05


def with_validation_file(whole: Dataset, data: NewData) -> Dataset:
    """`whole`, validated on another file, with a note if many of that file's rows are training rows too."""
    rows = whole.encoding.read_validation(data)
    validation, notes = Split.whole(rows.fields), whole.notes + rows.notes
    own, other = (hash_rows(split.fields, len(split)) for split in (whole.training, validation))
    shared = int(np.isin(other, own).sum())
    are_same = len(own) == len(other) and own.sum() == other.sum()
    if shared >= MANY_SHARED * len(other) and (are_same or not hash_inputs(whole)[1]):
        which = "All the" if shared == len(other) else f"{shared:,} of the {len(other):,}"
        notes.append(
            f"{which} validation rows are in the training data too, so validation flatters the model. "
            "Validate on other rows, or on a share: `data.validation: 0.2`."
        )
    return dataclasses.replace(whole, validation=validation, notes=list(dict.fromkeys(notes)))


def hash_inputs(whole: Dataset) -> tuple[Hashes, bool]:
    """A hash of each row's inputs, and whether they `repeat_by_nature`."""
    inputs = {name: array for name, array in whole.training.fields.items() if name != whole.encoding.target}
    keys = hash_rows(inputs, len(whole.training))
    if any(isinstance(array, Pictures) and array.hashes is not None for array in inputs.values()):
        return keys, repeat_by_nature(keys, None)  # Their files may not fit in memory.
    columns = (column for array in inputs.values() for column in np.asarray(array).reshape(len(array), -1).T)
    return keys, repeat_by_nature(keys, columns)


def held_out_count(count: int, share: float) -> int:
    if count < 2:
        raise InputError(f"`data.validation` cannot take a share of {counted(count, 'row')}")
    return min(max(round(count * share), 1), count - 1)


def hold_out_at_random(count: int, share: float, seed: int) -> Mask:
    held_out = np.zeros(count, bool)
    held_out[permutation(count, seed, SHARE_EPOCH)[: held_out_count(count, share)]] = True
    return held_out


def hold_out_latest(times: Floats, share: float) -> Mask:
    """The latest rows, as near to the share as keeps equal times together. Rows with no time train."""
    wanted = held_out_count(len(times), share)
    distinct, sizes = np.unique(times[~np.isnan(times)], return_counts=True)
    if len(distinct) < 2:
        raise InputError("the rows to train on span only one time, so there are no later ones to validate on")
    later = np.cumsum(sizes[:0:-1])
    steps_back = int(np.abs(later - wanted).argmin())
    held_out: Mask = times >= distinct[-1 - steps_back]
    return held_out


def quantiles(target: Array, share: float) -> Integers:
    """Strata for a target that is a number: as many quantiles as leave two rows of each on each side."""
    count = int(np.clip(len(target) * min(share, 1 - share) // 2, 1, MOST_QUANTILES))
    values = rounded(target.astype(np.float64, copy=False))
    ends = np.arange(1, count) * len(values) // count - 1
    strata = np.zeros(len(values), np.int8)
    for edge in np.sort(values)[ends]:
        strata += values > edge
    return strata.astype(np.int64)


def repeat_by_nature(inputs: Hashes, columns: Iterable[Array] | None) -> bool:
    """Whether rows repeat because few are possible, so that new rows will be repeats too.

    `inputs` holds each row's hash. `columns` holds their values, and is read only if many rows repeat.
    Without it, countless rows are taken to be possible.
    """
    limit = len(inputs) / NATURAL_REPEATS
    if _count_distinct(inputs[: int(1.1 * limit) + 2]) > max(limit, 1):  # which settles most tables
        return False
    distinct = _count_distinct(inputs)
    if distinct == 1 or distinct <= min(FEW_DISTINCT_ROWS, limit):
        return True
    if distinct > limit or columns is None:
        return False
    examples = np.unique(inputs, return_index=True)[1]
    possible = 1
    for column in columns:
        possible *= len(np.unique(column[examples]))
        if possible > limit:
            return False
    return True


def _count_distinct(hashes: Hashes) -> int:
    return 1 + int(np.count_nonzero(np.diff(np.sort(hashes))))


def unique_keys(hashes: Hashes) -> Hashes:
    """A key of its own for each row. Equal rows are numbered; being equal, their order cannot matter."""
    order = _sorting_order(hashes)
    numbers = np.empty(len(hashes), np.uint64)
    starts = _starts_of_runs(hashes[order])
    numbers[order] = np.arange(len(hashes)) - np.repeat(starts, np.diff(starts, append=len(hashes)))
    return scrambled(scrambled(hashes) + numbers)


class RowGroups:
    """The groups of rows that share a key, in the order of their draws."""

    def __init__(self, keys: Hashes, strata: Integers, seed: int) -> None:
        draws = scrambled(keys, seed)
        self.seed = seed
        self.rows = _sorting_order(draws)
        """The rows' numbers, group after group."""
        draws = draws[self.rows]
        starts = _starts_of_runs(draws)
        self.draws, self.sizes = draws[starts], np.diff(starts, append=len(keys))
        """Each group's random number, which is a hash of the seed and its key, and its count of rows."""
        rarity = np.argsort(np.argsort(np.bincount(strata), kind="stable"))
        self.strata = np.minimum.reduceat(_narrowed(rarity)[strata][self.rows], starts).astype(np.int64)
        """The rarest stratum among each group's rows."""


def _holdout_order(groups: RowGroups, wanted: int, barred: Mask) -> tuple[Integers, int]:
    """The order in which groups are held out to get `wanted` rows, and how many of them may be.

    The rest are the barred groups, and the last group of each stratum, which training needs.
    """
    order = np.argsort(_narrowed(4 * groups.strata + 2 * barred + (groups.sizes > wanted)), kind="stable")
    sizes, starts = groups.sizes[order], _starts_of_runs(groups.strata[order])
    counts, totals = np.diff(starts, append=len(order)), np.add.reduceat(sizes, starts)
    before = np.cumsum(sizes) - sizes
    # A group's place is the fraction of its stratum that is ahead of it. The seed breaks ties.
    half = 0.5 + scrambled(groups.strata[order[starts]], groups.seed) / 2.0**74
    places = (before + np.repeat(half - before[starts], counts)) / np.repeat(totals, counts)
    # Strata too small to be sure of a turn go first, but not so many that they skew the score.
    small = starts[(counts > 1) & (totals * wanted < sizes.sum())]
    places[small[np.argsort(places[small], kind="stable")[: max(2, math.ceil(wanted / 10))]]] *= -1
    places[starts + counts - 1] += 2
    places[barred[order]] += 4
    return order[np.argsort(places, kind="stable")], int(np.count_nonzero(places < 2))


def hold_out_groups(
    keys: Hashes, strata: Integers, share: float, options: LoadOptions, notes: list[str]
) -> tuple[Mask, SavedSplit]:
    """Hold out a stratified share of whole groups, of which there must be two or more, and record which.

    If an earlier run had some of these rows, its share is drawn again, without any row that it trained on.
    """
    asked, seed = held_out_count(len(keys), share), options.seed
    earlier = options.encoding.drawn if options.encoding else None
    if earlier and not np.isin(scrambled(keys, earlier.seed), _exceptions(earlier)).any():
        earlier = None
    if earlier and _may_have_trained(earlier, scrambled(keys, earlier.seed)).all():
        notes.append(
            "The earlier run may have trained on any of these rows, so validation flatters the model."
        )
        earlier = None
    if earlier:
        seed, share = earlier.seed, min(share, earlier.share)
    groups, wanted = RowGroups(keys, strata, seed), held_out_count(len(keys), share)
    if len(groups.draws) < 2:
        raise InputError("the rows to train on are all of one group, so there is no other to validate on")
    barred = _may_have_trained(earlier, groups.draws) if earlier else np.zeros(len(groups.draws), bool)
    order, eligible = _holdout_order(groups, wanted, barred)
    enough = 1 + int(np.searchsorted(np.cumsum(groups.sizes[order]), wanted))
    taken = np.zeros(len(order), bool)
    taken[order[: max(min(enough, eligible), 1)]] = True
    held_out = np.empty(len(keys), bool)
    held_out[groups.rows] = np.repeat(taken, groups.sizes)
    if earlier and held_out.sum() < asked:
        rows = counted(int(held_out.sum()), "row")
        notes.append(f"Held out {rows}, not {asked:,}, so that the earlier run trained on none of them.")
    return held_out, _saved_split(groups, taken, share)


def _saved_split(groups: RowGroups, taken: Mask, share: float) -> SavedSplit:
    """Held-out groups are nearly those with the lowest draws, so a limit and a few exceptions name them."""
    beyond = groups.draws[~taken & (groups.draws > np.uint64(share * 2**64))]
    limit = int(beyond[SPARE_GROUPS]) if len(beyond) > SPARE_GROUPS else 2**64 - 1
    exceptions = groups.draws[taken == (groups.draws > np.uint64(limit))].astype("<u8").tobytes()
    return SavedSplit(
        seed=groups.seed, share=share, limit=limit, exceptions=base64.b64encode(exceptions).decode()
    )


def _exceptions(drawn: SavedSplit) -> Hashes:
    return np.frombuffer(base64.b64decode(drawn.exceptions), "<u8")


def _may_have_trained(drawn: SavedSplit, draws: Hashes) -> Mask:
    """True for each group that the run trained on, and false for each that it held out."""
    barred: Mask = (draws > np.uint64(drawn.limit)) != np.isin(draws, _exceptions(drawn))
    return barred


def _sorting_order(hashes: Hashes) -> Integers:
    """A stable argsort, several times faster: nearly all of it is a sort with the places in the low bits."""
    low = np.uint64(2 ** len(hashes).bit_length() - 1)
    nearly = (np.sort(hashes & ~low | np.arange(len(hashes), dtype=np.uint64)) & low).view(np.int64)
    order: Integers = nearly[np.argsort(hashes[nearly], kind="stable")]
    return order


def _narrowed(small: Integers) -> Array:
    """Small whole numbers in the narrowest type, which NumPy sorts in linear time."""
    return small.astype(np.min_scalar_type(small.max()))


def _starts_of_runs(values: Array) -> Integers:
    return np.flatnonzero(np.concatenate([[True], values[1:] != values[:-1]]))
