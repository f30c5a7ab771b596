"""Finding the values of a column that would ruin its scaling."""

import numpy as np

from lockgrad.ir.dtypes import Array

# Next to a value this many deviations away, float32 has three digits left to tell the others apart.
_WILD_DEVIATIONS = 10_000
_MOST_WILD_VALUES, _MOST_WILD_SHARE = 3, 0.05


def without_wild(values: Array) -> Array:
    """The values, but for a few different ones that are vastly far from the rest, such as a code 999999999.

    Each different value counts once, so such a code is found however many rows have it.
    """
    distinct = np.unique(values)
    if len(distinct) < 3:
        return values
    distances = np.abs(distinct - distinct[len(distinct) // 2])
    tame = distinct[distances <= _WILD_DEVIATIONS * np.median(distances)]
    if not 0 < len(distinct) - len(tame) <= max(_MOST_WILD_VALUES, _MOST_WILD_SHARE * len(distinct)):
        return values
    kept: Array = values[(values >= tame[0]) & (values <= tame[-1])]
    return kept
