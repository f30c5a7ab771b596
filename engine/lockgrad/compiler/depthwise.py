"""The input gradient of a depthwise convolution, which is too thin for a matmul and becomes a plain loop."""

from lockgrad.compiler.ops import ceil_div
from lockgrad.ir.dtypes import INT64, Shape
from lockgrad.ir.node import Node
from lockgrad.ir.ops.elementwise import ADD, EQUAL, FLOOR_DIVIDE, MULTIPLY, REMAINDER, SUBTRACT, WHERE
from lockgrad.ir.ops.op import Arange, Constant
from lockgrad.ir.ops.reductions import Sum
from lockgrad.ir.ops.rows import Take
from lockgrad.ir.ops.views import Fold, Pad, Slice, Transpose, Windows
from lockgrad.ir.rewrite import Rewriter


def gathered(rewriter: Rewriter, fold: Fold, box: Slice, source: Node, kernel: Node) -> Node:
    """A box of a fold of products, as a convolution with the flipped kernel: no product is then stored.

    With a stride s, pixel s·h + a gathers from the places up to h, through the kernel's elements that
    lie a multiple of s beyond a. So each phase a has a small kernel of its own.
    """
    emit, reshape = rewriter.emit, rewriter.reshape
    count, _, _, channels, outputs = source.shape
    height, width = kernel.shape[:2]
    (down, across), (tall, wide) = fold.stride, box.shape[1:3]
    rows, columns = ceil_div(tall, down), ceil_div(wide, across)
    row_ids, row_gap, top = _taps(rewriter, height, down, fold.dilation[0], box.starts[1])
    column_ids, column_gap, left = _taps(rewriter, width, across, fold.dilation[1], box.starts[2])
    view = Windows((row_ids.shape[1], column_ids.shape[1]), (1, 1), (row_gap, column_gap))

    shape = (count, rows + view.span[0] - 1, columns + view.span[1] - 1, outputs, channels)
    padded = _placed(rewriter, emit(Transpose((0, 1, 2, 4, 3)), source), (0, top, left, 0, 0), shape)
    windows = emit(view, reshape(padded, (*padded.shape[:3], outputs * channels)))
    windows = reshape(windows, (count, rows, 1, columns, 1, *view.size, outputs, channels))

    taps = emit(Take(), emit(Transpose((0, 1, 3, 4, 2)), kernel), row_ids)  # [a, u, j, 1, o, g]
    taps = emit(Take(), emit(Transpose((2, 0, 1, 3, 4, 5)), taps), column_ids)  # [b, v, a, u, 1, o, g]
    taps = emit(Transpose((2, 4, 0, 3, 1, 5, 6)), taps)  # [a, 1, b, u, v, o, g]

    total = emit(Sum((5, 6, 7)), emit(MULTIPLY, windows, taps))
    whole = reshape(total, (count, rows * down, columns * across, channels))
    return emit(Slice((0, 0, 0, 0), (count, tall, wide, channels)), whole)


def _placed(rewriter: Rewriter, node: Node, starts: Shape, shape: Shape) -> Node:
    """As `Pad`, but what would lie outside the shape is cut off."""
    before = tuple(max(start, 0) for start in starts)
    cut = tuple(max(-start, 0) for start in starts)
    ends = zip(before, node.shape, cut, shape, strict=True)
    padded = rewriter.emit(Pad(before, tuple(max(a + b, c + d) for a, b, c, d in ends)), node)
    return rewriter.emit(Slice(cut, shape), padded)


def _taps(rewriter: Rewriter, size: int, stride: int, dilation: int, start: int) -> tuple[Node, int, int]:
    """Along one axis, for the pixels from `start` on: the kernel element of each [phase, tap], or an id
    outside it; the taps' spacing; and the zeros that the first window needs before the first place.
    """
    emit = rewriter.emit
    gap = dilation // stride if dilation % stride == 0 else 1
    first, last = ceil_div(start - (size - 1) * dilation, stride), ceil_div(start, stride)
    taps = (last - first) // gap + 1

    def number(value: int) -> Node:
        return rewriter.add(Constant(value, INT64))

    back = emit(SUBTRACT, number(taps - 1), rewriter.add(Arange(taps)))
    phases = rewriter.reshape(rewriter.add(Arange(stride)), (stride, 1))
    phases = emit(ADD, phases, number(start - stride * last))
    offsets = emit(ADD, phases, emit(MULTIPLY, back, number(stride * gap)))
    is_tap = emit(EQUAL, emit(REMAINDER, offsets, number(dilation)), number(0))
    ids = emit(WHERE, is_tap, emit(FLOOR_DIVIDE, offsets, number(dilation)), number(size))
    return ids, gap, (taps - 1) * gap - last
