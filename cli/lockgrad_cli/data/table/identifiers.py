"""Telling a column of whole numbers that identifies the rows from one that measures something."""

import re

import numpy as np
from numpy.typing import NDArray

ID_NAME = re.compile(
    r"(?i:(^|[\W_])(id|uuid|guid|key|sku)$|^id[\W_]"
    r"|^(user|item|movie|row|customer|product)id$)|[a-z]I[dD]$"
)
ROW_NAME = re.compile(
    r"(?i)#|index|idx|rows?|row.?(names?|num.*)|(.*[\W_])?(no|nr|number|code)\.?|serial|record|mrn"
    r"|n[°º]|n[uú]m[eé]ro|.*nummer|c[oó]digo|codice|kod|№|номер|код|.*(番号|编号|編號|序号|번호)"
    r"|unnamed_1|unnamed: \d+|__index_level_\d+__"
)
YEARS = (1700, 2100)
FEWEST_TO_JUDGE = 50
FEWEST_TO_JUDGE_BY_TARGET = 20
# Measurements of which this many pairs should tie by chance have no tie one time in twenty.
UNLIKELY_TIES = 3


def are_whole(values: NDArray[np.float64]) -> bool:
    """Whether all that are not blank are whole. Most columns of fractions show one at once."""
    return not any((part > np.floor(part)).any() for part in (values[:64], values))


def counts_rows(values: NDArray[np.float64], target: NDArray[np.float64] | None = None) -> bool:
    """Whether these whole numbers, of which no two are equal, were handed out to the rows one by one.

    Measurements tie by chance once they crowd their range. So numbers that fill half of theirs are a
    counter, unless they are years. With wider gaps they are one only if they also put the target in
    perfect order, as the row numbers of a file that was sorted by it do. `target` holds the target's
    values or class numbers.
    """
    count, low, high = len(values), values.min(), values.max()
    if YEARS[0] <= low and high <= YEARS[1]:
        return False
    room = high - low + 1
    if count >= FEWEST_TO_JUDGE and room <= 2 * count:
        return True
    if target is None or count < FEWEST_TO_JUDGE_BY_TARGET or count**2 / (2 * room) < UNLIKELY_TIES:
        return False
    order = np.argsort(values)
    order = order[~np.isnan(target[order])]
    steps = np.diff(target[order])
    if not steps.any():
        return False
    slopes = steps / np.diff(values[order])
    if np.allclose(slopes, slopes[0], atol=0):  # the target is worked out from the column
        return False
    distinct = len(np.unique(target[order]))
    is_in_runs = np.count_nonzero(steps) == distinct - 1 and distinct <= count / 5
    return bool(is_in_runs or (steps >= 0).all() or (steps <= 0).all())
