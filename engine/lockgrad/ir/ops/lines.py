"""Primitives that go along each line of a matrix: running sums, and the order of its elements."""

import numpy as np

from lockgrad.ir.dtypes import FLOAT64, INT64, Array, DType, Spec
from lockgrad.ir.ops.op import Op


class LineOp(Op):
    """An op on [lines, length] of floats or int64, which makes each line of its result from one line."""


class CumSum(LineOp):
    """The sum of each element and those before it, or with `reverse` those after it."""

    reverse: bool = False

    @staticmethod
    def total_type(dtype: DType) -> DType:
        return FLOAT64 if dtype.kind == "f" else dtype

    def spec(self, x: Spec) -> Spec:
        return x

    def compute(self, x: Array) -> Array:
        way = slice(None, None, -1 if self.reverse else 1)
        return x[:, way].cumsum(1, self.total_type(x.dtype))[:, way].astype(x.dtype)


class ArgSort(LineOp):
    """The places of the first `count` elements in sorted order. NaN is the largest; ties keep their order."""

    count: int
    descending: bool

    def spec(self, x: Spec) -> Spec:
        return Spec((x.shape[0], self.count), INT64)

    def compute(self, x: Array) -> Array:
        if self.descending:
            order = x.shape[1] - 1 - np.argsort(x[:, ::-1], kind="stable")[:, ::-1]
        else:
            order = np.argsort(x, kind="stable")
        return np.array(order[:, : self.count], INT64)
