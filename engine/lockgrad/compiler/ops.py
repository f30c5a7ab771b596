"""The ops that only the compiler makes, and small facts about shapes and types that its passes share."""

import functools
import math
from dataclasses import dataclass, field
from typing import Any, ClassVar

from lockgrad.ir.dtypes import FLOAT64, DType, Shape, Spec, bounds
from lockgrad.ir.node import TupleOp
from lockgrad.ir.ops.elementwise import Pointwise
from lockgrad.ir.ops.op import Op
from lockgrad.ir.ops.reductions import Einsum, Reduction
from lockgrad.ir.ops.rows import ScatterAdd

ENOUGH_ROWS = 8
"""A batch of so many rows is shared among threads by its rows alone."""
QUERY_BLOCK = 64
"""The queries that `Attention` takes through the keys together."""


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


@dataclass(frozen=True)
class ScoreRule:
    """How attention gets from the product of a query and a key to a weight.

    Its masks are values that broadcast to the scores, known by number: first the op's inputs after its
    operands, and then the results of `steps`.
    """

    scale: float
    causal: bool
    may_see_nothing: bool
    """Whether a query whose scores are all -inf gives zeros."""
    kept_scale: float
    steps: tuple[tuple[Pointwise, tuple[int, ...]], ...]
    bias: int | None = None
    seen: int | None = None
    kept: int | None = None
    """Where dropout keeps a weight."""


class Attention(TupleOp):
    """Attention that stores no matrix of scores. Its operands are whole, row-major arrays.

    They are queries of [batch, length, heads, width], and keys and values of [batch, groups, count, width].
    The results are the output, and each query's largest score and inverse total. One log-sum-exp would not
    do for those two: it loses the total where a bias is as low as -1e9.
    """

    rule: ScoreRule
    operands: ClassVar[int] = 3

    def specs(self, *inputs: Spec) -> tuple[Spec, ...]:
        (batch, length, heads, _), dtype = inputs[0]
        statistics = (batch, heads, 2, ceil_div(length, QUERY_BLOCK) * QUERY_BLOCK)
        return Spec((batch, length, heads, inputs[2].shape[3]), dtype), Spec(statistics, dtype)

    def operations(self, *inputs: Spec) -> int:
        """The floating-point operations of its products, without those for the keys that are hidden."""
        (batch, length, heads, _), count = inputs[0].shape, inputs[1].shape[2]
        diagonal = min(length, count)
        hidden = diagonal * (2 * count - diagonal - 1) // 2 if self.rule.causal else 0
        depth = self.depth(inputs[1].shape[3], inputs[2].shape[3])
        return 2 * batch * heads * (length * count - hidden) * depth

    def depth(self, key_width: int, value_width: int) -> int:
        """The multiply-adds for each query and key."""
        return key_width + value_width


class AttentionGradient(Attention):
    """The gradients of the queries, and those of the keys and values for each head of queries.

    Its further operands are the output's gradient, that gradient's dot product with the output, and the
    second result of `Attention`.
    """

    operands: ClassVar[int] = 6

    def specs(self, *inputs: Spec) -> tuple[Spec, ...]:
        (batch, _, heads, _), dtype = inputs[0]
        return inputs[0], *(Spec((batch, heads, *each.shape[2:]), dtype) for each in inputs[1:3])

    def depth(self, key_width: int, value_width: int) -> int:
        return 3 * key_width + 2 * value_width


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
