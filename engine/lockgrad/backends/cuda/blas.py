"""Which products go to cuBLAS, and what is left of their loops."""

import math
from dataclasses import dataclass, replace

from lockgrad.backends.cuda.codegen.matmul import product_axes
from lockgrad.backends.cuda.driver import Matrices, Multiplication
from lockgrad.compiler.axes import merge_axes, with_strides
from lockgrad.compiler.describe import matmul_operations
from lockgrad.compiler.kernel import Address, Load, Loop, Store
from lockgrad.compiler.layout import row_major
from lockgrad.compiler.plan import Buffer, Launch
from lockgrad.core.dtypes import Spec
from lockgrad.core.ops.op import Op
from lockgrad.core.tracing import Node

FEWEST_OPERATIONS = 1 << 24
"""A smaller product is thought to gain more from being fused with what follows it."""

_LARGEST_INT = 2**31 - 1


@dataclass(frozen=True, eq=False)
class BlasCall:
    """cuBLAS is column-major, so it is given the transposed product: `right` by `left`."""

    shape: Multiplication
    right: tuple[Buffer, int]
    """With the offset of its first element, in bytes."""
    left: tuple[Buffer, int]
    result: Buffer
    scope: str

    @property
    def buffers(self) -> list[Buffer]:
        return [self.right[0], self.left[0], self.result]


def through_blas(launch: Launch) -> list[Launch | BlasCall]:
    """cuBLAS heeds neither a guard nor a fault, so it gets nothing in a branch, and writes no state."""
    loop = launch.kernel
    if launch.guard or not isinstance(loop, Loop) or matmul_operations(loop) < FEWEST_OPERATIONS:
        return [launch]
    product, shape = loop.product, _multiplication(loop)
    if product is None or shape is None:
        return [launch]
    left, right = (
        (launch.arguments[each.argument], each.offset * each.dtype.itemsize)
        for each in (product.left, product.right)
    )
    kept = loop.shape[: len(loop.kept)]
    sums = Address(loop.stores[0].address.argument, shape.dtype, (*row_major(kept), 0))
    if loop.stores == (Store(0, sums),) and not launch.writes_state:
        return [BlasCall(shape, right, left, launch.arguments[sums.argument], launch.scope)]
    scratch = Node(Op(), (), Spec(kept, shape.dtype))
    rest = replace(loop, terms=(Load(replace(sums, argument=len(launch.arguments))), *loop.terms[1:]))
    rest = replace(
        with_strides(rest, lambda strides: strides[:-1]), shape=kept, reduced=(), split=None, rows=1
    )
    return [
        BlasCall(shape, right, left, scratch, launch.scope),
        replace(launch, kernel=merge_axes(rest), arguments=(*launch.arguments, scratch)),
    ]


def _multiplication(loop: Loop) -> Multiplication | None:
    """`None` unless the loop is a plain product of matrices, or of one series of them."""
    product = loop.product
    if product is None or product.left.dtype.kind != "f" or len(loop.reduced) != 1:
        return None
    batch, rows, columns = product_axes(loop, product)
    if len(batch) > 1 or (rows, columns) != ([len(batch)], [len(batch) + 1]):
        return None
    height, width, summed = loop.shape[-3:]
    depth, left, right = loop.block_length, product.left.strides, product.right.strides
    if loop.block and (batch or summed % depth or len(loop.terms) > 1):
        return None
    steps = [strides[0] if batch else strides[-1] * depth for strides in (right, left)]
    first = _matrices((width, right[-2]), (depth, right[-1]), steps[0])
    second = _matrices((depth, left[-1]), (height, left[-3]), steps[1])
    count = math.prod(loop.shape[:-3]) * summed // depth
    if first is None or second is None or max(*loop.shape, first[1], second[1]) > _LARGEST_INT:
        return None
    return Multiplication(product.left.dtype, count, width, height, depth, first, second)


def _matrices(down: tuple[int, int], across: tuple[int, int], step: int) -> Matrices | None:
    """From the length and stride of each axis. One must be contiguous, and its runs must not overlap."""
    for transposed, ((length, stride), (_, column_stride)) in enumerate([(down, across), (across, down)]):
        if stride == 1 and column_stride >= length:
            return Matrices(bool(transposed), column_stride, step)
    return None
