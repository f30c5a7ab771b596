"""The ops that only the compiler makes, and small facts about shapes and types that its passes share."""

import functools
import math
from dataclasses import field
from typing import Any

from lockgrad.ir.dtypes import FLOAT64, DType, Shape, Spec, bounds
from lockgrad.ir.ops.elementwise import Pointwise
from lockgrad.ir.ops.op import Op
from lockgrad.ir.ops.reductions import Einsum, Reduction
from lockgrad.ir.ops.rows import ScatterAdd


class Copy(Pointwise):
    """Gives a view or a constant memory of its own, in row-major order."""

    owner: object = field(default=None, repr=False)
    """Copies with different owners are never shared, so each may be written to."""

    def evaluate(self, math: Any, *operands: Any) -> Any:
        return operands[0]

    def __str__(self) -> str:
        return "copy"


class InBlocks(Op):
    """A reduction or an einsum, done apart for each block of `block` rows, along a new first axis.

    The rows are the first axis of more than one element, which the op would reduce. Threads take
    whole blocks, so the order of the sum depends on the shapes alone.
    """

    op: Reduction | Einsum
    block: int

    def spec(self, *inputs: Spec) -> Spec:
        whole = self.op.spec(*inputs)
        rows = squeezed(inputs[0].shape)[0]
        return Spec((ceil_div(rows, self.block), *whole.shape), whole.dtype)


class WideScatterAdd(ScatterAdd):
    """A scatter-add whose sums are float64, whatever its rows are."""

    def spec(self, rows: Spec, ids: Spec) -> Spec:
        return super().spec(rows, ids)._replace(dtype=FLOAT64)


@functools.lru_cache(maxsize=1024)
def squeezed(shape: Shape) -> Shape:
    return tuple(size for size in shape if size != 1)


def unblocked(op: Op) -> Op:
    return op.op if isinstance(op, InBlocks) else op


def ceil_div(count: int, size: int) -> int:
    return -(-count // size)


def lowest(dtype: DType) -> float:
    """The value of a type from which a maximum starts."""
    return -math.inf if dtype.kind == "f" else bounds(dtype)[0] if dtype.kind == "i" else 0
