"""Lowering a fused group of nodes to one loop nest over strided addresses."""

from collections.abc import Container
from dataclasses import replace

from lockgrad.compiler.fusion import Group, Reducing, loop_shape, read_of
from lockgrad.compiler.kernel import Address, Apply, Index, Load, Loop, Number, Product, Store, Term
from lockgrad.compiler.layout import StridedLayout, layout_of, row_major
from lockgrad.compiler.ops import InBlocks, unblocked
from lockgrad.core.storage import CACHE_LINE
from lockgrad.ir.dtypes import INT32, INT64, DType, Shape
from lockgrad.ir.node import Node
from lockgrad.ir.ops.elementwise import AND, LESS, LESS_EQUAL, Pointwise
from lockgrad.ir.ops.op import Arange, Constant
from lockgrad.ir.ops.reductions import Einsum, Reduction, Sum
from lockgrad.ir.ops.rows import Scatter, Take
from lockgrad.ir.ops.views import Pad

_LARGE_WEIGHT = 1 << 16  # elements
# In a loop, a thread that keeps its rows needs no barrier, which pays while the weights fit in its cache.
_LARGE_WEIGHT_IN_LOOP = 1 << 19
_VOCABULARY = 4096  # columns, from which a layer counts as one over a vocabulary


def lower(group: Group, stored: Container[Node], in_loop: bool = False) -> tuple[Loop, list[Node]]:
    """The group's loop, with its axes not yet merged, and the node behind each of its arguments."""
    lowering = _Lowering(group)
    for member in group.members:
        lowering.compute(member)
        if member in stored:
            lowering.store(member)
    return lowering.loop(_LARGE_WEIGHT_IN_LOOP if in_loop else _LARGE_WEIGHT), list(lowering.arguments)


def _shares_columns(shape: Shape, product: Product, large_weight: int) -> bool:
    """Whether threads should take a matmul's columns and not its rows.

    A layer that is wider than its batch then has each thread read and update its own slice of the
    weights, which stays in that core's cache from step to step. But where the weights' rows do not
    start on cache lines, two threads would write to one line in every row.
    """
    if len(shape) != 3:
        return False
    rows, columns, depth = shape
    is_weight_gradient = product.left.strides[0] == 1
    if is_weight_gradient and columns * product.left.dtype.itemsize % CACHE_LINE:
        return False
    batch, inputs = (depth, rows) if is_weight_gradient else (rows, depth)
    return columns >= batch and columns * inputs >= large_weight


def _has_few_rows(shape: Shape, kept: list[int], product: Product) -> bool:
    """Whether a product is a weight gradient whose first axis is too short to share out among threads.

    A convolution's few rows would go unevenly. In an output layer over a vocabulary, each thread's rows would
    need all of the logits' gradient, where its columns need only a part.
    """
    if len(kept) == 2 and product.left.strides[0] == 1 and not product.right.strides[0]:
        return shape[1] >= max(2 * shape[0], _VOCABULARY)
    is_weight_gradient = len(kept) > 2 and product.left.strides[kept[-2]] == 1
    line = CACHE_LINE // product.left.dtype.itemsize
    columns = shape[kept[-1]]
    return is_weight_gradient and not product.right.strides[0] and columns > 2 * line * shape[0]


class _Lowering:
    def __init__(self, group: Group) -> None:
        self.arguments: dict[Node, int] = {}
        self.terms: dict[Term, int] = {}
        self.values: dict[Node, int] = {}
        self.stores: list[Store] = []
        self.shape = loop_shape(group.first)
        self.reduced, self.block = group.reducing or Reducing((), None)
        if isinstance(op := unblocked(group.first.op), Einsum):
            self._start_product(op, group.first)

    def loop(self, large_weight: int) -> Loop:
        kept = [axis for axis in range(len(self.shape)) if axis not in self.reduced]
        split = self.reduced[0] if self.block else kept[0] if kept else None
        product = next(iter(self.terms))
        if isinstance(product, Product) and not self.block:
            few_rows = _has_few_rows(self.shape, kept, product)
            split = kept[-1] if few_rows or _shares_columns(self.shape, product, large_weight) else split
        rows = 1 if split is None else self.shape[split]
        return Loop(self.shape, self.reduced, tuple(self.terms), tuple(self.stores), split, rows, self.block)

    def compute(self, node: Node) -> None:
        match unblocked(node.op):
            case Pointwise() as op:
                operands = (self._operand(node, position) for position in range(len(node.inputs)))
                self.values[node] = self._term(Apply(op, tuple(operands)))
            case Take():
                self.values[node] = self._term(Load(self._row_address(node, node.shape)))
            case Pad(starts):
                self.values[node] = self._term(Load(self._padded_address(node, starts)))
            case Reduction():
                self.values[node] = self._operand(node, 0)
            case Scatter():
                self.values[node] = self._operand(node, 2)

    def store(self, node: Node) -> None:
        op, term = unblocked(node.op), self.values[node]
        if isinstance(op, Scatter):
            address = self._row_address(node, node.inputs[2].shape)
            self.stores.append(Store(term, replace(address, argument=self._argument(node))))
            return
        whole = op.spec(*(each.spec for each in node.inputs)).shape
        layout = StridedLayout(node, whole, row_major(whole))
        if isinstance(op, Reduction):
            address = self._address(layout.broadcast(node.inputs[0].shape))
            self.stores.append(Store(term, address, "sum" if isinstance(op, Sum) else "max"))
        else:
            self.stores.append(Store(term, self._address(layout)))

    def _start_product(self, op: Einsum, node: Node) -> None:
        sizes = op.sizes(*(each.shape for each in node.inputs))
        labels = op.result + op.summed
        self.shape = tuple(sizes[label] for label in labels)
        self.reduced = tuple(range(len(op.result), len(labels)))
        self.block = node.op.block if isinstance(node.op, InBlocks) else None

        def operand(source: Node, term: str) -> Address:
            layout = layout_of(source)
            strides = tuple(layout.strides[term.index(label)] if label in term else 0 for label in labels)
            return self._address(replace(layout, shape=self.shape, strides=strides))

        self.values[node] = self._term(Product(*map(operand, node.inputs, (op.left, op.right))))

    def _operand(self, node: Node, position: int) -> int:
        source, aligned = read_of(node, position)
        if aligned and source in self.values:
            return self.values[source]
        operand = node.inputs[position]
        shape = node.shape if isinstance(node.op, Pointwise) else operand.shape
        return self._load(layout_of(operand).broadcast(shape))

    def _load(self, layout: StridedLayout) -> int:
        match layout.base.op:
            case Constant(value, dtype):
                return self._term(Number(value, dtype))
            case Arange():
                return self._term(Index(self._strides(layout), layout.offset, INT64))
        return self._term(Load(self._address(layout)))

    def _row_address(self, node: Node, shape: Shape) -> Address:
        """The address of `table[ids]`, where the table and the ids are the node's first two inputs."""
        table, ids = map(layout_of, node.inputs[:2])
        row = self._load(replace(ids, shape=shape, strides=ids.strides + (0,) * (len(table.shape) - 1)))
        strides = (0,) * len(ids.shape) + table.strides[1:]
        within_row = self._address(replace(table, shape=shape, strides=strides))
        mask = self._in_range(row, table.shape[0], INT64)
        return replace(within_row, row=row, row_stride=table.strides[0], mask=mask)

    def _padded_address(self, node: Node, starts: Shape) -> Address:
        source = layout_of(node.inputs[0])
        mask = None
        for axis, size in enumerate(source.shape):
            if size != node.shape[axis]:
                along = tuple(int(each == axis) for each in range(len(node.shape)))
                strides = self._strides(replace(source, shape=node.shape, strides=along))
                inside = self._in_range(self._term(Index(strides, -starts[axis], INT32)), size, INT32)
                mask = inside if mask is None else self._term(Apply(AND, (mask, inside)))
        shift = sum(start * stride for start, stride in zip(starts, source.strides, strict=True))
        shifted = replace(source, shape=node.shape, offset=source.offset - shift)
        first = next((axis for axis, size in enumerate(node.shape) if size != 1), 0)
        sides = zip(source.shape[first + 1 :], source.strides[first + 1 :], strict=True)
        last = source.offset + sum((size - 1) * stride for size, stride in sides)
        keeps_rows = source.shape[first] == node.shape[first]
        return replace(self._address(shifted), mask=mask, last_unmasked=last if keeps_rows else None)

    def _in_range(self, term: int, limit: int, dtype: DType) -> int:
        not_negative = self._term(Apply(LESS_EQUAL, (self._term(Number(0, dtype)), term)))
        below = self._term(Apply(LESS, (term, self._term(Number(limit, dtype)))))
        return self._term(Apply(AND, (not_negative, below)))

    def _address(self, layout: StridedLayout) -> Address:
        return Address(self._argument(layout.base), layout.base.dtype, self._strides(layout), layout.offset)

    def _strides(self, layout: StridedLayout) -> Shape:
        """A layout's strides along the loop's axes, of which none has size 1 and the summed come last."""
        strides = [stride for size, stride in zip(layout.shape, layout.strides, strict=True) if size != 1]
        return (*strides, *(0,) * (len(self.shape) - len(strides)))

    def _argument(self, node: Node) -> int:
        return self.arguments.setdefault(node, len(self.arguments))

    def _term(self, term: Term) -> int:
        return self.terms.setdefault(term, len(self.terms))
