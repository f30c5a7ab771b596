"""The baseline of a score: what a model that ignores its inputs would get.

It always predicts the commonest class of the training rows, or their mean.
"""

import math
from collections.abc import Iterator, Sequence

import numpy as np

from lockgrad.core.dtypes import Array
from lockgrad_cli.data import Encoding, Split, Task

_BLOCK_VALUES = 1 << 20


def baseline_guess(encoding: Encoding, split: Split) -> list[float]:
    """For each column of the encoded target, its mean in these rows or the number of its commonest class."""
    if encoding.task is Task.CLASSES:
        size = len(encoding.classes or ())
        counts = sum(np.bincount(block[block >= 0], minlength=size) for block in _truths(encoding, split))
        return [int(np.argmax(counts))]
    sums, sizes = zip(*((block.sum(axis=0), len(block)) for block in _truths(encoding, split)), strict=True)
    means = np.sum(sums, axis=0) / sum(sizes)
    return [int(mean > 0.5) if encoding.task is Task.BINARY else float(mean) for mean in means]


def baseline_metrics(encoding: Encoding, guess: Sequence[float], split: Split) -> dict[str, float]:
    """The `accuracy`, or the `rmse` in the target's own units, of predicting `guess` for each of the rows."""
    total, count = 0.0, 0
    for block in _truths(encoding, split):
        total += float(np.sum((block - guess) ** 2 if encoding.task is Task.VALUES else block == guess))
        count += block.size
    if encoding.task is Task.VALUES:
        return {"rmse": math.sqrt(total / count) * encoding.target_deviation}
    return {"accuracy": total / count}


def _truths(encoding: Encoding, split: Split) -> Iterator[Array]:
    """The target's values or class numbers as [cases, columns], in blocks: it may be larger than memory.

    A class that training lacks has a negative number, which no guess equals.
    """
    assert encoding.target is not None
    target = split.fields[encoding.target]
    row_shape = target.shape[1 + encoding.prebatched :]
    rows = max(1, _BLOCK_VALUES // target[0].size)
    for start in range(0, len(split), rows):
        block = target[split.rows[start : start + rows]].reshape(-1, row_shape[-1] if row_shape else 1)
        if encoding.task is Task.VALUES:
            yield block.astype(np.float64)
        elif encoding.task is Task.BINARY:
            yield np.where(block < 0, -1, block > 0.5)
        else:
            holds_weights = block.dtype.kind == "f" and row_shape
            yield (block.argmax(axis=1) if holds_weights else block).astype(np.int64).reshape(-1, 1)
