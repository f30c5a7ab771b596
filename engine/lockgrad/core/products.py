"""Matrix products and their generalization, einsum."""

import string

from lockgrad.core.tensor import Tensor, promote
from lockgrad.errors import ShapeError
from lockgrad.ir.dtypes import INT64
from lockgrad.ir.ops.elementwise import broadcast_shape
from lockgrad.ir.ops.reductions import Einsum


def einsum(formula: str, left: Tensor, right: Tensor) -> Tensor:
    """A sum of products of two tensors, such as `einsum("bik,bkj->bij", a, b)`."""
    terms = formula.replace(" ", "").replace("->", ",").split(",")
    labels = "".join(terms)
    distinct = all(len(set(term)) == len(term) for term in terms)
    if "->" not in formula or len(terms) != 3 or not distinct or any(labels.count(x) < 2 for x in labels):
        raise ShapeError(
            f"einsum takes a formula like `ik,kj->ij`, with each letter once in two or three terms: {formula}"
        )
    left, right = promote(left, right)
    # Narrower integers wrap around to the same values at the end, so kernels need only one integer type.
    wide = left.dtype if left.dtype.kind == "f" else INT64
    return left.astype(wide).apply(Einsum(*terms), right.astype(wide)).astype(left.dtype)


def matmul(left: Tensor, right: Tensor) -> Tensor:
    """`left @ right`, by NumPy's rules."""
    if not left.shape or not right.shape or left.shape[-1] != right.shape[-min(2, right.ndim)]:
        raise ShapeError(f"cannot multiply {list(left.shape)} by {list(right.shape)}")
    if left.ndim > 2 and right.ndim > 2:
        batch = broadcast_shape(left.shape[:-2], right.shape[:-2])
        left, right = (each.broadcast_to(batch + each.shape[-2:]) for each in (left, right))
    left_batch, right_batch = (string.ascii_lowercase[: max(each.ndim - 2, 0)] for each in (left, right))
    rows, columns = "m" * (left.ndim > 1), "n" * (right.ndim > 1)
    formula = f"{left_batch}{rows}k,{right_batch}k{columns}->{left_batch or right_batch}{rows}{columns}"
    return einsum(formula, left, right)
