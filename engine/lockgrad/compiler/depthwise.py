"""Rewrites for a depthwise convolution, whose einsums are too thin for a matmul and become plain loops."""

from lockgrad.compiler.ops import Copy, ceil_div
from lockgrad.ir.dtypes import INT64
from lockgrad.ir.node import Node
from lockgrad.ir.ops.elementwise import ADD, EQUAL, FLOOR_DIVIDE, MULTIPLY, REMAINDER, SUBTRACT, WHERE
from lockgrad.ir.ops.op import Arange, Constant, Op
from lockgrad.ir.ops.reductions import Einsum, Sum
from lockgrad.ir.ops.rows import Take
from lockgrad.ir.ops.views import Fold, Pad, Reshape, Slice, Transpose, Windows
from lockgrad.ir.rewrite import Rewriter

# The labels of `nn.conv`: picture n, place h w, kernel place i j, and group g with c inputs and o outputs.
_FORWARD = Einsum("nhwijgc", "ijgco", "nhwgo")
_TRANSPOSED = Einsum("nhwgo", "ijgco", "nhwijgc")


def rewrite_depthwise(rewriter: Rewriter, op: Op, inputs: tuple[Node, ...]) -> Node | None:
    """A rule of `Simplify`."""
    if op == _FORWARD and inputs[1].shape[3:] == (1, 1):
        # The loop runs along the channels, so the kernel is copied to lie that way.
        return rewriter.add(op, inputs[0], rewriter.add(Copy(), inputs[1]))
    if isinstance(op, Fold) and isinstance(inputs[0].op, Reshape):
        product = inputs[0].inputs[0]
        if product.op == _TRANSPOSED and product.shape == (*inputs[0].shape, 1):
            return _gathered(rewriter, op, *product.inputs)
    return None


def _gathered(rewriter: Rewriter, fold: Fold, source: Node, kernel: Node) -> Node:
    """A fold of products, as a convolution with the flipped kernel: the products are then never stored.

    With a stride s, pixel s·h + a gathers from the places up to h, through the kernel's elements that
    lie a multiple of s beyond a. So each phase a has a small kernel of its own.
    """
    emit, reshape = rewriter.emit, rewriter.reshape
    count, _, _, channels, outputs = source.shape
    height, width = kernel.shape[:2]
    (down, across), (tall, wide) = fold.stride, fold.picture
    rows, columns = ceil_div(tall, down), ceil_div(wide, across)
    row_ids, row_gap = _taps(rewriter, height, down, fold.dilation[0])
    column_ids, column_gap = _taps(rewriter, width, across, fold.dilation[1])
    view = Windows((row_ids.shape[1], column_ids.shape[1]), (1, 1), (row_gap, column_gap))
    top, left = (span - 1 for span in view.span)

    by_output = emit(Transpose((0, 1, 2, 4, 3)), source)
    padded = emit(
        Pad((0, top, left, 0, 0), (count, top + rows, left + columns, outputs, channels)), by_output
    )
    windows = emit(view, reshape(padded, (*padded.shape[:3], outputs * channels)))
    windows = reshape(windows, (count, rows, 1, columns, 1, *view.size, outputs, channels))

    taps = emit(Take(), emit(Transpose((0, 1, 3, 4, 2)), kernel), row_ids)  # [a, u, j, 1, o, g]
    taps = emit(Take(), emit(Transpose((2, 0, 1, 3, 4, 5)), taps), column_ids)  # [b, v, a, u, 1, o, g]
    taps = emit(Transpose((2, 4, 0, 3, 1, 5, 6)), taps)  # [a, 1, b, u, v, o, g]

    total = emit(Sum((5, 6, 7)), emit(MULTIPLY, windows, taps))
    whole = reshape(total, (count, rows * down, columns * across, channels))
    return emit(Slice((0, 0, 0, 0), (count, tall, wide, channels)), whole)


def _taps(rewriter: Rewriter, size: int, stride: int, dilation: int) -> tuple[Node, int]:
    """Along one axis: the kernel element of each [phase, tap], or an id outside it; and the taps' spacing."""
    emit = rewriter.emit
    gap = dilation // stride if dilation % stride == 0 else 1
    taps = (size - 1) * dilation // (stride * gap) + 1

    def number(value: int) -> Node:
        return rewriter.add(Constant(value, INT64))

    back = emit(SUBTRACT, number(taps - 1), rewriter.add(Arange(taps)))
    phases = rewriter.reshape(rewriter.add(Arange(stride)), (stride, 1))
    offsets = emit(ADD, phases, emit(MULTIPLY, back, number(stride * gap)))
    is_tap = emit(EQUAL, emit(REMAINDER, offsets, number(dilation)), number(0))
    return emit(WHERE, is_tap, emit(FLOOR_DIVIDE, offsets, number(dilation)), number(size)), gap
