"""Finding convolutions and pools among the primitives, since other runtimes have fast kernels for those.

`nn.pictures` moves the channels last, works on windows, and moves the channels back. What is not
recognized here is still exported, primitive by primitive.
"""

import math
from dataclasses import dataclass
from typing import Any

from lockgrad.core.dtypes import FLOAT32
from lockgrad.core.ops.elementwise import ADD, DIVIDE
from lockgrad.core.ops.op import Constant
from lockgrad.core.ops.reductions import Einsum, Max, Sum
from lockgrad.core.ops.views import Pad, Reshape, Slice, Transpose, Windows
from lockgrad.core.tracing import Node
from lockgrad.export.primitives import pad_widths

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
