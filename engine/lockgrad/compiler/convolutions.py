"""Finding convolutions among a graph's einsums, and choosing how to compute each."""

from lockgrad.compiler.depthwise import gathered
from lockgrad.compiler.ops import Copy
from lockgrad.compiler.simplify import Simplify
from lockgrad.compiler.winograd import convolve, winograd_pays
from lockgrad.ir.node import Node
from lockgrad.ir.ops.op import Op
from lockgrad.ir.ops.reductions import Einsum
from lockgrad.ir.ops.views import Fold, Pad, Reshape, Slice, Transpose, Windows

# The labels of `nn.conv`: picture n, place h w, kernel place i j, and group g with c inputs and o outputs.
_FORWARD = Einsum("nhwijc", "ijco", "nhwo")
_TRANSPOSED = Einsum("nhwo", "ijco", "nhwijc")
_GROUPED = Einsum("nhwijgc", "ijgco", "nhwgo")
_GROUPED_TRANSPOSED = Einsum("nhwgo", "ijgco", "nhwijgc")


class SimplifyConvolutions(Simplify):
    """Simplifies a graph, and also rewrites its convolutions and their input gradients.

    A weight's gradient is never Winograd's. Its nine elements would share their rounding errors, so one
    that is exactly zero would become noise, which Adam magnifies.
    """

    def __init__(self, winograd: bool) -> None:
        super().__init__()
        self.winograd = winograd
        self._folds: dict[Node, tuple[Fold, Node]] = {}
        """What each fold became, with its op and its input."""

    def emit(self, op: Op, *inputs: Node) -> Node:
        if isinstance(op, Fold) and inputs[0].spec.size:
            whole = Slice((0, 0, 0, 0), op.spec(inputs[0].spec).shape)
            result = self._folded(op, inputs[0], whole) or super().emit(op, *inputs)
            self._folds[result] = op, inputs[0]
            return result
        return self._rewritten(op, inputs) or super().emit(op, *inputs)

    def _rewritten(self, op: Op, inputs: tuple[Node, ...]) -> Node | None:
        if not all(each.spec.size for each in inputs):
            return None
        if op == _GROUPED and inputs[1].shape[3:] == (1, 1):
            # A depthwise convolution's loop runs along the channels, so the kernel is copied to lie that way.
            return self.add(op, inputs[0], self.add(Copy(), inputs[1]))
        if op == _FORWARD:
            return self._forward(*inputs)
        if isinstance(op, Slice) and inputs[0] in self._folds and _only_crops(op, inputs[0]):
            # The gradient of the padding is cut off again, so it need not be computed.
            return self._folded(*self._folds[inputs[0]], op)
        return None

    def _forward(self, windows: Node, kernel: Node) -> Node | None:
        picture = windows.shape[1:3]
        if not (self.winograd and windows.op == Windows((3, 3), (1, 1))):
            return None
        if not winograd_pays(kernel, windows.shape, picture):
            return None
        x, corner = windows.inputs[0], (0, 0)
        if isinstance(x.op, Pad) and x.shape[::3] == x.inputs[0].shape[::3]:
            corner, x = (-x.op.starts[1], -x.op.starts[2]), x.inputs[0]
        return convolve(self, x, kernel, corner, picture)

    def _folded(self, fold: Fold, windows: Node, box: Slice) -> Node | None:
        """A box of a fold's pictures, if there is a better way to it than to store the windows."""
        _, rows, columns, height, width, _ = windows.shape
        if (height, width, rows, columns) == (1, 1, *fold.picture):
            return super().emit(box, self.reshape(windows, fold.spec(windows.spec).shape))
        if isinstance(windows.op, Reshape):
            product = windows.inputs[0]
            if product.op == _GROUPED_TRANSPOSED and product.shape == (*windows.shape, 1):
                return gathered(self, fold, box, *product.inputs)
        if self.winograd and windows.op == _TRANSPOSED and fold.stride == fold.dilation == (1, 1):
            source, kernel = windows.inputs
            if winograd_pays(kernel, source.shape, box.shape[1:3]):
                corner = box.starts[1] - 2, box.starts[2] - 2
                kernel = self.emit(Transpose((0, 1, 3, 2)), kernel)
                return convolve(self, source, kernel, corner, box.shape[1:3], flips=True)
        return None


def _only_crops(box: Slice, pictures: Node) -> bool:
    """Whether a box has some pixels, and all of the pictures and channels."""
    return all(box.shape) and box.shape[::3] == pictures.shape[::3]
