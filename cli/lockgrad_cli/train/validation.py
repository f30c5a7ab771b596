"""A model's metrics on rows that it does not train on, and the baseline to hold them against.

The baseline ignores its inputs: it always predicts the training rows' commonest class, or their mean.
"""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence

import numpy as np

from lockgrad.core.context import default_float, no_grad
from lockgrad.core.random import keyed
from lockgrad.core.tensor import Tensor
from lockgrad.ir.dtypes import Array
from lockgrad.step import Settings, Step
from lockgrad_cli.data import Encoding, Split, Task
from lockgrad_cli.train.batches import DataLoader, Tensors
from lockgrad_cli.train.objectives.base import Objective

_BLOCK_VALUES = 1 << 20


class Validator:
    """Evaluates an objective on a split, with no dropout and with batch norm's running statistics.

    Each metric is a mean over the rows, whatever the size of the batches. Prebatched data has no size.
    """

    def __init__(
        self, objective: Objective, split: Split, settings: Settings, batch_size: int | None, seed: int
    ) -> None:
        self._objective, self._seed, self._dtype = objective.for_split(split), seed, objective.model.dtype
        self.loader = DataLoader(split, objective.fields, dtype=self._dtype, batch_size=batch_size)
        self.step = Step(self._eval_step, settings)

    def run(self) -> dict[str, float]:
        """One pass over the split. Returns the metrics by their names."""
        sums: dict[str, float] = defaultdict(float)
        count = 0
        for rows in self.loader.sampler.first_epoch():
            with np.errstate(all="ignore"):
                for name, means in self.step.many(self.loader.inputs(rows)).items():
                    sums[name] += float(means.sum(dtype=np.float64)) * rows.shape[1]
            count += rows.size
        return self._objective.finish_metrics({name: total / count for name, total in sums.items()})

    def _eval_step(self, /, **inputs: Tensor) -> Tensors:
        self._objective.model.module.eval()
        # Training counts its steps from 1, so the random numbers of step 0 are none of its own.
        with default_float(self._dtype), no_grad(), keyed(self._seed, 0):
            (batch,) = self.loader.batches(inputs)
            return self._objective.eval_step(batch.fields)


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
