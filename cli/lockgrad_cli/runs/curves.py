"""A metric over any number of steps, in bounded memory."""

import numpy as np
from numpy.typing import ArrayLike, NDArray

Floats = NDArray[np.float64]

CAPACITY = 2048


class Curve:
    """Keeps every point at first. Past CAPACITY it keeps the means over spans of steps, which double."""

    def __init__(self) -> None:
        self._span = 1
        self._sums: Floats = np.empty((3, 0))
        """Of the steps, of the values and of ones, for each span that holds a point."""

    def __len__(self) -> int:
        return int(self._sums.shape[1])

    def extend(self, steps: ArrayLike, values: ArrayLike) -> None:
        """Adds points at later steps. Values that are not finite are left out."""
        added = np.array([steps, values, np.ones_like(steps)], np.float64).reshape(3, -1)
        self._sums = np.concatenate([self._sums, added[:, np.isfinite(added[1])]], axis=1)
        if len(self) > CAPACITY:
            self._span, self._sums = _merge(self._sums, self._span, CAPACITY // 2)

    def points(self, limit: int = CAPACITY) -> tuple[Floats, Floats]:
        """At most `limit` steps and values, each the mean of as many neighbours as that takes."""
        sums = self._sums
        if len(self) > limit:
            sums = np.add.reduceat(sums, np.arange(limit) * len(self) // limit, axis=1)
        return sums[0] / sums[2], sums[1] / sums[2]


def _merge(sums: Floats, span: int, limit: int) -> tuple[int, Floats]:
    steps = sums[0] / sums[2]
    while np.ptp(steps) / span >= limit:
        span *= 2
    starts = np.flatnonzero(np.diff((steps - 1) // span, prepend=-np.inf))
    return span, np.add.reduceat(sums, starts, axis=1)


def spans_decades(values: Floats) -> bool:
    """Whether a log scale shows the values better than a linear one."""
    return bool(values.size and values.min() > 0 and values.max() / 30 > values.min())
