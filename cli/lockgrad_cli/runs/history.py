"""A run's logged metrics as curves of bounded size, which can follow a log as it grows."""

import contextlib
import itertools
import os
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

import numpy as np
from numpy.typing import ArrayLike, NDArray

from lockgrad_cli.runs.metrics import VALIDATION_MARK, LogLine, metrics_of, parse_lines

Floats = NDArray[np.float64]

CAPACITY = 2048
# A log grows by megabytes a second. Of a long one, each point of a curve needs only a sample.
_SAMPLE_BYTES = 2048


class Curve:
    """A metric against the step. Past CAPACITY points, it keeps means over ever longer spans of steps."""

    def __init__(self) -> None:
        self._span = 1
        self._sums: Floats = np.empty((3, 0))
        """A column for each span that holds a point: the sum of its steps, of its values, and their count."""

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


class History:
    """The curves in a metrics.jsonl, which a running job may still be writing."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self.curves: dict[str, Curve] = {}
        """`lr`, the losses and the validation metrics, by name."""
        self._offset = 0
        self._ending = b""
        self.refresh()

    def refresh(self) -> None:
        """Takes in the lines that have been logged since the last call."""
        with contextlib.suppress(FileNotFoundError), self._path.open("rb") as file:
            file.seek(self._offset - len(self._ending))
            if file.read(len(self._ending)) != self._ending:
                # A resumed run has cut the log back.
                self.curves, self._offset, self._ending = {}, 0, b""
            self._add(parse_lines(b"".join(map(_sample, self._new_blocks(file)))))

    def _new_blocks(self, file: BinaryIO) -> Iterator[bytes]:
        end = file.seek(0, os.SEEK_END)
        size = max(_SAMPLE_BYTES, (end - self._offset) // CAPACITY)
        while self._offset < end:
            file.seek(self._offset)
            text = file.read(size) + file.readline()
            whole = text[: text.rfind(b"\n") + 1]
            if not whole:
                return
            self._offset += len(whole)
            self._ending = whole[-_SAMPLE_BYTES:]
            yield whole

    def _add(self, lines: list[LogLine]) -> None:
        for name in metrics_of(dict.fromkeys(itertools.chain.from_iterable(lines))):
            holding = [line for line in lines if isinstance(line.get(name), float | int)]
            curve = self.curves.setdefault(name, Curve())
            curve.extend([line["step"] for line in holding], [line[name] for line in holding])


def _sample(block: bytes) -> bytes:
    """The block's first lines, and all of its validations."""
    end = block.find(b"\n", _SAMPLE_BYTES) + 1 or len(block)
    kept = [block[:end]]
    while (mark := block.find(VALIDATION_MARK, end)) >= 0:
        end = block.find(b"\n", mark) + 1
        kept.append(block[block.rfind(b"\n", 0, mark) + 1 : end])
    return b"".join(kept)
