"""Making each token a row, where a batch has only a few long sequences.

Threads share out a kernel's first axis, and a chain keeps a block of that axis in cache. Two sequences would
feed only two threads. So a dense layer takes [batch · length, width], and the ops that follow it do too.
"""

from dataclasses import replace

from lockgrad.compiler.ops import ENOUGH_ROWS
from lockgrad.compiler.simplify import Simplify
from lockgrad.ir.dtypes import Shape
from lockgrad.ir.graph import Graph
from lockgrad.ir.node import Node
from lockgrad.ir.ops.elementwise import Elementwise
from lockgrad.ir.ops.op import Op
from lockgrad.ir.ops.reductions import Einsum, Reduction
from lockgrad.ir.ops.views import Reshape, View
from lockgrad.ir.scan import Scan

_LONG_SEQUENCE = 128


def with_tokens_as_rows(graph: Graph) -> Graph:
    def may_apply(graph: Graph) -> bool:
        bodies = (node.op.body for node in graph.nodes if isinstance(node.op, Scan))
        return any(_is_few_sequences(node.shape) for node in graph.nodes) or any(map(may_apply, bodies))

    return _TokensAsRows().run(graph) if may_apply(graph) else graph


def _is_few_sequences(shape: Shape) -> bool:
    return len(shape) == 3 and 1 < shape[0] < ENOUGH_ROWS and shape[1] >= _LONG_SEQUENCE


def _merged(shape: Shape) -> Shape:
    return (shape[0] * shape[1], shape[2]) if len(shape) == 3 else shape


def _is_merged(node: Node) -> bool:
    is_reshaped = isinstance(node.op, Reshape) and node.inputs[0].shape == _merged(node.shape)
    return is_reshaped and _is_few_sequences(node.shape)


def _lies_whole(node: Node) -> bool:
    return _lies_whole(node.inputs[0]) if isinstance(node.op, Reshape) else not isinstance(node.op, View)


class _TokensAsRows(Simplify):
    def emit(self, op: Op, *inputs: Node) -> Node:
        merged = self._on_tokens(op, inputs)
        if merged is None:
            return super().emit(op, *inputs)
        shape = op.spec(*(each.spec for each in inputs)).shape
        return self.reshape(super().emit(merged, *(self.reshape(x, _merged(x.shape)) for x in inputs)), shape)

    def _on_tokens(self, op: Op, inputs: tuple[Node, ...]) -> Op | None:
        """The op that does the same once the first two of three axes are merged, if that is to be done."""
        sequences = [node for node in inputs if len(node.shape) >= 3]
        if not sequences or not all(_is_few_sequences(x.shape) and _lies_whole(x) for x in sequences):
            return None
        match op:
            case Einsum(left, right, result):
                pair, terms = max(left, right, key=len)[:2], (left, right, result)
                if all(x[:2] == pair if len(x) == 3 else set(pair).isdisjoint(x) for x in terms):
                    return Einsum(*(term.replace(pair, pair[0]) for term in terms))
            case Reduction(axes) if _is_merged(inputs[0]) and (0 in axes) == (1 in axes):
                return replace(op, axes=tuple(axis - 1 for axis in axes if axis))
            case Elementwise() if any(map(_is_merged, inputs)):
                rows = {node.shape[:2] for node in sequences}
                return op if len(rows) == 1 and all(len(node.shape) != 2 for node in inputs) else None
        return None
