"""Each of the engine's primitives in ONNX operators, and the convolutions and pools that several make up.

Other runtimes have fast kernels for those. `nn.conv` moves the channels last, works on windows, and moves the
channels back. What is not recognized is still exported, primitive by primitive.
"""

import math
import string
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from lockgrad.export.any_batch import AnyBatch, BatchLinear, ExportError, Number
from lockgrad.export.lines import running_sums, sorted_places
from lockgrad.export.writer import GraphWriter, OnnxMath, Value
from lockgrad.ir.dtypes import BOOL, FLOAT32, INT32, INT64, UINT8, Array
from lockgrad.ir.graph import ancestors
from lockgrad.ir.node import Node
from lockgrad.ir.ops.elementwise import ADD, DIVIDE, WHERE, Cast, Elementwise
from lockgrad.ir.ops.lines import ArgSort, CumSum
from lockgrad.ir.ops.op import Arange, Constant
from lockgrad.ir.ops.reductions import Einsum, Max, Sum
from lockgrad.ir.ops.rows import CheckBounds, CheckExponents, ScatterAdd, Take
from lockgrad.ir.ops.views import Broadcast, Fold, Pad, Reshape, Slice, Transpose, Windows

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
_COMPOSED = (
    "relu", "elu", "erf", "gelu", "silu", "logistic_loss", "floor_divide", "remainder",
    "gelu_slope", "log1p", "expm1",
)  # fmt: skip
_CHANNELS_FIRST, _CHANNELS_LAST = Transpose((0, 3, 1, 2)), Transpose((0, 2, 3, 1))
_CONVOLUTION, _KERNEL_ORDER = Einsum("nhwijc", "ijco", "nhwo"), Transpose((2, 3, 1, 0))
_GROUPED, _GROUPED_ORDER = Einsum("nhwijgc", "ijgco", "nhwgo"), Transpose((3, 4, 0, 2, 1))
_TRANSPOSED, _GROUPED_TRANSPOSED = Einsum("nhwo", "ijco", "nhwijc"), Einsum("nhwgo", "ijgco", "nhwijgc")


@dataclass(frozen=True)
class NodeWriter:
    """Writes one node. The methods take the names of the node's inputs, and return that of its result."""

    writer: GraphWriter
    batch: AnyBatch
    node: Node

    def write(self, *inputs: str) -> str:  # noqa: C901 (a flat list of cases)
        writer, emit, dtype = self.writer, self.writer.op, self.node.dtype
        match self.node.op:
            case Constant():
                return writer.scalar(self.numbers(lambda node: (node.op.value,))[0], dtype)
            case Arange():
                count = writer.scalar(self.numbers(lambda node: node.shape)[0])
                return emit("Range", writer.constant(0, dtype), count, writer.constant(1, dtype))
            case Cast():
                return writer.cast(inputs[0], dtype)
            case Transpose(order):
                return emit("Transpose", *inputs, perm=order) if order else inputs[0]
            case Broadcast():
                return emit("Expand", *inputs, writer.vector(self.numbers(lambda node: node.shape)))
            case Pad():
                return emit("Pad", *inputs, writer.vector(self.numbers(_pad_widths)))
            case Sum(axes) | Max(axes):
                kind = "ReduceSum" if isinstance(self.op, Sum) else "ReduceMax"
                return emit(kind, *inputs, writer.constant(axes), keepdims=1)
            case CheckBounds() if not isinstance(self.op, CheckExponents):
                return self.checked(*inputs)
            case Elementwise():
                return self.elementwise(*inputs)
            case Reshape():
                return self.reshape(*inputs)
            case Slice():
                return self.slice(*inputs)
            case Windows():
                return self.windows(*inputs)
            case Fold():
                return self.fold(*inputs)
            case Einsum():
                return self.einsum(*inputs)
            case Take():
                return self.take(*inputs)
            case ScatterAdd():
                return self.scatter_add(*inputs)
            case CumSum() as running:
                return running_sums(writer, running, inputs[0], dtype)
            case ArgSort() as order:
                count = writer.vector(self.numbers(lambda node: (node.op.count,)))
                return sorted_places(writer, order, inputs[0], self.node.inputs[0].dtype, count)
        raise self.unsupported()

    def unsupported(self) -> ExportError:
        place = self.node.scope or "the model"
        if str(self.node.op) in ("scramble", "shift_right"):
            return ExportError(f"{place} draws random numbers outside training, which ONNX cannot repeat")
        if isinstance(self.op, CheckExponents) or str(self.op) == "integer_power":
            return ExportError(f"{place} raises integers to a tensor's power; make the base a float")
        return ExportError(f"{place} uses the op `{self.node.op}`, which has no ONNX form")

    @property
    def op(self) -> Any:
        return self.node.op

    def numbers(self, read: Callable[[Any], tuple[float, ...]]) -> list[Number]:
        return self.batch.numbers(self.node, read)

    def elementwise(self, *inputs: str) -> str:
        name, dtype = self.op.name, self.node.inputs[-1].dtype
        special = _ON_BOOLEANS if dtype == BOOL else _ON_FLOAT32 if dtype == FLOAT32 else {}
        if name == "where" and dtype == BOOL:
            choices = (self.writer.cast(choice, INT32) for choice in inputs[1:])
            return self.writer.cast(self.writer.op("Where", inputs[0], *choices), dtype)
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
        if sum(isinstance(size, BatchLinear) for size in shape) == 1:
            shape = [-1 if isinstance(size, BatchLinear) else size for size in shape]
        return self.writer.op("Reshape", x, self.writer.vector(shape))

    def slice(self, x: str) -> str:
        starts = self.numbers(lambda node: node.op.starts)
        ends = self.numbers(lambda node: tuple(np.add(node.op.starts, node.shape)))
        # A slice stops at the end of an axis, so the batch axis needs no size.
        whole = [size == full for size, full in zip(self.node.shape, self.node.inputs[0].shape, strict=True)]
        ends = [_PAST_ANY_END if is_whole else end for end, is_whole in zip(ends, whole, strict=True)]
        return self.writer.op("Slice", x, self.writer.vector(starts), self.writer.vector(ends))

    def windows(self, images: str) -> str:
        _, down, across, height, width, _ = self.node.shape
        sides = zip((1, 3), (down, across), (height, width), self.op.stride, self.op.dilation, strict=True)
        for axis, count, size, stride, dilation in sides:
            places = _window_places(count, size, stride, dilation)
            images = self.writer.op("Gather", images, self.writer.constant(places), axis=axis)
        return self.writer.op("Transpose", images, perm=(0, 1, 3, 2, 4, 5))

    def fold(self, windows: str) -> str:
        """A product along each axis with the table that says which pixel each window's element lies on."""
        _, down, across, height, width, _ = self.node.inputs[0].shape
        formulas = ("nhwijc,hiy->nywjc", "nywjc,wjx->nyxc")
        sides = zip((down, across), (height, width), self.op.stride, self.op.dilation, strict=True)
        for formula, length, side in zip(formulas, self.op.picture, sides, strict=True):
            table = _window_places(*side)[..., np.newaxis] == np.arange(length)
            windows = self.writer.op(
                "Einsum", windows, self.writer.constant(table, self.node.dtype), equation=formula
            )
        return windows

    def einsum(self, left: str, right: str) -> str:
        product = self.op
        by_matrix = len(product.right) == 2 and product.summed == product.left[-1:] == product.right[0]
        if by_matrix and product.result == product.left[:-1] + product.right[1]:
            return self.writer.op("MatMul", left, right)
        labels = "".join(dict.fromkeys(product.left + product.right))
        formula = product.formula.translate(str.maketrans(labels, string.ascii_lowercase[: len(labels)]))
        return self.writer.op("Einsum", left, right, equation=formula)

    def checked(self, ids: str) -> str:
        """ONNX has no assertion. So each id gathers from a table of one zero, where a bad one fails."""
        emit, zero = self.writer.op, self.writer.constant(0)
        limit = self.writer.scalar(self.numbers(lambda node: (node.op.limit,))[0])
        places = emit("Where", emit("Less", ids, limit), zero, ids)
        places = emit("Where", emit("Less", ids, zero), limit, places)  # Gather would count it from the end.
        return emit("Add", ids, emit("Gather", self.writer.constant([0]), places))

    def take(self, table: str, ids: str) -> str:
        emit, constant = self.writer.op, self.writer.constant
        if isinstance(self.node.inputs[1].op, CheckBounds):
            return emit("Gather", table, ids)
        # An id outside the table reads zeros, here from a row added at the end.
        rank = len(self.node.inputs[0].shape)
        count = self.writer.scalar(self.numbers(lambda node: node.inputs[0].shape)[0])
        padded = emit("Pad", table, constant([int(place == rank) for place in range(2 * rank)]))
        return emit("Gather", padded, self.within(ids, count))

    def scatter_add(self, rows: str, ids: str) -> str:
        """An id outside the table writes to a row that is added at the end, and then cut off."""
        emit, constant, vector = self.writer.op, self.writer.constant, self.writer.vector
        count = vector(self.numbers(lambda node: node.shape[:1]))
        shape = vector(self.numbers(lambda node: (node.shape[0] + 1, *node.shape[1:])))
        places = emit("Unsqueeze", self.within(ids, count), constant([1]))
        zeros = emit("Expand", constant(0, self.node.dtype), shape)
        return emit("Slice", emit("ScatterND", zeros, places, rows, reduction="add"), constant([0]), count)

    def within(self, ids: str, count: str) -> str:
        """The ids, with `count` in place of each that lies outside a table of so many rows."""
        emit = self.writer.op
        inside = emit("And", emit("GreaterOrEqual", ids, self.writer.constant(0)), emit("Less", ids, count))
        return emit("Where", inside, ids, count)


def _window_places(count: int, size: int, stride: int, dilation: int) -> Array:
    """Along one axis, the pixel of each [window, element]."""
    return np.arange(count)[:, np.newaxis] * stride + np.arange(size) * dilation


def _pad_widths(node: Any) -> tuple[int, ...]:
    """The zeros that a `Pad` node puts before each axis, and then those after each."""
    return (*node.op.starts, *(np.subtract(node.shape, node.op.starts) - node.inputs[0].shape).tolist())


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
    result = node.inputs[0]
    bias: tuple[Node, ...] = ()
    if result.op == ADD and result.inputs[1].shape == result.inputs[0].shape[-1:]:
        result, bias = result.inputs[0], result.inputs[1:]
    if found := _convolution(result) or _transposed_convolution(result):
        return replace(found, inputs=found.inputs + bias)
    return _pool(node.inputs[0])


def _convolution(node: Node) -> Operator | None:
    if (operands := _operands(node, _CONVOLUTION, _GROUPED)) is None:
        return None
    windows, weight, groups = operands
    if not isinstance(windows.op, Windows):
        return None
    images, pads = _unpadded(windows.inputs[0])
    if images.op != _CHANNELS_LAST:
        return None
    view = windows.op
    sides = {"kernel_shape": view.size, "strides": view.stride, "dilations": view.dilation, "pads": pads}
    return Operator("Conv", (images.inputs[0], weight), {**sides, "group": groups})


def _transposed_convolution(node: Node) -> Operator | None:
    cropped, (top, left, *added) = _unpadded(node)
    folded = cropped
    starts = np.zeros(4, INT64)
    while isinstance(folded.op, Slice):
        starts, folded = starts + folded.op.starts, folded.inputs[0]
    fold = folded.op
    if not isinstance(fold, Fold) or top or left or cropped.shape[::3] != folded.shape[::3]:
        return None
    operands = _operands(folded.inputs[0], _TRANSPOSED, _GROUPED_TRANSPOSED)
    if operands is None or operands[0].op != _CHANNELS_LAST:
        return None
    images, weight, groups = operands
    view = Windows((weight.shape[2], weight.shape[3]), fold.stride, fold.dilation)
    is_exact = np.array_equal(fold.picture, np.subtract(images.shape[1:3], 1) * fold.stride + view.span)
    cut = fold.picture - starts[1:3] - cropped.shape[1:3]
    # ONNX Runtime adds no more than a stride, and only where nothing is cut off.
    if not is_exact or any(
        more and (less or more >= step) for more, less, step in zip(added, cut, fold.stride, strict=True)
    ):
        return None
    attributes = {
        "kernel_shape": view.size,
        "strides": fold.stride,
        "dilations": fold.dilation,
        "group": groups,
    }
    attributes |= {"pads": [*starts[1:3].tolist(), *cut.tolist()], "output_padding": added}
    return Operator("ConvTranspose", (images.inputs[0], weight), attributes)


def _operands(node: Node, plain: Einsum, grouped: Einsum) -> tuple[Node, Node, int] | None:
    """If `node` is one of these products with a convolution's weight: its data, weight and groups."""
    if node.op == plain and node.inputs[1].op == _KERNEL_ORDER:
        return node.inputs[0], node.inputs[1].inputs[0], 1
    if not isinstance(node.op, Reshape) or node.inputs[0].op != grouped:
        return None
    data, kernel = node.inputs[0].inputs
    if kernel.op != _GROUPED_ORDER or not all(
        isinstance(each.op, Reshape) for each in (data, *kernel.inputs)
    ):
        return None
    return data.inputs[0], kernel.inputs[0].inputs[0], kernel.shape[2]


def _unpadded(images: Node) -> tuple[Node, tuple[int, ...]]:
    """Pictures before their padding, and how much was added at the top, left, bottom and right."""
    if isinstance(images.op, Pad) and images.shape[::3] == images.inputs[0].shape[::3]:
        _, top, left, _, _, bottom, right, _ = _pad_widths(images)
        return images.inputs[0], (top, left, bottom, right)
    return images, (0, 0, 0, 0)


def _pool(node: Node) -> Operator | None:
    divisor = None
    if node.op == DIVIDE and isinstance(constant := node.inputs[1].op, Constant):
        node, divisor = node.inputs[0], constant.value
    if not isinstance(node.op, Reshape) or not isinstance(node.inputs[0].op, Max if divisor is None else Sum):
        return None
    found = _pooled_windows(node.inputs[0])
    if found is None:
        return None
    images, windows = found
    count, down, across, _, _, channels = windows.spec(images.spec).shape
    whole = node.shape == (count, down, across, channels) and divisor in (None, math.prod(windows.size))
    attributes: dict[str, Any] = {"kernel_shape": windows.size, "strides": windows.stride}
    if divisor is not None:
        images, attributes["pads"] = _unpadded(images)
        attributes["count_include_pad"] = 1
    elif _is_padded_with_lowest(images):
        images, attributes["pads"] = _unpadded(images.inputs[1])
    if images.op != _CHANNELS_LAST or not whole or windows.dilation != (1, 1):
        return None
    return Operator("MaxPool" if divisor is None else "AveragePool", images.inputs, attributes)


def _is_padded_with_lowest(node: Node) -> bool:
    """Whether `node` is what `pad` makes with the value -inf: it picks by a padded block of ones."""
    if node.op != WHERE or node.inputs[2].op != Constant(-math.inf, node.dtype):
        return False
    inside, padded, _ = node.inputs
    ops = [each.op for each in ancestors([inside], lambda each: each.inputs)]
    if not isinstance(padded.op, Pad) or len(ops) != 4:
        return False
    return set(ops) == {Constant(1, UINT8), Broadcast(padded.inputs[0].shape), padded.op, Cast(BOOL)}


def _pooled_windows(reduction: Any) -> tuple[Node, Windows] | None:
    """The images under a reduction of windows. Windows that do not overlap are traced as a reshape."""
    view = reduction.inputs[0]
    if isinstance(view.op, Windows) and reduction.op.axes == (3, 4):
        return view.inputs[0], view.op
    if not isinstance(view.op, Reshape) or len(view.shape) != 6 or reduction.op.axes != (2, 4):
        return None
    count, down, height, across, width, channels = view.shape
    images = view.inputs[0]
    if images.shape != (count, down * height, across * width, channels):
        return None
    while isinstance(images.op, Slice) and not any(images.op.starts):
        images = images.inputs[0]
    return images, Windows((height, width), (height, width))
