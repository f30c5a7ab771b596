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
TIME_NAME = re.compile(
    r"(?i)(^|[\W_])(age|year|quarter|month|week|day|hour|minute|second|time|period)s?($|[\W_])"
)
YEARS = (1700, 2100)
FEWEST_TO_JUDGE = 20
# A shorter run of consecutive numbers is often an age, a rank or a distance.
LONGEST_MEASURED_RUN = 150
# Measurements of which this many pairs should tie by chance have no tie less than one time in a million.
UNLIKELY_TIES = 15


def are_whole(values: NDArray[np.float64]) -> bool:
    """Whether all that are not blank are whole. Most columns of fractions show one at once."""
    return not any((part > np.floor(part)).any() for part in (values[:64], values))


def is_run(name: str, values: NDArray[np.float64]) -> bool:
    """Whether whole numbers that never repeat fill half of their range, and are no years or days."""
    return _may_count(name, values) and bool(np.ptp(values) < 2 * len(values))


def _may_count(name: str, values: NDArray[np.float64]) -> bool:
    are_years = YEARS[0] <= values.min() and values.max() <= YEARS[1]
    return len(values) >= FEWEST_TO_JUDGE and not are_years and not TIME_NAME.search(name)


def counts_rows(name: str, values: NDArray[np.float64], target: NDArray[np.float64] | None = None) -> bool:
    """Whether whole numbers that never repeat were handed out to the rows one by one.

    A long run was. Others were if they lie too close to have missed a tie by chance, and also put the target
    in order, as the row numbers of a file that was sorted by it do. `target` is its values or class numbers.
    """
    count, is_dense = len(values), is_run(name, values)
    if is_dense and count > LONGEST_MEASURED_RUN:
        return True
    ties = count**2 / (2 * (np.ptp(values) + 1))
    if target is None or not (is_dense or (ties >= UNLIKELY_TIES and _may_count(name, values))):
        return False
    order = np.argsort(values)
    order = order[~np.isnan(target[order])]
    steps = np.diff(target[order])
    slopes = steps / np.diff(values[order])
    if not steps.any() or np.allclose(slopes, slopes[0], atol=0):  # a constant, or a formula of the column
        return False
    # A few rows of a run may have been added after the sorting.
    out_of_place = count // 20 if is_dense else 0
    distinct = len(np.unique(target[order]))
    is_in_blocks = distinct <= count / 5 and np.count_nonzero(steps) < distinct + out_of_place
    is_monotonic = min((steps < 0).sum(), (steps > 0).sum()) <= (out_of_place if distinct > count / 5 else 0)
    return bool(is_in_blocks or is_monotonic)
