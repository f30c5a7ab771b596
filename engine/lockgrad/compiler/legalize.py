"""Rewrites that leave only what a kernel can do, on operands that lie as it needs them.

A long sum over the rows of a batch is cut into blocks here. Shapes alone decide how, never threads.
"""

import math
from dataclasses import replace

from lockgrad.compiler.layout import layout_of
from lockgrad.compiler.ops import Copy, InBlocks, WideScatterAdd, ceil_div, squeezed
from lockgrad.compiler.winograd import WinogradTransform
from lockgrad.ir.dtypes import Shape
from lockgrad.ir.graph import Graph
from lockgrad.ir.node import Node, TupleItem
from lockgrad.ir.ops.elementwise import MULTIPLY, Cast
from lockgrad.ir.ops.foreign import ForeignCalls
from lockgrad.ir.ops.lines import LineOp
from lockgrad.ir.ops.op import Op, State
from lockgrad.ir.ops.reductions import Einsum, Reduction, Sum, is_long
from lockgrad.ir.ops.rows import CheckBounds, FirstOccurrence, Scatter, ScatterAdd, Take
from lockgrad.ir.ops.views import Fold, Pad, Reshape, Transpose, View
from lockgrad.ir.rewrite import Rewriter, ScanResults
from lockgrad.ir.scan import OpenScan

# These have a kernel each, which takes whole row-major operands. All other ops become fused loops.
ROUTINES = (ScatterAdd, CheckBounds, FirstOccurrence, Fold, LineOp, ForeignCalls, WinogradTransform)

_FEWEST_BLOCKS, _MOST_BLOCKS = 8, 64
_SMALL_SUM = 2048  # elements; one thread does that many sooner than it could share them
_SHORT_TOTAL = 256  # terms in a block; with fewer, adding up its lanes takes too long
_SHORT_PRODUCT = 256  # terms in a block; with fewer, storing the partial products takes too long
_LARGE_MATRIX = 1 << 20  # elements; a smaller one is copied within the caches
_FEWEST_COLUMNS = 16  # to fill a register tile


def _power_of_two_above(number: float) -> int:
    return 1 << max(math.ceil(math.log2(number)), 0)


def _reduction_block(op: Reduction, shape: Shape) -> int | None:
    """The rows in a block, for a reduction over the rows: the first axis of more than one element."""
    first, rows = next((axis, size) for axis, size in enumerate(shape) if size != 1)
    terms = math.prod(shape[axis] for axis in op.axes)
    if first not in op.axes or math.prod(shape) < _SMALL_SUM:
        return None
    wanted_terms = _SHORT_TOTAL if terms == math.prod(shape) else 16 if terms >= 128 else 8
    block = _power_of_two_above(max(rows / _MOST_BLOCKS, wanted_terms / (terms // rows)))
    return block if rows >= 4 * block else None


def _einsum_block(op: Einsum, sizes: dict[str, int]) -> int | None:
    """The rows in a block, for a product whose sum runs over the rows of a batch.

    Blocks pay where the product is small beside its operands, as for a convolution's weights.
    """
    if op.shared or op.left[0] not in op.summed:
        return None
    rows, sides = sizes[op.left[0]], (op.summed, op.own(op.left), op.own(op.right))
    summed, height, width = (math.prod(sizes[label] for label in labels) for labels in sides)
    block = _power_of_two_above(max(rows / _MOST_BLOCKS, _SHORT_PRODUCT * rows / summed))

    def operands_per_result(block: int) -> float:
        return summed * (height + width) / (ceil_div(rows, block) * height * width)

    # A convolution's result is large, and without blocks it has only a kernel's few rows to share out.
    while len(op.own(op.left)) > 1 and operands_per_result(block) < 8 and rows >= 2 * block * _FEWEST_BLOCKS:
        block *= 2
    return block if ceil_div(rows, block) >= _FEWEST_BLOCKS and operands_per_result(block) >= 4 else None


def _order_of_larger(op: Einsum, sizes: dict[str, int]) -> str | None:
    """An order for a small left operand that has a batch's axes the other way round than a large term has.

    After a copy in that order, the axes merge into one, and the product is one of plain matrices.
    """
    tokens = op.left[:2]
    larger = next((term for term in (op.result, op.right) if term[:2] == tokens[::-1]), "")
    if op.shared or len(op.left) != 3 or len(larger) != 3 or sizes[larger[2]] < 2 * sizes[op.left[2]]:
        return None
    return larger[:2] + op.left[2]


def _is_cheaper_transposed(op: Einsum, sizes: dict[str, int]) -> bool:
    """Whether transposing the left matrix and the result moves far less than transposing the right one.

    So it is for the input gradient of a layer that is much wider than its batch.
    """
    if (len(op.left), len(op.right), len(op.result)) != (2, 2, 2):
        return False
    rows, columns, depth = (sizes[label] for label in op.result + op.summed)
    return rows >= _FEWEST_COLUMNS and columns * depth >= max(2 * rows * (columns + depth), _LARGE_MATRIX)


class Legalize(Rewriter):
    def emit(self, op: Op, *inputs: Node) -> Node:
        match op:
            case Reshape(shape) if not layout_of(inputs[0]).reshaped(shape):
                return self.add(op, self.add(Copy(), *inputs))
            case Einsum():
                return self._einsum(op, *inputs)
            case Reduction(axes) if all(inputs[0].shape[axis] == 1 for axis in axes):
                return inputs[0]
            case Reduction():
                return self._in_blocks(op, _reduction_block(op, inputs[0].shape), *inputs)
            case ScatterAdd(count) if is_long(inputs[1].spec.size, inputs[0].dtype):
                return self._add_rows_in_float64(count, *inputs)
            case Take() | Pad():
                return self.add(op, *map(self._stored, inputs))
            case Scatter(in_place):
                table, ids, rows = inputs
                if not (in_place and isinstance(table.op, State | Scatter)):
                    table = self._unguarded_copy(table) if in_place else self.add(Copy(object()), table)
                return self.add(Scatter(in_place=True), table, self._stored(ids), rows)
        return self.add(op, *(map(self._whole, inputs) if isinstance(op, ROUTINES) else inputs))

    def as_guard(self, node: Node) -> Node:
        return self._whole(node)

    def finish(self, graph: Graph) -> Graph:
        return with_own_results(graph)

    def stays_in_loop(self, node: Node) -> bool:
        is_written_to = isinstance(node.op, Copy) and node.op.owner is not None
        return is_written_to or super().stays_in_loop(node)

    def emit_scan(self, loop: OpenScan, outer: dict[Node, Node], finals: list[Node]) -> ScanResults:
        return super().emit_scan(loop, outer | {row: self._whole(outer[row]) for row in loop.rows}, finals)

    def _stored(self, node: Node) -> Node:
        return node if layout_of(node).stored else self.add(Copy(), node)

    def _whole(self, node: Node) -> Node:
        layout = layout_of(node)
        return node if layout.stored and layout.is_whole else self.add(Copy(), node)

    def _unguarded_copy(self, table: Node) -> Node:
        """Copy a table outside the branch that replaces its rows, since that branch may not run."""
        guard, self.guard = self.guard, table.guard
        copy = self.add(Copy(object()), table)
        self.guard = guard
        return copy

    def _add_rows_in_float64(self, count: int, rows: Node, ids: Node) -> Node:
        """A scatter-add in float64. For a long table, an id's sum is made at its first index, then moved."""
        ids, length = self._whole(ids), ids.spec.size
        places = ids if count <= length else self.add(FirstOccurrence(), ids)
        wide = self.add(WideScatterAdd(min(count, length)), self._whole(rows), places)
        sums = self.add(Cast(rows.dtype), wide)
        return sums if count <= length else self.add(ScatterAdd(count), sums, ids)

    def _in_blocks(self, op: Reduction | Einsum, block: int | None, *inputs: Node) -> Node:
        if block is None:
            return self.add(op, *inputs)
        partials = self.add(InBlocks(op, block), *inputs)
        total = replace(op, axes=(0,)) if isinstance(op, Reduction) else Sum((0,))
        return self.reshape(self.add(total, partials), partials.shape[1:])

    def _einsum(self, op: Einsum, left: Node, right: Node) -> Node:
        """Arrange a product as a matmul kernel needs it: `right` has stride 1 on the result's last axis."""
        sizes = op.sizes(left.shape, right.shape)
        if 1 in sizes.values():
            terms = ("".join(x for x in term if sizes[x] != 1) for term in (op.left, op.right, op.result))
            operands = (self.reshape(each, squeezed(each.shape)) for each in (left, right))
            return self.reshape(self._einsum(Einsum(*terms), *operands), tuple(sizes[x] for x in op.result))
        if not (op.summed and op.own(op.left) and op.own(op.right)):
            return self._multiply_and_sum(op, left, right)
        if order := _order_of_larger(op, sizes):
            left, op = self.add(Copy(), self._arranged(left, op.left, order)), replace(op, left=order)
        last = op.result[-1]
        if last in op.shared:
            order = op.shared + op.own(op.left) + op.own(op.right)
            return self._arranged(self._einsum(replace(op, result=order), left, right), order, op.result)
        if last in op.left:
            return self._einsum(Einsum(op.right, op.left, op.result), right, left)
        layout = layout_of(right)
        if not layout.stored or layout.strides[op.right.index(last)] != 1:
            if layout.stored and _is_cheaper_transposed(op, sizes):
                swapped = self._einsum(Einsum(op.right, op.left, order := last + op.result[:-1]), right, left)
                return self.add(Copy(), self._arranged(swapped, order, op.result))
            order = op.shared + op.summed + op.own(op.right)
            right, op = self.add(Copy(), self._arranged(right, op.right, order)), replace(op, right=order)
        return self._in_blocks(op, _einsum_block(op, sizes), self._stored(left), right)

    def _multiply_and_sum(self, op: Einsum, left: Node, right: Node) -> Node:
        """A dot, matrix-vector or outer product as a plain loop, as it would not fill a register tile."""
        larger = op.left if op.own(op.left) else op.right
        order = larger if op.summed else op.result
        factors = self._arranged(left, op.left, order), self._arranged(right, op.right, order)
        product = self.add(MULTIPLY, *factors)
        total = self.emit(Sum(tuple(sorted(map(order.index, op.summed)))), product)
        kept = "".join(label for label in order if label in op.result)
        return self._arranged(self.reshape(total, squeezed(total.shape)), kept, op.result)

    def _arranged(self, node: Node, labels: str, wanted: str) -> Node:
        """A view with the axes in the wanted order, and of size 1 for each label that it lacks."""
        order = tuple(labels.index(label) for label in wanted if label in labels)
        ordered = node if order == tuple(sorted(order)) else self.add(Transpose(order), node)
        return self.reshape(ordered, tuple(node.shape[labels.index(x)] if x in labels else 1 for x in wanted))


def with_own_results(graph: Graph) -> Graph:
    """Make each result a computed node of its own, so that it can be computed where it belongs."""
    nodes = list(graph.nodes)

    def copy(node: Node, owner: object) -> Node:
        nodes.append(Node(Copy(owner), (node,), node.spec))
        return nodes[-1]

    outputs = {name: copy(node, name) for name, node in graph.outputs.items()}
    updates, used = {}, set()
    for tensor, node in graph.updates.items():
        state = graph.states[tensor]
        if node is state or not node.spec.size:
            continue
        lies_elsewhere = not node.inputs or isinstance(node.op, View | Scatter | TupleItem)
        if written_table(node) is not state and (node in used or lies_elsewhere):
            node = copy(node, state)
        updates[tensor] = node
        used.add(node)
    return replace(graph, nodes=nodes, outputs=outputs, updates=updates)


def written_table(node: Node) -> Node:
    """The node in whose memory `node` lies, after any rows were replaced in it."""
    while isinstance(node.op, Scatter):
        node = node.inputs[0]
    return node
