"""Length buckets: the few lengths that batches of sequences are padded to, each a shape to compile."""

from collections.abc import Collection, Sequence

import numpy as np

from lockgrad.ir.dtypes import Array
from lockgrad_cli.data import Split

MOST_BUCKETS, MOST_PRETRAINED_BUCKETS = 4, 8

_MULTIPLE = 8  # of tokens, which fills a vector register
_LEAST_SAVING = 0.1  # of the tokens in an epoch; a bucket that saves fewer is not worth compiling
# A pretrained model takes about as long over this many tokens as it takes to compile one more shape.
_LEAST_PRETRAINED_SAVING = 4000


def padded_lengths(
    masks: Sequence[Array], rows: Array, most: int | None, pretrained: bool = False
) -> Array | None:
    """By row number, the length of its bucket, among up to `most` that suit `rows`. None without masks."""
    if not masks:
        return None
    lengths = _lengths(masks)
    longest = min(int(_rounded(lengths).max()), max(mask.shape[1] for mask in masks))
    if pretrained:
        most = most or MOST_PRETRAINED_BUCKETS
        buckets = choose_buckets(lengths[rows], most, longest, _LEAST_PRETRAINED_SAVING)
    else:
        buckets = choose_buckets(lengths[rows], most or MOST_BUCKETS, longest)
    padded: Array = buckets[np.searchsorted(buckets, lengths)]
    return padded


def longest_first(split: Split, masks: Collection[str]) -> Split:
    """The split with its longest rows first, so that batches taken in turn need little padding."""
    if not masks:
        return split
    lengths = _lengths([split.fields[mask] for mask in masks])[split.rows]
    return Split(split.fields, split.rows[np.argsort(-lengths, kind="stable")])


def choose_buckets(lengths: Array, most: int, longest: int, least_saving: int | None = None) -> Array:
    """Up to `most` lengths in rising order, ending with `longest`. Each in turn spares the most padding.

    That must be `least_saving` tokens or more; by default, a share of them all.
    """
    rounded = np.minimum(_rounded(lengths), longest)
    choices, counts = np.unique(rounded, return_counts=True)
    up_to, buckets = counts.cumsum(), np.array([longest])
    while len(buckets) < most:
        places = np.searchsorted(buckets, choices)
        in_shorter_buckets = np.append(0, up_to)[np.searchsorted(places, places)]
        savings = (up_to - in_shorter_buckets) * (buckets[places] - choices)
        if savings.max() < (least_saving or _LEAST_SAVING * (counts @ buckets[places])):
            break
        buckets = np.sort(np.append(buckets, choices[savings.argmax()]))
    return buckets


def _lengths(masks: Sequence[Array]) -> Array:
    lengths: Array = np.max([mask.sum(axis=1) for mask in masks], axis=0)
    return lengths


def _rounded(lengths: Array) -> Array:
    rounded: Array = -(-lengths.clip(1) // _MULTIPLE) * _MULTIPLE
    return rounded
