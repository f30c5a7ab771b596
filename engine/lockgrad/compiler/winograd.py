"""Winograd's F(2×2, 3×3): a 3×3 convolution in 16 multiplications for each 2×2 outputs, in place of 36.

Tiles of 4×4 pixels and the kernel are each transformed into 16 components. Each component is one matmul over
the channels, and a last transform turns the 16 results into 2×2 outputs. The transforms only add, subtract
and halve, and an output takes in no pixel outside its own window, so it is as exact as the direct sum.
"""

import math

from lockgrad.compiler.ops import ceil_div
from lockgrad.core.storage import CACHE_LINE
from lockgrad.ir.dtypes import Shape, Spec
from lockgrad.ir.node import Node
from lockgrad.ir.ops.op import Op
from lockgrad.ir.ops.reductions import Einsum
from lockgrad.ir.ops.views import Slice
from lockgrad.ir.rewrite import Rewriter

Matrix = tuple[tuple[float, ...], ...]

STEP, COMPONENTS = 2, 16
PICTURE: Matrix = ((1, 0, -1, 0), (0, 1, 1, 0), (0, -1, 1, 0), (0, 1, 0, -1))
KERNEL: Matrix = ((1, 0, 0), (0.5, 0.5, 0.5), (0.5, -0.5, 0.5), (0, 0, 1))
RESULT: Matrix = ((1, 1, 1, 0), (0, 1, -1, -1))

_FEWEST_CHANNELS = 24  # as the harmonic mean of inputs and outputs; with fewer, the transforms cost the gain
_FEWEST_TILES = 128  # in a batch, to pay for the time and the memory of the kernel's transform
_MOST_WORK = 0.6  # of the direct multiplications: 4/9 at best, and more where tiles overhang the picture


class WinogradTransform(Op):
    """An op that multiplies tiles by a small matrix on both sides. Only the CPU has kernels for these."""


class ToComponents(WinogradTransform):
    """[N, H, W, C] becomes [N, 16, tiles · C + spare]. Pixels outside the picture are zeros.

    The spare elements are never written. They keep the 16 components from sharing one set of the cache.
    """

    matrix: Matrix
    corner: tuple[int, int]
    """The first tile's first pixel."""
    tiles: tuple[int, int]

    def spec(self, x: Spec) -> Spec:
        length = math.prod(self.tiles) * x.shape[3] + CACHE_LINE // x.dtype.itemsize
        return Spec((x.shape[0], COMPONENTS, length), x.dtype)


class FromComponents(WinogradTransform):
    """[N, 16, tiles, C] becomes [N, H, W, C]."""

    picture: tuple[int, int]

    def spec(self, x: Spec) -> Spec:
        return Spec((x.shape[0], *self.picture, x.shape[3]), x.dtype)


def tiles_of(picture: Shape) -> tuple[int, int]:
    return ceil_div(picture[0], STEP), ceil_div(picture[1], STEP)


def winograd_pays(kernel: Node, direct: Shape, picture: Shape) -> bool:
    """Whether to use it for results of this size, in place of a product at each of `direct`'s [N, H, W]."""
    count, places = direct[0], direct[1] * direct[2]
    height, width, inputs, outputs = kernel.shape
    rows, columns = tiles_of(picture)
    return (
        (height, width, kernel.dtype.kind) == (3, 3, "f")
        and 2 * inputs * outputs >= _FEWEST_CHANNELS * (inputs + outputs)
        and COMPONENTS * rows * columns <= _MOST_WORK * height * width * places
        and count > 1  # Threads share the transforms by pictures.
        and count * rows * columns >= max(_FEWEST_TILES, min(inputs, outputs))
    )


def convolve(
    rewriter: Rewriter, x: Node, kernel: Node, corner: tuple[int, int], picture: Shape, flips: bool = False
) -> Node:
    """A convolution whose first window starts at the pixel `corner` of `x`, with a result of this size.

    The kernel is [3, 3, inputs, outputs]. With `flips`, it is first turned by half a circle.
    """
    inputs, outputs = kernel.shape[2:]

    def components(node: Node, op: ToComponents) -> Node:
        shape = node.shape[0], COMPONENTS, math.prod(op.tiles), node.shape[3]
        written = rewriter.add(Slice((0, 0, 0), (*shape[:2], math.prod(shape[2:]))), rewriter.add(op, node))
        return rewriter.reshape(written, shape)

    matrix = tuple(row[::-1] for row in KERNEL) if flips else KERNEL
    as_picture = rewriter.reshape(kernel, (1, 3, 3, inputs * outputs))
    right = components(as_picture, ToComponents(matrix, (0, 0), (1, 1)))
    right = rewriter.reshape(right, (COMPONENTS, inputs, outputs))
    left = components(x, ToComponents(PICTURE, corner, tiles_of(picture)))
    products = rewriter.add(Einsum("nxtc", "xco", "nxto"), left, right)
    return rewriter.add(FromComponents((picture[0], picture[1])), products)
