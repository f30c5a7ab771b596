"""Primitives that combine many elements into one: sum, max, and the einsum behind every matmul.

Adding n float32 terms one after another can lose about n · 2e-8 of their sum. So every mode cuts a long sum
into runs of a few hundred terms, or keeps it in float64. Shapes and types alone decide which, and so the
order of the terms.
"""

import math
import string

import numpy as np

from lockgrad.errors import ShapeError
from lockgrad.ir.dtypes import FLOAT32, FLOAT64, Array, DType, Shape, Spec
from lockgrad.ir.ops.op import Op

RUN = 256
"""The terms of a long sum that are added one after another in float32."""

_LONGEST_PLAIN_SUM = 1024


def is_long(terms: int, dtype: DType) -> bool:
    """Whether a matmul's or a scatter-add's sum is too long to be added as one run of terms."""
    return dtype == FLOAT32 and terms > _LONGEST_PLAIN_SUM


def total_type(terms: int, dtype: DType) -> DType:
    """The type in which so many numbers of `dtype` are added one after another."""
    return FLOAT64 if dtype == FLOAT32 and terms > RUN else dtype


class Reduction(Op):
    """Reduces `axes`, which stay in the result with size 1."""

    axes: tuple[int, ...]

    def spec(self, x: Spec) -> Spec:
        return Spec(tuple(1 if axis in self.axes else size for axis, size in enumerate(x.shape)), x.dtype)


class Sum(Reduction):
    def compute(self, x: Array) -> Array:
        # NumPy adds in memory order, so the copy makes the result independent of how x is stored.
        wide = FLOAT64 if x.dtype.kind == "f" else x.dtype
        return np.asarray(np.ascontiguousarray(x).sum(self.axes, wide, keepdims=True), x.dtype)


class Max(Reduction):
    def spec(self, x: Spec) -> Spec:
        if any(x.shape[axis] == 0 for axis in self.axes):
            raise ShapeError(f"an empty axis of {list(x.shape)} has no largest element")
        return super().spec(x)

    def compute(self, x: Array) -> Array:
        return np.asarray(x.max(self.axes, keepdims=True))


class Einsum(Op):
    """The product of two tensors, summed over the labels that the result lacks.

    Each label is a letter, and stands once in at least two of the three terms.
    """

    left: str
    right: str
    result: str

    @property
    def shared(self) -> str:
        """The labels of all three terms: the batch axes."""
        return "".join(label for label in self.result if label in self.left and label in self.right)

    @property
    def summed(self) -> str:
        return "".join(label for label in self.left if label not in self.result)

    @property
    def unused_label(self) -> str:
        return next(letter for letter in string.ascii_letters if letter not in self.formula)

    def own(self, term: str) -> str:
        """The labels that the result takes from this term alone."""
        return "".join(label for label in self.result if label in term and label not in self.shared)

    def sizes(self, left: Shape, right: Shape) -> dict[str, int]:
        labelled = [*zip(self.left, left, strict=False), *zip(self.right, right, strict=False)]
        sizes = dict(labelled)
        ranks_fit = (len(left), len(right)) == (len(self.left), len(self.right))
        if not ranks_fit or any(sizes[label] != size for label, size in labelled):
            raise ShapeError(f"cannot multiply {list(left)} by {list(right)} as {self.formula}")
        return sizes

    @property
    def formula(self) -> str:
        return f"{self.left},{self.right}->{self.result}"

    def spec(self, left: Spec, right: Spec) -> Spec:
        sizes = self.sizes(left.shape, right.shape)
        return Spec(tuple(sizes[label] for label in self.result), left.dtype)

    def compute(self, left: Array, right: Array) -> Array:
        sizes = self.sizes(left.shape, right.shape)

        def as_matrices(array: Array, labels: str, *groups: str) -> Array:
            ordered = array.transpose([labels.index(label) for label in "".join(groups)])
            shape = [math.prod(sizes[label] for label in group) for group in groups]
            return np.ascontiguousarray(ordered).reshape(shape)

        rows, columns = self.own(self.left), self.own(self.right)
        product = _matmul(
            as_matrices(left, self.left, self.shared, rows, self.summed),
            as_matrices(right, self.right, self.shared, self.summed, columns),
        )
        labels = self.shared + rows + columns
        unfolded: Array = product.reshape([sizes[label] for label in labels])
        return unfolded.transpose([labels.index(label) for label in self.result])

    def __str__(self) -> str:
        return f"einsum<{self.formula}>"


def _matmul(left: Array, right: Array) -> Array:
    """A batched matmul. BLAS may add a long sum in one chain, so it gets one run of terms at a time."""
    terms = left.shape[-1]
    if not is_long(terms, left.dtype):
        return np.asarray(left @ right)
    total = np.zeros((*left.shape[:-1], right.shape[-1]), total_type(terms // RUN, left.dtype))
    for start in range(0, terms, RUN):
        total += left[..., start : start + RUN] @ right[:, start : start + RUN]
    return total.astype(left.dtype, copy=False)
