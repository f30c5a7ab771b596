"""Length buckets: the few lengths that batches of sequences are padded to, each a shape to compile."""

from collections.abc import Sequence

import numpy as np

from lockgrad.ir.dtypes import Array

MOST_BUCKETS = 4

_MULTIPLE = 8  # of tokens, which fills a vector register
_LEAST_SAVING = 0.1  # of the tokens in an epoch; a bucket that saves fewer is not worth compiling


def padded_lengths(masks: Sequence[Array], rows: Array, most: int) -> Array | None:
    """By row number, the length of its bucket, among up to `most` that suit `rows`. None without masks."""
    if not masks:
        return None
    lengths = np.max([mask.sum(axis=1) for mask in masks], axis=0)
    buckets = choose_buckets(lengths[rows], most, longest=max(mask.shape[1] for mask in masks))
    padded: Array = buckets[np.searchsorted(buckets, lengths)]
    return padded


def choose_buckets(lengths: Array, most: int, longest: int) -> Array:
    """Up to `most` lengths in rising order, ending with `longest`. Each in turn spares the most padding."""
    rounded = np.minimum(-(-lengths.clip(1) // _MULTIPLE) * _MULTIPLE, longest)
    choices, counts = np.unique(rounded, return_counts=True)
    up_to, buckets = counts.cumsum(), np.array([longest])
    while len(buckets) < most:
        places = np.searchsorted(buckets, choices)
        in_shorter_buckets = np.append(0, up_to)[np.searchsorted(places, places)]
        savings = (up_to - in_shorter_buckets) * (buckets[places] - choices)
        if savings.max() < _LEAST_SAVING * (counts @ buckets[places]):
            break
        buckets = np.sort(np.append(buckets, choices[savings.argmax()]))
    return buckets
