"""Batches: `BatchSampler` says which rows each step sees, and `DataLoader` gets them into the step."""

import math
from collections.abc import Collection, Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor

import numpy as np

from lockgrad.core.random import RandomStream, drawing_from, permutation, permutations
from lockgrad.core.tensor import Tensor, take
from lockgrad.errors import ArgumentError
from lockgrad.ir.dtypes import BOOL, INT64, Array, Spec
from lockgrad.nn import BatchNorm, Module
from lockgrad.step import Indexed
from lockgrad_cli.data import Split
from lockgrad_cli.data.augment import Augmentation, augment, check_augmentations
from lockgrad_cli.data.pictures import WHITE, Levels, Pictures
from lockgrad_cli.model.build import Model, in_precision, in_section
from lockgrad_cli.train.accumulation import Batch, Batches, Tensors
from lockgrad_cli.train.buckets import padded_lengths

__all__ = ["Batch", "BatchSampler", "Batches", "DataLoader", "StepInputs", "Tensors", "wants_even_batches"]

StepInputs = dict[str, Array | Indexed]
"""The inputs of several steps in a row, as `Step.many` takes them."""

# Small data has an epoch every few steps, so the row numbers of several epochs are made at once.
_ROWS_LAID_OUT = 1 << 16
_STEPS_COMPARED = 64  # A run of steps of one length is seldom longer.
_STEPS_AHEAD = 3  # whose pictures are decoded while a step runs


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
    """The row numbers of each step, about `width` of them. With a seed, each epoch has its own shuffle.

    `padded_lengths` has, by row number, the length of each sequence's bucket. A shuffle then puts rows of one
    bucket into one step, and shuffles the steps.
    """

    most_steps = 2**62
    """The most that `following` gives at once."""

    def __init__(
        self,
        rows: Array,
        width: int,
        seed: int | None,
        even: bool = False,
        padded_lengths: Array | None = None,
    ) -> None:
        widths = part_sizes(len(rows), width, even)
        self.steps_per_epoch = len(widths)
        self.width, self.last_width = int(widths[0]), int(widths[-1])
        self.wide_steps = int(np.count_nonzero(widths == self.width))
        """How many of an epoch's first steps have `width` rows. The others have `last_width`."""
        self._rows = rows
        self._seed = seed
        self._padded_lengths = padded_lengths
        self._first_epoch = self._given = 0
        self._epochs = np.empty((0, len(rows)), INT64)

    def following(self, done: int, limit: int) -> Array:
        """The row numbers of the steps after `done`, as [steps, width]: up to `limit` steps of one shape."""
        rows = self._of_one_width(done, min(limit, self.most_steps))
        if self._padded_lengths is not None:
            lengths = self._step_lengths(rows[:_STEPS_COMPARED])
            rows = rows[: np.append(lengths != lengths[0], True).argmax()]
        self._given = done + len(rows)
        return rows

    def upcoming(self, count: int) -> list[Array]:
        """The row numbers of each of the `count` steps after those that `following` last gave."""
        return [self._of_one_width(self._given + ahead, 1)[0] for ahead in range(count)]

    def length_of(self, rows: Array) -> int:
        """The length that the sequences are padded to in steps that `following` gave."""
        return int(self._step_lengths(rows[:1])[0])

    def shapes(self) -> list[tuple[int, int | None]]:
        """Each width that a step may have, with its sequences' length if it has any. The largest is first."""
        widths = dict.fromkeys((self.width, self.last_width))
        if self._padded_lengths is None:
            return [(width, None) for width in widths]
        if self._seed is None:
            steps = self._by_width(self._rows)
            found = {(rows.shape[1], int(length)) for rows in steps for length in self._step_lengths(rows)}
        else:
            buckets = np.unique(self._padded_lengths[self._rows]).tolist()
            found = {
                (w, length) for w in widths for length in (buckets[-1:] if self._is_lone(w) else buckets)
            }
        return [*sorted(found, reverse=True)]

    def _is_lone(self, width: int) -> bool:
        """Whether just one step of an epoch has this width. That is not worth a shape for each bucket."""
        return (self.wide_steps if width == self.width else self.steps_per_epoch - self.wide_steps) == 1

    def _step_lengths(self, rows: Array) -> Array:
        assert self._padded_lengths is not None
        if self._seed is not None and self._is_lone(rows.shape[1]):
            return np.full(len(rows), self._padded_lengths[self._rows].max())
        lengths: Array = self._padded_lengths[rows].max(axis=1)
        return lengths

    def _by_width(self, epoch: Array) -> list[Array]:
        """An epoch's row numbers as [steps, width], for each width. They are views."""
        wide, narrow = np.split(epoch, [self.wide_steps * self.width])
        return [wide.reshape(-1, self.width), *([narrow.reshape(-1, self.last_width)] if len(narrow) else [])]

    def _of_one_width(self, done: int, limit: int) -> Array:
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
            count = max(1, _ROWS_LAID_OUT // len(self._rows)) if self._padded_lengths is None else 1
            self._first_epoch, self._epochs = epoch, self._lay_out(np.arange(epoch, epoch + count))
        return self._epochs[epoch - self._first_epoch :]

    def _lay_out(self, epochs: Array) -> Array:
        if self._seed is None:
            return np.tile(self._rows, (len(epochs), 1))
        shuffled: Array = self._rows[permutations(len(self._rows), self._seed, epochs)]
        if self._padded_lengths is not None:
            for epoch, rows in zip(epochs.tolist(), shuffled, strict=True):
                for steps in self._by_width(rows):
                    by_bucket = steps.ravel()[np.argsort(self._padded_lengths[steps.ravel()], kind="stable")]
                    order = permutation(len(steps), self._seed + 1, epoch)  # apart from that of the rows
                    steps[:] = by_bucket.reshape(steps.shape)[order]
        return shuffled


class DataLoader:
    """Turns row numbers into a step's inputs, and within the step turns those inputs into batches.

    The step holds the named fields whole and gathers its own rows, so its input is `rows`. Pictures that
    stay in their files are an input too. `masks` names the mask of each field of sequences, which are cut to
    the size of the input `places`. Prebatched data has no `batch_size`: there a row is a whole batch, which
    is an input that is read where it lies, unless a step accumulates several. With `numbered`, the input
    `first_row` says where a step's rows start in the split, and they draw as they would in one large batch.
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
        augmentations: Sequence[Augmentation] = (),
        masks: Mapping[str, str] = {},
        buckets: int | None = None,
        pretrained: bool = False,
        numbered: bool = False,
    ) -> None:
        self.batch_size, self._even, self._dtype = batch_size, even, dtype
        masks = {name: mask for name, mask in masks.items() if name in names}
        self._sequences = {*masks, *masks.values()}
        read = {*names, *self._sequences}
        # A model that reads no field is still stepped once for each batch.
        self._arrays = {name: array for name, array in split.fields.items() if name in read} or split.fields
        lengths = padded_lengths(
            [split.fields[mask] for mask in masks.values()], split.rows, buckets, pretrained
        )
        self.sampler = BatchSampler(split.rows, (batch_size or 1) * accumulate, seed, even, lengths)
        self._places: Array | None = None
        if numbered:
            self._places = np.zeros(split.rows.max() + 1, INT64)
            self._places[split.rows] = np.arange(len(split))
        self._augmentations = augmentations
        if augmentations:
            axes = 1 if batch_size else 2
            with in_section("data"):
                check_augmentations(augmentations, {n: a.shape[axes:] for n, a in self._arrays.items()})
        self._gathers = bool(batch_size) or accumulate > 1
        self._whole: Tensors = {}
        self._decoders: dict[str, _Decoder] = {}
        for name, array in self._arrays.items() if self._gathers else ():
            stored = array.levels if isinstance(array, Pictures) else array
            if isinstance(stored, np.ndarray):
                self._whole[name] = Tensor(stored, name=name, copy=False)
            else:
                self._decoders[name], self.sampler.most_steps = _Decoder(stored), 1

    def inputs(self, rows: Array) -> StepInputs:
        """The inputs of the steps that have these row numbers, as the sampler has just given them."""
        inputs: StepInputs = {} if self._places is None else {"first_row": self._places[rows[:, 0]]}
        if not self._gathers:
            return inputs | {f"{n}[0]": Indexed(x, rows[:, 0], lasting=True) for n, x in self._arrays.items()}
        inputs["rows"] = rows
        if self._sequences:
            inputs["places"] = np.zeros((len(rows), 1, self.sampler.length_of(rows)), BOOL)
        for name, decoder in self._decoders.items():
            inputs[name] = decoder.levels_of(rows[0], self.sampler.upcoming(_STEPS_AHEAD))[np.newaxis]
        return inputs

    def example_inputs(self) -> list[dict[str, Spec]]:
        """The inputs of each shape of step in an epoch, the largest first."""
        first_row = {} if self._places is None else {"first_row": Spec((), INT64)}
        return [first_row | self._example(width, length) for width, length in self.sampler.shapes()]

    def _example(self, width: int, length: int | None) -> dict[str, Spec]:
        if not self._gathers:
            return {f"{name}[0]": Spec(array.shape[1:], array.dtype) for name, array in self._arrays.items()}
        example = {"rows": Spec((width,), INT64)} | ({"places": Spec((1, length), BOOL)} if length else {})
        files = {name: decoder.files for name, decoder in self._decoders.items()}
        return example | {name: Spec((width, *each.shape[1:]), each.dtype) for name, each in files.items()}

    def batches(self, inputs: Tensors, seed: Tensor | int = 0, step: Tensor | int = 0) -> Batches:
        """One step's batches, whose random numbers follow from `seed` and `step`."""
        length = inputs["places"].shape[1] if "places" in inputs else None
        # Prebatched fields need not share a first axis. The longest keeps the batches' random numbers apart.
        longest = max(array.shape[1] if len(array.shape) > 1 else 1 for array in self._arrays.values())

        def make(part: Tensors, start: Tensor | int, share: float) -> Batch:
            if "first_row" in inputs:
                start = start + inputs["first_row"]
            if self.batch_size:
                return self._batch(self._gathered(part, length), share, RandomStream(seed, step, start))
            stored = {name: take(whole, part["rows"][0]) for name, whole in self._whole.items()}
            stored = stored or {name: inputs[f"{name}[0]"] for name in self._arrays}
            return self._batch(stored, share, RandomStream(seed, step, start * longest))

        if not self._gathers:
            return Batches({}, [1], make)
        sizes = part_sizes(len(inputs["rows"]), self.batch_size or 1, self._even).tolist()
        return Batches({name: inputs[name] for name in ("rows", *self._decoders)}, sizes, make)

    def _gathered(self, part: Tensors, length: int | None) -> Tensors:
        """The fields as they are stored, from one batch's part of the step's inputs."""
        stored = {name: take(whole, part["rows"]) for name, whole in self._whole.items()}
        cut = {name: stored[name][:, :length] for name in stored if name in self._sequences}
        return stored | cut | {name: part[name] for name in self._decoders}

    def _batch(self, stored: Tensors, share: float, random: RandomStream) -> Batch:
        fields = {
            name: values.astype(self._dtype) / WHITE
            if isinstance(self._arrays[name], Pictures)
            else in_precision(values, self._dtype)
            for name, values in stored.items()
        }
        if self._augmentations:
            # A stream of its own, so that each pass over the step's batches sees the same pictures.
            with drawing_from(RandomStream(random.seed, random.step, random.first_row)):
                fields = augment(self._augmentations, fields)
        for name, field in fields.items():
            field.name = name
        return Batch(fields, share, random)


class _Decoder:
    """Decodes the pictures of the next few steps on other threads, while the present step runs."""

    def __init__(self, files: Levels) -> None:
        self.files = files
        self._pool = ThreadPoolExecutor(1)  # It takes the steps in turn, and each has a thread to a core.
        self._started: dict[bytes, Future[Array]] = {}

    def levels_of(self, rows: Array, upcoming: Sequence[Array]) -> Array:
        """The pictures of one step. Those of the `upcoming` steps are begun, and any others are dropped."""
        wanted = {each.tobytes(): each for each in (rows, *upcoming)}
        self._started = {
            key: self._started.get(key) or self._pool.submit(self.files.__getitem__, each)
            for key, each in wanted.items()
        }
        return self._started[rows.tobytes()].result()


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
