"""Batches: `BatchSampler` says which rows each step sees, and `DataLoader` gets them into the step."""

import math
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass

import numpy as np

from lockgrad.core.random import RandomStream, drawing_from, permutations
from lockgrad.core.tensor import Tensor, take
from lockgrad.errors import ArgumentError
from lockgrad.ir.dtypes import INT64, Array, Spec
from lockgrad.nn import BatchNorm, Module
from lockgrad.step import Indexed
from lockgrad_cli.data import Split
from lockgrad_cli.model.build import Model, in_precision

Tensors = dict[str, Tensor]
StepInputs = dict[str, Array | Indexed]
"""The inputs of several steps in a row, as `Step.many` takes them."""

# Small data has an epoch every few steps, so the row numbers of several epochs are made at once.
_ROWS_LAID_OUT = 1 << 16


def part_sizes(total: int, width: int, even: bool) -> Array:
    """How `total` rows are cut into parts of up to `width`, the widest first. There are at most two sizes.

    All but the last are full, unless they are `even`: then they differ by one row at most, and with a
    `width` of two, a row that would be alone joins the first part.
    """
    width = min(width, total)
    count = -(-total // width)
    if not even:
        return np.minimum(total - width * np.arange(count), width)
    if width > 1:
        count = max(min(count, total // 2), 1)
    return total // count + (np.arange(count) < total % count)


class BatchSampler:
    """The row numbers of each step, about `width` of them. With a seed, each epoch has its own shuffle."""

    def __init__(self, rows: Array, width: int, seed: int | None, even: bool = False) -> None:
        widths = part_sizes(len(rows), width, even)
        self.steps_per_epoch = len(widths)
        self.width, self.last_width = int(widths[0]), int(widths[-1])
        self.wide_steps = int(np.count_nonzero(widths == self.width))
        """How many of an epoch's first steps have `width` rows. The others have `last_width`."""
        self._rows = rows
        self._seed = seed
        self._first_epoch = 0
        self._epochs = np.empty((0, len(rows)), INT64)

    def following(self, done: int, limit: int) -> Array:
        """The row numbers of the steps after `done`, as [steps, width]: up to `limit` steps of one width."""
        epoch, position = divmod(done, self.steps_per_epoch)
        epochs = self._from_epoch(epoch)
        if self.last_width == self.width:
            return epochs.reshape(-1, self.width)[position : position + limit]
        wide_rows = self.wide_steps * self.width
        if position < self.wide_steps:
            return epochs[0, :wide_rows].reshape(-1, self.width)[position : position + limit]
        return epochs[0, wide_rows:].reshape(-1, self.last_width)[position - self.wide_steps :][:limit]

    def first_epoch(self, limit: int | None = None) -> Iterator[Array]:
        """One pass over the rows, as `following` gives them: up to `limit` steps at a time."""
        done = 0
        while left := self.steps_per_epoch - done:
            yield (rows := self.following(done, min(left, limit or left)))
            done += len(rows)

    def _from_epoch(self, epoch: int) -> Array:
        if not 0 <= epoch - self._first_epoch < len(self._epochs):
            count = max(1, _ROWS_LAID_OUT // len(self._rows))
            self._first_epoch, self._epochs = epoch, self._lay_out(np.arange(epoch, epoch + count))
        return self._epochs[epoch - self._first_epoch :]

    def _lay_out(self, epochs: Array) -> Array:
        if self._seed is None:
            return np.tile(self._rows, (len(epochs), 1))
        return self._rows[permutations(len(self._rows), self._seed, epochs)]


@dataclass(frozen=True, eq=False)
class Batch:
    """The rows that go through the network at once. A step has several if it accumulates gradients."""

    fields: Tensors
    share: float
    """The fraction of the step's rows that it holds."""
    random: RandomStream
    """Gives each row the random numbers that it would get if the step were one batch."""

    def run(self, function: Callable[[Tensors], Tensor]) -> Tensor:
        with drawing_from(self.random):
            return function(self.fields)


class DataLoader:
    """Turns row numbers into a step's inputs, and within the step turns those inputs into batches.

    The step holds the named fields whole and gathers its own rows, so its one input is `rows`. Prebatched
    data has no `batch_size`: there a row is a whole batch, which is an input that is read where it lies.
    """

    def __init__(
        self,
        split: Split,
        names: Collection[str],
        *,
        dtype: str,
        batch_size: int | None,
        accumulate: int = 1,
        seed: int | None = None,
        even: bool = False,
    ) -> None:
        self.sampler = BatchSampler(split.rows, (batch_size or 1) * accumulate, seed, even)
        self.batch_size, self._even, self._dtype = batch_size, even, dtype
        # A model that reads no field is still stepped once for each batch.
        self._arrays = {name: array for name, array in split.fields.items() if name in names} or split.fields
        if batch_size:
            self._whole = {name: Tensor(each, name=name, copy=False) for name, each in self._arrays.items()}

    def inputs(self, rows: Array) -> StepInputs:
        """The inputs of the steps that have these row numbers, given as [steps, width]."""
        if self.batch_size:
            return {"rows": rows}
        keys = self._prebatched_keys(rows.shape[1])
        return {key: Indexed(array, rows[:, part], lasting=True) for key, array, part in keys}

    def example_inputs(self) -> list[dict[str, Spec]]:
        """The inputs of each shape of step in an epoch, the one with more rows first."""
        widths = dict.fromkeys((self.sampler.width, self.sampler.last_width))
        if self.batch_size:
            return [{"rows": Spec((width,), INT64)} for width in widths]
        return [
            {key: Spec(array.shape[1:], array.dtype) for key, array, _ in self._prebatched_keys(width)}
            for width in widths
        ]

    def batches(self, inputs: Tensors, seed: Tensor | int = 0, step: Tensor | int = 0) -> list[Batch]:
        """One step's batches, whose random numbers follow from `seed` and `step`."""
        batches, start = [], 0
        if self.batch_size:
            rows = inputs["rows"]
            for size in part_sizes(len(rows), self.batch_size, self._even).tolist():
                part = rows[start : start + size]
                fields = {name: self._field(name, take(whole, part)) for name, whole in self._whole.items()}
                batches.append(Batch(fields, size / len(rows), RandomStream(seed, step, first_row=start)))
                start += size
            return batches
        count = len(inputs) // len(self._arrays)
        # The fields need not share a first axis. The longest keeps the batches' random numbers apart.
        size = max(array.shape[1] if array.ndim > 1 else 1 for array in self._arrays.values())
        for index in range(count):
            fields = {name: self._field(name, inputs[f"{name}[{index}]"]) for name in self._arrays}
            batches.append(Batch(fields, 1 / count, RandomStream(seed, step, first_row=index * size)))
        return batches

    def _field(self, name: str, values: Tensor) -> Tensor:
        field = in_precision(values, self._dtype)
        field.name = name
        return field

    def _prebatched_keys(self, width: int) -> list[tuple[str, Array, int]]:
        """For each input of a step of so many batches: its name, its field's array and its batch."""
        arrays = self._arrays.items()
        return [(f"{name}[{part}]", array, part) for part in range(width) for name, array in arrays]


def wants_even_batches(model: Model, given: bool | None, batch_size: int | None) -> bool:
    """Batch norm learns noise from a batch of very few rows, so it asks for even batches by default."""
    if given and batch_size is None:
        raise ArgumentError("train.even_batches", "cannot regroup prebatched data; remove this key")
    if given is False or batch_size is None:
        return False
    for built in model.layers:
        if _uses_batch_statistics(built.module) and batch_size * math.prod(built.shape[2:]) == 1:
            problem = f"is 1, and batch norm (`{built.name}`) cannot measure the spread of one row"
            raise ArgumentError("data.batch_size", f"{problem}; raise it, or use `layer_norm`")
    return given or any(map(_uses_batch_statistics, [model.module, *model.module.named_modules().values()]))


def _uses_batch_statistics(module: Module | None) -> bool:
    return isinstance(module, BatchNorm) and not module.frozen
