"""A model's metrics on rows that it does not train on, and the baseline to hold them against.

The baseline ignores its inputs: it always predicts the training rows' commonest class, or their mean.
"""

import contextlib
import functools
import math
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence

import numpy as np

from lockgrad.core.context import default_float, no_grad
from lockgrad.core.tensor import Tensor
from lockgrad.ir.dtypes import Array
from lockgrad.optim.averaging import WeightAverage
from lockgrad.step import Settings, Step
from lockgrad_cli.data import Encoding, Split, Task
from lockgrad_cli.data.encoding import Head
from lockgrad_cli.train.batches import DataLoader, Tensors
from lockgrad_cli.train.buckets import longest_first
from lockgrad_cli.train.metrics import case_weights, make_scorer, truths
from lockgrad_cli.train.objectives.base import OUTPUT, TARGET, WEIGHTS, Objective

_BLOCK_VALUES = 1 << 20


class Validator:
    """Evaluates an objective on a split, with no dropout and with batch norm's running statistics.

    No metric depends on the size of the batches. Prebatched data has no size. `scores` picks among the
    metrics of the objective's scorer, and `threshold` is the probability from which a row is a yes.
    With an `average`, its weights stand in for the model's.
    """

    def __init__(
        self,
        objective: Objective,
        split: Split,
        settings: Settings,
        batch_size: int | None,
        seed: int,
        scores: Collection[str] | None = None,
        threshold: float | None = None,
        average: WeightAverage | None = None,
    ) -> None:
        self._weights = average.applied if average else contextlib.nullcontext
        self._objective, self._seed, self._dtype = objective.for_split(split), seed, objective.model.dtype
        self._new_scorer = functools.partial(objective.scorer, scores, threshold)
        pretrained = objective.model.encoding is not None
        self.loader = DataLoader(
            longest_first(split, objective.masks.values()) if pretrained else split,
            objective.fields,
            dtype=self._dtype,
            batch_size=batch_size,
            masks=objective.masks,
            pretrained=pretrained,
            numbered=objective.validates_with_noise,
        )
        self.step = Step(self._eval_step, settings)

    def run(self) -> dict[str, float]:
        """One pass over the split. Returns the metrics by their names."""
        sums: dict[str, float] = defaultdict(float)
        count, scorer = 0, self._new_scorer()
        results = self.step.trace(**self.loader.example_inputs()[0]).outputs.values()
        with np.errstate(all="ignore"):
            limit = math.ceil(_BLOCK_VALUES / max(result.spec.size for result in results))
            for rows in self.loader.sampler.first_epoch(limit):
                found = self.step.many(self.loader.inputs(rows))
                if scorer:
                    scorer.add(found.pop(OUTPUT), found.pop(TARGET), found.pop(WEIGHTS, None))
                for name, means in found.items():
                    sums[name] += float(means.sum(dtype=np.float64)) * rows.shape[1]
                count += rows.size
            scores = scorer.result() if scorer else {}
        metrics = self._objective.finish_metrics({name: total / count for name, total in sums.items()})
        return metrics | {name: value for name, value in scores.items() if name not in metrics}

    def _eval_step(self, /, **inputs: Tensor) -> Tensors:
        self._objective.model.module.eval()
        # Training counts its steps from 1, so the random numbers of step 0 are none of its own.
        with default_float(self._dtype), no_grad(), self._weights():
            (batch,) = self.loader.batches(inputs, self._seed, step=0)
            results = batch.run(self._objective.eval_step)
            if (scorer := self._new_scorer()) and not scorer.reads_logits:
                results[OUTPUT] = results[OUTPUT].argmax()  # A language model's logits stay in the step.
            return results


def baseline_guess(encoding: Encoding, split: Split) -> list[float]:
    """For each column of the encoded target, its mean in these rows or the number of its commonest class."""
    if encoding.heads:
        return [
            each for head in encoding.heads for each in baseline_guess(head.encoding, _having(head, split))
        ]
    sums, total = np.zeros(encoding.output_width or 1), 0.0
    for target, row_weights in _target_blocks(encoding, split):
        truth = truths(encoding, target)
        weights = case_weights(row_weights, len(truth))
        if encoding.task is Task.CLASSES:
            known = (truth[:, 0] >= 0) & (truth[:, 0] != encoding.ignore_index)
            sums = sums + np.bincount(truth[known, 0], weights[known], len(sums))
        else:
            sums = sums + (truth * weights[:, None]).sum(axis=0)
        total += weights.sum()
    if encoding.task is Task.CLASSES:
        return [int(sums.argmax())]
    return [int(mean > 0.5) if encoding.task is Task.BINARY else float(mean) for mean in sums / total]


def _having(head: Head, split: Split) -> Split:
    """The rows of a split that have one of several targets, with that target alone."""
    assert head.encoding.target is not None
    cells = split.fields[head.encoding.target][:, head.column]
    return Split(split.fields | {head.encoding.target: cells}, split.rows[~np.isnan(cells[split.rows])])


def baseline_metrics(
    encoding: Encoding,
    guess: Sequence[float],
    split: Split,
    names: Collection[str] | None = ("accuracy", "rmse"),
) -> dict[str, float]:
    """The metrics of predicting `guess` for each row: those of `names` that the target has, or all."""
    scorer = make_scorer(encoding, names)
    for target, weights in _target_blocks(encoding, split):
        scorer.add_constant(np.array(guess), target, weights)
    return scorer.result()


def _target_blocks(encoding: Encoding, split: Split) -> Iterator[tuple[Array, Array | None]]:
    """The split's target and its rows' weights, in blocks: the target may be larger than memory."""
    assert encoding.target is not None
    target = split.fields[encoding.target]
    count = max(1, _BLOCK_VALUES // target[0].size)
    for start in range(0, len(split), count):
        rows = split.rows[start : start + count]
        weights = split.fields[encoding.weight][rows] if encoding.weight else None
        yield encoding.target_cases(split.fields, rows), weights
