"""Products with rows that were looked up in a small table, done on the table's rows instead.

Where a batch has many more tokens than there are ids, as in a model of characters, a layer after an embedding
multiplies the same few rows again and again. `table[ids] @ weight` is `(table @ weight)[ids]`, and both
gradients follow from the sum of the result's gradient for each id.
"""

import math
from collections.abc import Iterator
from typing import NamedTuple

from lockgrad.ir.dtypes import INT32
from lockgrad.ir.node import Node
from lockgrad.ir.ops.elementwise import LESS, WHERE
from lockgrad.ir.ops.op import Constant, Op
from lockgrad.ir.ops.reductions import Einsum
from lockgrad.ir.ops.rows import ScatterAdd, Take
from lockgrad.ir.ops.views import Broadcast, Reshape, Transpose
from lockgrad.ir.rewrite import Rewriter

_FEWEST_REPEATS = 4  # of an id, on average
_NARROWEST_ROW = 32  # The product with a narrower one costs no more than moving its results.


class _Term(NamedTuple):
    node: Node
    labels: str


def rewrite_lookups(rewriter: Rewriter, op: Op, inputs: tuple[Node, ...]) -> Node | None:
    if isinstance(op, ScatterAdd):
        return _table_gradient(rewriter, op.count, *inputs)
    if not isinstance(op, Einsum) or op.shared:
        return None
    for rows, other in _both_ways(op, inputs):
        if not isinstance(rows.node.op, Take) or len(rows.node.inputs[0].shape) != 2:
            continue
        (table, ids), row = rows.node.inputs, op.unused_label
        tokens, feature = _Term(ids, rows.labels[:-1]), rows.labels[-1]
        if not _pays(table.shape[0], table.shape[1], ids):
            continue
        if op.summed == feature and set(op.result[: len(tokens.labels)]) == set(tokens.labels):
            order, columns = op.result[: len(tokens.labels)], op.result[len(tokens.labels) :]
            products = rewriter.emit(Einsum(row + feature, other.labels, row + columns), table, other.node)
            return rewriter.emit(Take(), products, _in_order(rewriter, tokens, order))
        if set(op.summed) == set(tokens.labels) and (
            sums := _sums_by_id(rewriter, other, tokens, table.shape[0])
        ):
            product = Einsum(row + feature, row + sums.labels, op.result)
            return rewriter.emit(product, _used_rows(rewriter, table, ids), sums.node)
    return None


def _table_gradient(rewriter: Rewriter, count: int, rows: Node, ids: Node) -> Node | None:
    """The sums for each id of a product's rows, as a product of the sums of its operand's."""
    product = rows.inputs[0] if isinstance(rows.op, Reshape) else rows
    op = product.op
    if not isinstance(op, Einsum) or op.shared or len(rows.shape) != 2:
        return None
    if product.shape[-1:] != rows.shape[1:] or not _pays(count, rows.shape[1], ids):
        return None
    for gradient, weight in _both_ways(op, product.inputs):
        if op.own(gradient.labels) == op.result[:-1]:
            tokens, row = _Term(rewriter.reshape(ids, product.shape[:-1]), op.result[:-1]), op.unused_label
            if sums := _sums_by_id(rewriter, gradient, tokens, count):
                smaller = Einsum(row + sums.labels, weight.labels, row + op.result[-1])
                return rewriter.emit(smaller, sums.node, weight.node)
    return None


def _pays(count: int, width: int, ids: Node) -> bool:
    return width >= _NARROWEST_ROW and 0 < count * _FEWEST_REPEATS <= ids.spec.size


def _sums_by_id(rewriter: Rewriter, values: _Term, ids: _Term, count: int) -> _Term | None:
    """The sum of the values of each id, and the labels of all its axes but the first.

    None unless the values' first axes are those of the ids, in any order.
    """
    rank = len(ids.labels)
    if set(values.labels[:rank]) != set(ids.labels):
        return None
    length, row = math.prod(values.node.shape[:rank]), values.node.shape[rank:]
    listed = rewriter.reshape(_in_order(rewriter, ids, values.labels[:rank]), (length,))
    sums = rewriter.emit(ScatterAdd(count), rewriter.reshape(values.node, (length, *row)), listed)
    return _Term(sums, values.labels[rank:])


def _used_rows(rewriter: Rewriter, table: Node, ids: Node) -> Node:
    """The table with zeros in the rows that no id picks, so that a NaN in one still spoils nothing."""
    count, length = table.shape[0], ids.spec.size
    ones = rewriter.add(Broadcast((length, 1)), rewriter.add(Constant(1, INT32)))
    uses = rewriter.add(ScatterAdd(count), ones, rewriter.reshape(ids, (length,)))
    is_used = rewriter.add(LESS, rewriter.add(Constant(0, INT32)), uses)
    return rewriter.add(WHERE, is_used, table, rewriter.add(Constant(0, table.dtype)))


def _in_order(rewriter: Rewriter, term: _Term, order: str) -> Node:
    return rewriter.emit(Transpose(tuple(map(term.labels.index, order))), term.node)


def _both_ways(op: Einsum, inputs: tuple[Node, ...]) -> Iterator[tuple[_Term, _Term]]:
    left, right = map(_Term, inputs, (op.left, op.right))
    yield from ((left, right), (right, left))
