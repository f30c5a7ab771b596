"""Which rows each step sees, and how they reach the step."""

from collections.abc import Collection, Mapping
from typing import NamedTuple

import numpy as np

from lockgrad.core.random import permutations
from lockgrad.core.tensor import Tensor, take
from lockgrad.ir.dtypes import INT64, Array, Spec
from lockgrad.step import Indexed
from lockgrad_cli.data import Split
from lockgrad_cli.model.build import in_precision

Fields = dict[str, Tensor]
Series = dict[str, Array | Indexed]

# Small data has an epoch every few steps, so several epochs are laid out at once.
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
    """The row numbers of each step, in `part_sizes`. With a seed, each epoch has its own shuffle."""

    def __init__(self, rows: Array, width: int, seed: int | None, even: bool = False) -> None:
        widths = part_sizes(len(rows), width, even)
        self.steps_per_epoch = len(widths)
        self.width, self.last_width = int(widths[0]), int(widths[-1])
        self.widths = list(dict.fromkeys((self.width, self.last_width)))
        self.wide_steps = int(np.count_nonzero(widths == self.width))
        """How many of an epoch's first steps have `width` rows. The others have `last_width`."""
        self._rows = rows
        self._seed = seed
        self._first_epoch = 0
        self._epochs = np.empty((0, len(rows)), INT64)

    def following(self, done: int, limit: int) -> Array:
        """The rows of the steps after `done`, as [steps, width]: up to `limit` steps of one width."""
        epoch, position = divmod(done, self.steps_per_epoch)
        epochs = self._from_epoch(epoch)
        if self.last_width == self.width:
            return epochs.reshape(-1, self.width)[position : position + limit]
        wide_rows = self.wide_steps * self.width
        if position < self.wide_steps:
            return epochs[0, :wide_rows].reshape(-1, self.width)[position : position + limit]
        return epochs[0, wide_rows:].reshape(-1, self.last_width)[position - self.wide_steps :][:limit]

    def _from_epoch(self, epoch: int) -> Array:
        if not 0 <= epoch - self._first_epoch < len(self._epochs):
            count = max(1, _ROWS_LAID_OUT // len(self._rows))
            self._first_epoch, self._epochs = epoch, self._lay_out(np.arange(epoch, epoch + count))
        return self._epochs[epoch - self._first_epoch :]

    def _lay_out(self, epochs: Array) -> Array:
        if self._seed is None:
            return np.tile(self._rows, (len(epochs), 1))
        return self._rows[permutations(len(self._rows), self._seed, epochs)]


class MicroBatch(NamedTuple):
    """What goes through the network at once. A step has several if it accumulates gradients."""

    fields: Fields
    first_row: int
    share: float
    """Its part of the step's rows."""


class Feed:
    """Turns the row numbers of a series of steps into `Step` inputs, and one step's inputs into batches."""

    def __init__(self, arrays: Mapping[str, Array], dtype: str) -> None:
        self.arrays = arrays
        self._dtype = dtype

    def series(self, rows: Array) -> Series:
        raise NotImplementedError

    def example(self, width: int) -> dict[str, Spec]:
        """The inputs of one step that has so many row numbers."""
        raise NotImplementedError

    def batches(self, inputs: Fields) -> list[MicroBatch]:
        raise NotImplementedError

    def _field(self, name: str, values: Tensor) -> Tensor:
        field = in_precision(values, self._dtype)
        field.name = name
        return field


class RowFeed(Feed):
    """The step holds the whole data set, and gathers its own rows."""

    def __init__(self, arrays: Mapping[str, Array], dtype: str, batch_size: int, even: bool) -> None:
        super().__init__(arrays, dtype)
        self._tensors = {name: Tensor(array, name=name, copy=False) for name, array in arrays.items()}
        self._batch_size, self._even = batch_size, even

    def series(self, rows: Array) -> Series:
        return {"rows": rows}

    def example(self, width: int) -> dict[str, Spec]:
        return {"rows": Spec((width,), INT64)}

    def batches(self, inputs: Fields) -> list[MicroBatch]:
        rows, batches, start = inputs["rows"], [], 0
        for size in part_sizes(len(rows), self._batch_size, self._even).tolist():
            part = rows[start : start + size]
            fields = {name: self._field(name, take(whole, part)) for name, whole in self._tensors.items()}
            batches.append(MicroBatch(fields, start, size / len(rows)))
            start += size
        return batches


class PrebatchedFeed(Feed):
    """A row is a whole batch, which the step reads where it lies."""

    def series(self, rows: Array) -> Series:
        return {
            key: Indexed(array, rows[:, part], lasting=True)
            for key, array, part in self._inputs(rows.shape[1])
        }

    def example(self, width: int) -> dict[str, Spec]:
        return {key: Spec(array.shape[1:], array.dtype) for key, array, _ in self._inputs(width)}

    def batches(self, inputs: Fields) -> list[MicroBatch]:
        count = len(inputs) // len(self.arrays)
        # The fields need not share a first axis. The longest keeps the parts' random draws apart.
        rows = max(array.shape[1] if array.ndim > 1 else 1 for array in self.arrays.values())
        return [
            MicroBatch(
                {name: self._field(name, inputs[f"{name}[{part}]"]) for name in self.arrays},
                part * rows,
                1 / count,
            )
            for part in range(count)
        ]

    def _inputs(self, width: int) -> list[tuple[str, Array, int]]:
        return [
            (f"{name}[{part}]", array, part) for part in range(width) for name, array in self.arrays.items()
        ]


def batching(
    split: Split,
    names: Collection[str],
    *,
    dtype: str,
    batch_size: int | None,
    accumulate: int = 1,
    seed: int | None = None,
    even: bool = False,
) -> tuple[BatchSampler, Feed]:
    """How to pass over the named fields of a split. Prebatched data has no `batch_size`."""
    # A model that reads no field is still stepped once for each batch.
    arrays = {name: array for name, array in split.fields.items() if name in names} or split.fields
    feed = PrebatchedFeed(arrays, dtype) if batch_size is None else RowFeed(arrays, dtype, batch_size, even)
    return BatchSampler(split.rows, (batch_size or 1) * accumulate, seed, even), feed
