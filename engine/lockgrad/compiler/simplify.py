"""Rewrites that leave less to compute and less to move."""

from dataclasses import replace

import numpy as np

from lockgrad.compiler.lookups import rewrite_lookups
from lockgrad.compiler.ops import squeezed
from lockgrad.ir.dtypes import Shape
from lockgrad.ir.node import Node
from lockgrad.ir.ops.elementwise import ADD, MULTIPLY, SUBTRACT, Merge, Pointwise
from lockgrad.ir.ops.op import Constant, Op
from lockgrad.ir.ops.reductions import Reduction
from lockgrad.ir.ops.rows import Scatter
from lockgrad.ir.ops.views import Broadcast, Pad, Reshape, Slice, Transpose, View
from lockgrad.ir.rewrite import Rewriter

_NEUTRAL = {ADD: 0, SUBTRACT: 0, MULTIPLY: 1}


class Simplify(Rewriter):
    """Tries each rule in turn. A rule gives the node to use, or `None` if it does not apply."""

    def emit(self, op: Op, *inputs: Node) -> Node:
        for rule in _RULES if inputs else ():
            if simpler := rule(self, op, inputs):
                return simpler
        return self.add(op, *inputs)

    def transpose(self, node: Node, order: tuple[int, ...]) -> Node:
        """Transpose a node that is first given as many axes as `order` has, as broadcasting would."""
        if not node.shape:
            return node
        padded = (1,) * (len(order) - len(node.shape)) + node.shape
        return self.emit(Transpose(order), self.reshape(node, padded))


def _shape(op: Op, inputs: tuple[Node, ...]) -> Shape:
    return op.spec(*(each.spec for each in inputs)).shape


def _fill_empty(rewriter: Simplify, op: Op, inputs: tuple[Node, ...]) -> Node | None:
    """An op on an empty tensor gives zeros, so that no kernel ever sees an empty axis."""
    if isinstance(op, Broadcast) or all(each.spec.size for each in inputs):
        return None
    if isinstance(op, Scatter):
        return inputs[0]
    shape, dtype = op.spec(*(each.spec for each in inputs))
    return rewriter.emit(Broadcast(shape), rewriter.add(Constant(0, dtype)))


def _drop_idle(rewriter: Simplify, op: Op, inputs: tuple[Node, ...]) -> Node | None:
    only_resizes = isinstance(op, Reshape | Broadcast | Slice | Pad | Reduction)
    if only_resizes and _shape(op, inputs) == inputs[0].shape:
        return inputs[0]
    if op in _NEUTRAL:
        for kept, other in (inputs, inputs[::-1])[: 1 if op == SUBTRACT else 2]:
            if isinstance(other.op, Constant) and other.op.value == _NEUTRAL[op]:
                return kept
    return None


def _fold_constants(rewriter: Simplify, op: Op, inputs: tuple[Node, ...]) -> Node | None:
    if not isinstance(op, Pointwise) or not all(isinstance(each.op, Constant) for each in inputs):
        return None
    with np.errstate(all="ignore"):
        value = op.compute(*(each.op.compute() for each in inputs))
    return rewriter.add(Constant(value.item(), value.dtype))


def _join_views(rewriter: Simplify, op: Op, inputs: tuple[Node, ...]) -> Node | None:
    source = inputs[0]
    match op, source.op:
        case (Reshape(), Reshape()) | (Broadcast(), Broadcast()):
            return rewriter.emit(op, *source.inputs)
        case Transpose(order), Transpose(earlier):
            return rewriter.emit(Transpose(tuple(earlier[axis] for axis in order)), *source.inputs)
        case Reshape(shape), Constant():
            return rewriter.add(Broadcast(shape), source)
        case View(), Broadcast() if not source.inputs[0].shape and not isinstance(op, Broadcast):
            return rewriter.emit(Broadcast(_shape(op, inputs)), *source.inputs)
        case Transpose(order), Broadcast():
            return rewriter.emit(Broadcast(_shape(op, inputs)), rewriter.transpose(source.inputs[0], order))
        case Transpose(order), _:
            moved = [axis for axis in order if source.shape[axis] != 1]
            return rewriter.reshape(source, _shape(op, inputs)) if moved == sorted(moved) else None
    return None


def _delay_broadcasts(rewriter: Simplify, op: Op, inputs: tuple[Node, ...]) -> Node | None:
    """Compute on the small tensor, and broadcast the result."""
    if not isinstance(op, Pointwise) or not any(isinstance(each.op, Broadcast) for each in inputs):
        return None
    small = (each.inputs[0] if isinstance(each.op, Broadcast) else each for each in inputs)
    return rewriter.emit(Broadcast(_shape(op, inputs)), rewriter.emit(op, *small))


def _delay_transposes(rewriter: Simplify, op: Op, inputs: tuple[Node, ...]) -> Node | None:
    """Compute in the order in which the data lies, and transpose the result.

    This is what keeps images channels-last from one convolution to the next.
    """
    if not isinstance(op, Pointwise | Reduction):
        return None
    shape = _shape(op, inputs) if isinstance(op, Pointwise) else inputs[0].shape
    whole = [each for each in inputs if squeezed(each.shape) == squeezed(shape)]
    transpose = whole[0].op if whole else None
    if not isinstance(transpose, Transpose) or any((x.op, x.shape) != (transpose, shape) for x in whole):
        return None
    if isinstance(op, Reduction):
        op = replace(op, axes=tuple(sorted(transpose.order[axis] for axis in op.axes)))
    untransposed = (rewriter.transpose(each, transpose.inverse) for each in inputs)
    return rewriter.emit(transpose, rewriter.emit(op, *untransposed))


def _skip_merged_rows(rewriter: Simplify, op: Op, inputs: tuple[Node, ...]) -> Node | None:
    """Drop the merge of rows that a branch replaces in place: if it does not run, they stay as they are."""
    if isinstance(op, Merge) and len(inputs) == 3:
        _, value, otherwise = inputs
        if value.op == Scatter(in_place=True) and value.inputs[0] is otherwise:
            return value
    return None


_RULES = (
    _fill_empty,
    _drop_idle,
    _fold_constants,
    _join_views,
    _delay_broadcasts,
    _delay_transposes,
    _skip_merged_rows,
    rewrite_lookups,
)
