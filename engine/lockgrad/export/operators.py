"""Each of the engine's primitives in ONNX operators.

Finding convolutions and pools among the primitives, since other runtimes have fast kernels for those.

`nn.pictures` moves the channels last, works on windows, and moves the channels back. What is not
recognized here is still exported, primitive by primitive.
"""

import math
import string
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from lockgrad.export.any_batch import AnyBatch, ExportError, Growing, Number
from lockgrad.export.writer import GraphWriter, OnnxMath, Value
from lockgrad.ir.dtypes import BOOL, FLOAT32, INT32, INT64
from lockgrad.ir.node import Node
from lockgrad.ir.ops import op, reductions, rows, views
from lockgrad.ir.ops.elementwise import ADD, DIVIDE, Cast, Elementwise
from lockgrad.ir.ops.op import Constant
from lockgrad.ir.ops.reductions import Einsum, Max, Sum
from lockgrad.ir.ops.views import Pad, Reshape, Slice, Transpose, Windows

_SAME_OPERATOR = {
    "add": "Add", "subtract": "Sub", "multiply": "Mul", "divide": "Div", "negate": "Neg", "absolute": "Abs",
    "maximum": "Max", "minimum": "Min", "power": "Pow", "sqrt": "Sqrt", "exp": "Exp", "log": "Log",
    "sin": "Sin", "cos": "Cos", "tanh": "Tanh", "floor": "Floor", "sigmoid": "Sigmoid", "where": "Where",
    "less": "Less", "less_equal": "LessOrEqual", "equal": "Equal",
    "and": "BitwiseAnd", "or": "BitwiseOr", "not": "BitwiseNot",
}  # fmt: skip
_PAST_ANY_END = 2**52  # exact in a float64, in which sizes that grow with the batch are computed
_ON_BOOLEANS = {"and": "And", "multiply": "And", "or": "Or", "not": "Not"}
# ONNX Runtime lacks these for some other types.
_ON_FLOAT32 = {"relu": "Relu", "elu": "Elu", "erf": "Erf"}
_COMPOSED = ("relu", "elu", "erf", "gelu", "silu", "logistic_loss", "floor_divide", "remainder")


@dataclass(frozen=True)
class NodeWriter:
    """Writes one node. Each method takes the names of the node's inputs, and returns that of its result."""

    writer: GraphWriter
    batch: AnyBatch
    node: Node

    def write(self, *inputs: str) -> str:
        method = _METHODS.get(type(self.node.op))
        if method is None:
            raise self.unsupported()
        return method(self, *inputs)

    def unsupported(self) -> ExportError:
        place = self.node.scope or "the model"
        if str(self.node.op) in ("scramble", "shift_right"):
            return ExportError(f"{place} draws random numbers outside training, which ONNX cannot repeat")
        if isinstance(self.op, rows.CheckExponents) or str(self.op) == "integer_power":
            return ExportError(f"{place} raises integers to a tensor's power; make the base a float")
        return ExportError(f"{place} uses the op `{self.node.op}`, which has no ONNX form")

    @property
    def op(self) -> Any:
        return self.node.op

    def numbers(self, read: Callable[[Any], tuple[float, ...]]) -> list[Number]:
        return self.batch.numbers(self.node, read)

    def literal(self, number: float) -> str:
        return self.writer.constant(number, self.node.dtype)

    def constant(self) -> str:
        return self.writer.scalar(self.numbers(lambda node: (node.op.value,))[0], self.node.dtype)

    def arange(self) -> str:
        count = self.writer.scalar(self.numbers(lambda node: node.shape)[0])
        return self.writer.op("Range", self.literal(0), count, self.literal(1))

    def cast(self, x: str) -> str:
        return self.writer.cast(x, self.node.dtype)

    def elementwise(self, *inputs: str) -> str:
        name, dtype = self.op.name, self.node.inputs[-1].dtype
        special = _ON_BOOLEANS if dtype == BOOL else _ON_FLOAT32 if dtype == FLOAT32 else {}
        if name == "where" and dtype == BOOL:
            choices = (self.writer.cast(choice, INT32) for choice in inputs[1:])
            return self.cast(self.writer.op("Where", inputs[0], *choices))
        if name == "negate" and dtype.kind == "u":  # ONNX negates signed types alone.
            return self.expression(*inputs)
        if kind := special.get(name) or _SAME_OPERATOR.get(name):
            return self.writer.op(kind, *inputs)
        if name not in _COMPOSED:
            raise self.unsupported()
        return self.expression(*inputs)

    def expression(self, *inputs: str) -> str:
        """The primitive's own expression. Integers go through int64, for which every operator exists."""
        dtype = self.node.dtype
        operands = (Value(self.writer, name, dtype) for name in inputs)
        wide = (each.astype(dtype if dtype.kind == "f" else INT64) for each in operands)
        result: Value = self.op.evaluate(OnnxMath(), *wide)
        return result.astype(dtype).name

    def reshape(self, x: str) -> str:
        shape = self.numbers(lambda node: node.shape)
        if sum(isinstance(size, Growing) for size in shape) == 1:
            shape = [-1 if isinstance(size, Growing) else size for size in shape]
        return self.writer.op("Reshape", x, self.writer.vector(shape))

    def transpose(self, x: str) -> str:
        return self.writer.op("Transpose", x, perm=self.op.order) if self.op.order else x

    def broadcast(self, x: str) -> str:
        return self.writer.op("Expand", x, self.writer.vector(self.numbers(lambda node: node.shape)))

    def slice(self, x: str) -> str:
        starts = self.numbers(lambda node: node.op.starts)
        ends = self.numbers(lambda node: tuple(np.add(node.op.starts, node.shape)))
        # A slice stops at the end of an axis, so the batch axis needs no size.
        whole = [size == full for size, full in zip(self.node.shape, self.node.inputs[0].shape, strict=True)]
        ends = [_PAST_ANY_END if is_whole else end for end, is_whole in zip(ends, whole, strict=True)]
        return self.writer.op("Slice", x, self.writer.vector(starts), self.writer.vector(ends))

    def pad(self, x: str) -> str:
        return self.writer.op("Pad", x, self.writer.vector(self.numbers(pad_widths)))

    def windows(self, pictures: str) -> str:
        _, down, across, height, width, _ = self.node.shape
        for axis, count, size, stride in zip(
            (1, 3), (down, across), (height, width), self.op.stride, strict=True
        ):
            places = np.arange(count)[:, np.newaxis] * stride + np.arange(size)
            pictures = self.writer.op("Gather", pictures, self.writer.constant(places), axis=axis)
        return self.writer.op("Transpose", pictures, perm=(0, 1, 3, 2, 4, 5))

    def reduce(self, x: str, *, kind: str) -> str:
        return self.writer.op(kind, x, self.writer.constant(self.op.axes), keepdims=1)

    def einsum(self, left: str, right: str) -> str:
        product = self.op
        by_matrix = len(product.right) == 2 and product.summed == product.left[-1:] == product.right[0]
        if by_matrix and product.result == product.left[:-1] + product.right[1]:
            return self.writer.op("MatMul", left, right)
        labels = "".join(dict.fromkeys(product.left + product.right))
        formula = product.formula.translate(str.maketrans(labels, string.ascii_lowercase[: len(labels)]))
        return self.writer.op("Einsum", left, right, equation=formula)

    def check(self, ids: str) -> str:
        """Gather refuses an id past the end, but counts a negative one from there: move those past it."""
        limit = self.writer.scalar(self.numbers(lambda node: (node.op.limit,))[0])
        return self.writer.op("Where", self.writer.op("Less", ids, self.literal(0)), limit, ids)

    def take(self, table: str, ids: str) -> str:
        emit, constant = self.writer.op, self.writer.constant
        if isinstance(self.node.inputs[1].op, rows.CheckBounds):
            return emit("Gather", table, ids)
        # An id outside the table reads zeros, here from a row added at the end.
        rank = len(self.node.inputs[0].shape)
        count = self.writer.scalar(self.numbers(lambda node: node.inputs[0].shape)[0])
        inside = emit("And", emit("GreaterOrEqual", ids, constant(0)), emit("Less", ids, count))
        padded = emit("Pad", table, constant([int(place == rank) for place in range(2 * rank)]))
        return emit("Gather", padded, emit("Where", inside, ids, count))


def pad_widths(node: Any) -> tuple[int, ...]:
    """The zeros that a `Pad` node puts before each axis, and then those after each."""
    return (*node.op.starts, *(np.subtract(node.shape, node.op.starts) - node.inputs[0].shape).tolist())


_METHODS: dict[type[op.Op], Callable[..., str]] = {
    op.Constant: NodeWriter.constant,
    op.Arange: NodeWriter.arange,
    Cast: NodeWriter.cast,
    Elementwise: NodeWriter.elementwise,
    views.Reshape: NodeWriter.reshape,
    views.Transpose: NodeWriter.transpose,
    views.Broadcast: NodeWriter.broadcast,
    views.Slice: NodeWriter.slice,
    views.Pad: NodeWriter.pad,
    views.Windows: NodeWriter.windows,
    reductions.Sum: partial(NodeWriter.reduce, kind="ReduceSum"),
    reductions.Max: partial(NodeWriter.reduce, kind="ReduceMax"),
    reductions.Einsum: NodeWriter.einsum,
    rows.CheckBounds: NodeWriter.check,
    rows.Take: NodeWriter.take,
}


_CHANNELS_FIRST, _CHANNELS_LAST = Transpose((0, 3, 1, 2)), Transpose((0, 2, 3, 1))
_CONVOLUTION, _KERNEL_ORDER = Einsum("nhwijc", "ijco", "nhwo"), Transpose((2, 3, 1, 0))


@dataclass(frozen=True)
class Operator:
    """One ONNX operator that stands for several nodes."""

    kind: str
    inputs: tuple[Node, ...]
    attributes: dict[str, Any]


def recognize(node: Node) -> Operator | None:
    """The operator that ends in `node`, if any. ONNX Runtime has them for float32 alone."""
    if node.op != _CHANNELS_FIRST or node.dtype != FLOAT32:
        return None
    return _convolution(node.inputs[0]) or _pool(node.inputs[0])


def _convolution(node: Node) -> Operator | None:
    bias: tuple[Node, ...] = ()
    if node.op == ADD and node.inputs[1].shape == node.inputs[0].shape[-1:]:
        node, bias = node.inputs[0], node.inputs[1:]
    if node.op != _CONVOLUTION:
        return None
    windows, kernel = node.inputs
    if not isinstance(windows.op, Windows) or kernel.op != _KERNEL_ORDER:
        return None
    pictures, pads = windows.inputs[0], (0, 0, 0, 0)
    if isinstance(pictures.op, Pad):
        _, top, left, _, _, bottom, right, _ = pad_widths(pictures)
        pictures, pads = pictures.inputs[0], (top, left, bottom, right)
    if pictures.op != _CHANNELS_LAST:
        return None
    attributes = {"kernel_shape": windows.op.size, "strides": windows.op.stride, "pads": pads}
    return Operator("Conv", (pictures.inputs[0], kernel.inputs[0], *bias), attributes)


def _pool(node: Node) -> Operator | None:
    divisor = None
    if node.op == DIVIDE and isinstance(constant := node.inputs[1].op, Constant):
        node, divisor = node.inputs[0], constant.value
    if not isinstance(node.op, Reshape) or not isinstance(node.inputs[0].op, Max if divisor is None else Sum):
        return None
    found = _pooled_windows(node.inputs[0])
    if found is None:
        return None
    pictures, windows = found
    count, down, across, _, _, channels = windows.spec(pictures.spec).shape
    whole = node.shape == (count, down, across, channels) and divisor in (None, math.prod(windows.size))
    if pictures.op != _CHANNELS_LAST or not whole:
        return None
    attributes = {"kernel_shape": windows.size, "strides": windows.stride}
    return Operator("MaxPool" if divisor is None else "AveragePool", pictures.inputs, attributes)


def _pooled_windows(reduction: Any) -> tuple[Node, Windows] | None:
    """The pictures under a reduction of windows. Windows that do not overlap are traced as a reshape."""
    view = reduction.inputs[0]
    if isinstance(view.op, Windows) and reduction.op.axes == (3, 4):
        return view.inputs[0], view.op
    if not isinstance(view.op, Reshape) or len(view.shape) != 6 or reduction.op.axes != (2, 4):
        return None
    count, down, height, across, width, channels = view.shape
    pictures = view.inputs[0]
    if pictures.shape != (count, down * height, across * width, channels):
        return None
    while isinstance(pictures.op, Slice) and not any(pictures.op.starts):
        pictures = pictures.inputs[0]
    return pictures, Windows((height, width), (height, width))
