"""A model's metrics on rows that it does not train on, and the baseline to hold them against."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence

import numpy as np

from lockgrad.core.context import default_float, no_grad
from lockgrad.core.random import keyed
from lockgrad.core.tensor import Tensor
from lockgrad.ir.dtypes import FLOAT64, Array, Spec
from lockgrad.step import Settings, Step
from lockgrad_cli.config import JobConfig
from lockgrad_cli.data import Encoding, Split, Task
from lockgrad_cli.model import Gan, Model, Predictor
from lockgrad_cli.train.batches import Fields, batching
from lockgrad_cli.train.objectives.base import discriminator_loss, judged, supervised_loss


class Validator:
    """Passes over a split with no dropout, and with batch norm's running statistics.

    Each metric is a mean over the rows, so the size of the batches does not count. A row whose class
    training lacks, which has a negative number, counts as wrong and has the loss of an even guess.
    """

    def __init__(
        self, config: JobConfig, model: Model, encoding: Encoding, split: Split, settings: Settings
    ) -> None:
        self._config, self._model, self._encoding = config, model, encoding
        self.order, self.feed = batching(
            split,
            fields_read(config, model, encoding),
            dtype=config.dtype,
            batch_size=None if encoding.prebatched else config.data.validation_batch_size,
        )
        target = self.feed.arrays.get(encoding.target or "")
        self._has_unseen = encoding.task is not Task.VALUES and target is not None and target.min() < 0
        self.step = Step(self._measure, settings)

    @property
    def metric_names(self) -> list[str]:
        return metric_names(self._config, self._encoding)

    def examples(self) -> list[dict[str, Spec]]:
        """The inputs of each shape of step that a pass takes."""
        return [
            self.feed.example(width) for width in dict.fromkeys((self.order.width, self.order.last_width))
        ]

    def run(self) -> dict[str, float]:
        """The metrics by their names. `rmse` is in the target's own units."""
        sums: dict[str, float] = defaultdict(float)
        done = count = 0
        while done < self.order.steps_per_epoch:
            rows = self.order.following(done, self.order.steps_per_epoch - done)
            with np.errstate(all="ignore"):
                for name, means in self.step.many(self.feed.series(rows)).items():
                    sums[name] += float(means.sum(dtype=np.float64)) * rows.shape[1]
            done, count = done + len(rows), count + rows.size
        metrics = {name: sums[name] / count for name in self.metric_names}
        if "rmse" in metrics:
            metrics["rmse"] = math.sqrt(metrics["rmse"]) * self._encoding.target_deviation
        return metrics

    def _measure(self, /, **inputs: Tensor) -> dict[str, Tensor]:
        """One batch's means. That of `rmse` is still squared."""
        self._model.module.eval()
        # Training counts its steps from 1, so these draws are none of its own.
        with default_float(self._config.dtype), no_grad(), keyed(self._config.seed, 0):
            (batch,) = self.feed.batches(inputs)
            if isinstance(self._model, Gan):
                return _gan_losses(self._model, batch.fields)
            return self._predictor_metrics(self._model, batch.fields)

    def _predictor_metrics(self, model: Predictor, fields: Fields) -> dict[str, Tensor]:
        loss, target = self._config.loss, self._encoding.target
        assert loss is not None
        output = model(fields)
        if target is not None and self._has_unseen:
            seen = fields[target].reshape(*output.shape[:-1], -1) >= 0
            fields = fields | {target: fields[target].where(fields[target] >= 0, 0)}
            hits = _hits(self._encoding.task, output, fields[target]).astype(FLOAT64)
            return {
                "loss": supervised_loss(loss, output.where(seen, 0), fields, target),
                "accuracy": hits.where(seen.reshape(hits.shape), 0).mean(),
            }
        value = supervised_loss(loss, output, fields, target)
        if target is None or not loss.needs_target:
            rows = len(output if output.shape else next(iter(fields.values())))
            return {"loss": value if loss.averages else value / rows}
        if self._encoding.task is Task.VALUES:
            return {"loss": value, "rmse": ((output - fields[target].reshape(output.shape)) ** 2).mean()}
        return {
            "loss": value,
            "accuracy": _hits(self._encoding.task, output, fields[target]).astype(FLOAT64).mean(),
        }


def validation_period(config: JobConfig, steps_per_epoch: int) -> int:
    """The steps from one validation to the next."""
    return config.train.validate_every or steps_per_epoch


def metric_names(config: JobConfig, encoding: Encoding) -> list[str]:
    """What a `Validator` of the job measures."""
    if config.loss is None:
        return ["d_loss", "g_loss"]
    if not config.loss.needs_target:
        return ["loss"]
    return ["loss", "rmse" if encoding.task is Task.VALUES else "accuracy"]


def fields_read(config: JobConfig, model: Model, encoding: Encoding) -> set[str]:
    """The fields that the model and its loss read."""
    needs_target = config.loss is not None and config.loss.needs_target
    return {*model.fields, encoding.target} if needs_target and encoding.target else set(model.fields)


def _gan_losses(model: Gan, fields: Fields) -> dict[str, Tensor]:
    samples = model.generate(model.noise(fields), fields)
    return {
        "d_loss": discriminator_loss(model, samples, fields),
        "g_loss": judged(model, samples, fields, real=True),
    }


def _hits(task: Task, logits: Tensor, target: Tensor) -> Tensor:
    """Where the likeliest class is the target's."""
    if task is Task.BINARY:
        guess, truth = logits > 0, target.reshape(logits.shape) > 0.5
    else:
        holds_weights = target.shape == logits.shape
        guess, truth = (
            logits.argmax(),
            target.argmax() if holds_weights else target.reshape(logits.shape[:-1]),
        )
    hits: Tensor = guess == truth
    return hits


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
