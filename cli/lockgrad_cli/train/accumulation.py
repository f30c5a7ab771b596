"""The batches of one step, and the loop over them by which gradients are accumulated."""

import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeVar

from lockgrad.core.random import RandomStream, drawing_from
from lockgrad.core.scan import accumulate
from lockgrad.core.tensor import Tensor, arange

Result = TypeVar("Result")
Tensors = dict[str, Tensor]

_Counts = tuple[dict[int, Tensor], dict[int, Tensor]]
"""How often each site has drawn for a batch: by now, and by the batch's `mark`."""


@dataclass(frozen=True, eq=False)
class Batch:
    """The rows that go through the network at once. A step has several if it accumulates gradients."""

    fields: Tensors
    share: float
    """The fraction of the step's rows that it holds."""
    random: RandomStream
    """Gives each row the random numbers that it would get if the step were one batch."""
    marked: dict[int, Tensor] = field(default_factory=dict)

    def run(self, function: Callable[[Tensors], Result]) -> Result:
        with drawing_from(self.random):
            return function(self.fields)

    def mark(self) -> None:
        """Note how far the random numbers have got."""
        self.marked.update({site: count.detach() for site, count in self.random.draws.items()})

    def rerun(self, function: Callable[[Tensors], Result]) -> Result:
        """As `run`, but with the random numbers that followed the last `mark` once more."""
        stream = RandomStream(self.random.seed, self.random.step, self.random.first_row)
        stream.draws.update({site: count.detach() for site, count in self.marked.items()})
        with drawing_from(stream):
            return function(self.fields)


class Batches(Sequence[Batch]):
    """A step's rows, cut into batches of these `sizes`. Each is made only when it is needed.

    `make` gets a batch's part of the `inputs`, the place of its first row, and its share of the rows.
    """

    def __init__(
        self, inputs: Tensors, sizes: list[int], make: Callable[[Tensors, Tensor | int, float], Batch]
    ) -> None:
        self._inputs, self._sizes, self._make = inputs, sizes, make
        self._starts = [0, *itertools.accumulate(sizes)]
        self._made: dict[int, Batch] = {}
        self._counts: dict[range, _Counts] = {}
        """For each loop, the stacked counts that its last pass left."""

    def __len__(self) -> int:
        return len(self._sizes)

    def __getitem__(self, index: Any) -> Any:
        if (index := range(len(self))[index]) not in self._made:
            start, stop = self._starts[index : index + 2]
            part = {name: each[start:stop] for name, each in self._inputs.items()}
            self._made[index] = self._make(part, start, self._share(index))
        return self._made[index]

    def sum(self, function: Callable[[Batch], Tensors]) -> Tensors:
        """The sums of what `function` gives for each batch. It may call `backward`.

        Batches of one size go through one loop, which is traced once however many they are.
        """
        totals: Tensors = {}
        for _, alike in itertools.groupby(range(len(self)), self._sizes.__getitem__):
            first, *others = alike
            sums = self._loop(function, range(first, others[-1] + 1)) if others else function(self[first])
            totals = {name: totals[name] + each for name, each in sums.items()} if totals else sums
        return totals

    def _loop(self, function: Callable[[Batch], Tensors], batches: range) -> Tensors:
        def body(given: tuple[Tensors, Tensor, _Counts]) -> tuple[Tensors, _Counts]:
            part, first_row, (drawn, marked) = given
            batch = self._make(part, first_row, self._share(batches.start))
            batch.random.draws.update(drawn)
            batch.marked.update(marked)
            return function(batch), (dict(batch.random.draws), batch.marked)

        start, stop, size = (
            self._starts[batches.start],
            self._starts[batches.stop],
            self._sizes[batches.start],
        )
        parts = {
            name: x[start:stop].reshape(len(batches), size, *x.shape[1:]) for name, x in self._inputs.items()
        }
        xs = parts, arange(len(batches)) * size + start, self._counts.get(batches, ({}, {}))
        sums, self._counts[batches] = accumulate(body, xs)
        return dict(sums)

    def _share(self, index: int) -> float:
        return self._sizes[index] / self._starts[-1]
