"""Drawing folds: parts of a dataset, each of which is held out in turn.

Cross-validation trains a model for each fold, and an ensemble has a member for each.
"""

import base64

import numpy as np

from lockgrad_cli.data.encoding import Floats, Integers, SavedFolds
from lockgrad_cli.data.hashing import Hashes, scrambled
from lockgrad_cli.data.splitting import RowGroups

NO_FOLD = -1
"""The fold of a row that is never held out."""

_EXCEPTION = np.dtype([("draw", "<u8"), ("fold", "<u4")])


def deal_groups(keys: Hashes, strata: Integers, count: int, seed: int) -> tuple[Integers, SavedFolds]:
    """Each row's fold, and a record of them. The rows of one key share a fold, and each has every stratum.

    With fewer groups than `count`, each group is a fold.
    """
    groups = RowGroups(keys, strata, seed)
    count = min(count, len(groups.draws))
    # Dealing like cards, stratum after stratum and the largest groups first, evens out strata and sizes.
    kinds = groups.strata * (groups.sizes.max() + 1) - groups.sizes
    order = np.argsort(kinds, kind="stable")
    dealt = np.arange(len(order)) % count
    # Groups of one kind can swap folds. Lower draws take lower ones, which leaves few exceptions to save.
    folds = np.empty(len(order), np.int64)
    folds[order] = dealt[np.lexsort((dealt, kinds[order]))]
    differs = folds != _usual_folds(groups.draws, count)
    exceptions = np.rec.fromarrays([groups.draws[differs], folds[differs]], dtype=_EXCEPTION)
    by_row = np.empty(len(keys), np.int64)
    by_row[groups.rows] = np.repeat(folds, groups.sizes)
    return by_row, SavedFolds(count, seed, base64.b64encode(exceptions.tobytes()).decode())


def folds_as_saved(keys: Hashes, saved: SavedFolds) -> Integers:
    """Each row's fold in an earlier run. A row that the run did not have gets one at random."""
    draws = scrambled(keys, saved.seed)
    folds, exceptions = (
        _usual_folds(draws, saved.count),
        np.frombuffer(base64.b64decode(saved.exceptions), _EXCEPTION),
    )
    listed = np.isin(draws, exceptions["draw"])
    folds[listed] = exceptions["fold"][np.searchsorted(exceptions["draw"], draws[listed])]
    return folds


def _usual_folds(draws: Hashes, count: int) -> Integers:
    """Which of `count` equal parts of the range of hashes each draw lies in."""
    return ((draws >> np.uint64(32)) * np.uint64(count) >> np.uint64(32)).astype(np.int64)


def spans_of_time(times: Floats, count: int) -> Integers:
    """Each row's fold, of `count` spans that follow a first one of the same size, which has `NO_FOLD`.

    Equal times share a span, so few distinct times give fewer folds. Rows with no time have `NO_FOLD`.
    """
    known = ~np.isnan(times)
    _, codes, sizes = np.unique(times[known], return_inverse=True, return_counts=True)
    spans = min(count + 1, len(sizes))
    middles = (np.cumsum(sizes) - sizes / 2) / sizes.sum()
    # A span starts at the first time that lies mostly in it, as far as that leaves a time for every other.
    places = np.arange(1, spans)
    lags = np.searchsorted(middles, places / spans) - places
    starts = np.maximum.accumulate(lags.clip(0, len(sizes) - spans)) + places
    folds = np.full(len(times), NO_FOLD)
    folds[known] = np.searchsorted(starts, codes, side="right") - 1
    return folds
