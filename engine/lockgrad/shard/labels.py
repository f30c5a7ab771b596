"""Each op's axes as einsum-style labels, from which all its legal layouts follow.

An op can be split along any one of its labels. The terms that carry the label are then cut along that
axis and the others stay whole, and a result that lacks the label is a partial sum.
"""

import functools
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from lockgrad.ir.dtypes import Shape
from lockgrad.ir.node import Node
from lockgrad.ir.ops.elementwise import Pointwise
from lockgrad.ir.ops.lines import LineOp
from lockgrad.ir.ops.op import Op
from lockgrad.ir.ops.reductions import Einsum, Reduction
from lockgrad.ir.ops.rows import Scatter, ScatterAdd, Take
from lockgrad.ir.ops.views import Broadcast, Fold, Pad, Reshape, Slice, Transpose, View, Windows
from lockgrad.shard.layout import PARTIAL, WHOLE, Layout, Mesh
from lockgrad.shard.loops import Row

Label = str | int
Term = tuple[Label | None, ...]
"""A label for each axis of a tensor, or `None` where it cannot be cut."""

Choice = tuple[Label | None, ...]
"""For each mesh axis: the label that it splits, or `TERMS`, or `None` if its devices do the same work."""

TERMS = "+"
"""In a choice: a linear op works on the terms of partial sums, and gives a partial sum."""
ROWS = "rows"
"""The label of a table's rows. A device ignores the ids of the rows that it does not hold."""
RESULT = -1


@dataclass(frozen=True, eq=False)
class Labels:
    terms: tuple[Term, ...]
    """The term of each input, and last that of the result."""
    shapes: tuple[Shape, ...]
    sizes: Mapping[Label, int]
    """How many units each label counts. They divide every axis that carries it."""

    @functools.lru_cache(maxsize=1 << 16)  # noqa: B019 (labels are cached for as long anyway)
    def layout(self, position: int, choice: Choice, mesh: Mesh) -> Layout:
        """The layout that a choice gives to one input, or to the `RESULT`."""
        term, shape = self.terms[position], self.shapes[position]

        def place(label: Label | None) -> int:
            if label is None:
                return WHOLE
            if label in term:
                return term.index(label)
            return PARTIAL if label == TERMS or (position == RESULT and label in self.sizes) else WHOLE

        layout, grains = Layout(tuple(map(place, choice))), []
        for axis, label in enumerate(term):
            if label is not None and shape[axis] > (units := self.sizes[label]):
                grains += [(axis, shape[axis] // units)] * (units % mesh.count(layout.along(axis)) > 0)
        return layout._replace(grains=tuple(grains))

    def followed(self, position: int, layout: Layout) -> Choice:
        """The choice that keeps as many of one term's cuts as the op allows."""
        return tuple(self.terms[position][place] if place >= 0 else None for place in layout.places)


def labels_of(node: Node) -> Labels:
    return _labels(node.op, (*(each.shape for each in node.inputs), node.shape))


@functools.lru_cache(maxsize=1 << 14)
def _labels(op: Op, shapes: tuple[Shape, ...]) -> Labels:
    # An axis of one element is never cut, which also leaves out those that are broadcast.
    terms = tuple(
        tuple(label if size > 1 else None for label, size in zip(term, shape, strict=True))
        for term, shape in zip(_terms(op, shapes), shapes, strict=True)
    )
    sizes: dict[Label, int] = {}
    for term, shape in zip(terms, shapes, strict=True):
        for label, size in zip(term, shape, strict=True):
            if label is not None:
                sizes[label] = math.gcd(sizes.get(label, size), size)
    return Labels(terms, shapes, sizes)


def _terms(op: Op, shapes: tuple[Shape, ...]) -> Sequence[Sequence[Label | None]]:
    first, result = shapes[0], shapes[RESULT]
    row = range(1 - len(first), 0)
    match op:
        case Pointwise() | Broadcast() | Reduction():
            return [range(len(result) - len(shape), len(result)) for shape in shapes]
        case Einsum():
            return [op.left, op.right, op.result]
        case Take():
            return [(ROWS, *row), ids := range(len(shapes[1])), (*ids, *row)]
        case ScatterAdd():
            return [(0, *row), (0,), (ROWS, *row)]
        case Scatter():
            return [(ROWS, *row), whole_ids := (None,) * len(shapes[1]), (*whole_ids, *row), (ROWS, *row)]
        case LineOp():
            return [(0, None)] * 2
        case Row():
            return [(None, *row), row]
        case View() | Pad() | Fold():
            return _rearranged(op, first, result)
    return [(None,) * len(shape) for shape in shapes]


def _rearranged(op: Op, source: Shape, result: Shape) -> Sequence[Sequence[Label | None]]:
    match op:
        case Transpose(order):
            return [range(len(order)), order]
        case Slice() | Pad():
            return [[axis if size == result[axis] else None for axis, size in enumerate(source)]] * 2
        case Windows() | Fold():
            return [("n", *(None,) * (len(shape) - 2), "c") for shape in (source, result)]
    assert isinstance(op, Reshape)
    # Two axes with equally many elements before them can be cut at the divisors that they share.
    starts = [
        {math.prod(shape[:axis]): size for axis, size in enumerate(shape) if size > 1}
        for shape in (source, result)
    ]
    shared = {start for start, size in starts[0].items() if math.gcd(size, starts[1].get(start, 1)) > 1}
    return [
        [start if (start := math.prod(shape[:axis])) in shared else None for axis in range(len(shape))]
        for shape in (source, result)
    ]
