"""The half of a tensor that holds its value and its history. `tensor.py` adds the arithmetic."""

import itertools
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Self, cast

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from lockgrad.core import dtypes
from lockgrad.core.context import changed, context
from lockgrad.core.devices import HOST_UPDATE, Device, Remote
from lockgrad.core.dtypes import Array, DType, Shape, Spec
from lockgrad.core.errors import ShapeError
from lockgrad.core.ops.foreign import ForeignCalls
from lockgrad.core.ops.op import Op
from lockgrad.core.ops.rows import PutRows, Take
from lockgrad.core.sparse import Gradient
from lockgrad.core.storage import Deferred, aligned_copy
from lockgrad.core.tracing import Node, once, untraceable

if TYPE_CHECKING:
    from lockgrad.core.tensor import Tensor

_creations = itertools.count()


@dataclass(slots=True)
class Origin:
    """How a tensor was made: all that its backward pass needs."""

    op: Op
    inputs: tuple["Tensor", ...]
    values: list[Array] | list[Node] | list[Remote]
    """The inputs as they were then; a parameter may have been assigned since."""
    creation: int
    guard: Node | None
    scope: str


class Variable:
    """An array, or while tracing a node, that remembers the op that made it."""

    __slots__ = (
        "__weakref__",
        "_grad",
        "_owned",
        "name",
        "on_host",
        "origin",
        "requires_grad",
        "spec",
        "value",
    )

    def __init__(
        self,
        data: "ArrayLike | Variable | Node | Deferred | Remote",
        dtype: DTypeLike | None = None,
        requires_grad: bool = False,
        name: str | None = None,
    ) -> None:
        if isinstance(data, Node | Deferred | Remote):
            self.value: Array | Node | Deferred | Remote = data
            self.spec: Spec = data.spec
        else:
            self.value = as_array(data, dtype)
            self.spec = Spec(self.value.shape, self.value.dtype)
        if requires_grad and self.dtype.kind != "f":
            raise ShapeError(f"only float tensors have gradients, and this one holds {self.dtype}")
        self.requires_grad = requires_grad
        self.name = name
        self.on_host = False
        """Whether it stays in the host's memory when its step runs on a GPU."""
        self.origin: Origin | None = None
        self._grad: Gradient | None = None
        self._owned = False

    @property
    def shape(self) -> Shape:
        return self.spec.shape

    @property
    def dtype(self) -> DType:
        return self.spec.dtype

    @property
    def ndim(self) -> int:
        return len(self.spec.shape)

    @property
    def size(self) -> int:
        return self.spec.size

    @property
    def traced(self) -> bool:
        """Whether it was made during a trace, and so has no numbers of its own."""
        return isinstance(self.value, Node)

    @property
    def grad(self) -> Gradient | None:
        """What `backward` has summed up. A gradient made inside a compiled step ends with it."""
        local = context.gradients
        return self._grad if local is None else once(lambda: local.get(cast("Tensor", self)))

    @grad.setter
    def grad(self, gradient: Gradient | None) -> None:
        if context.gradients is None:
            self._grad = gradient
        else:
            context.gradients[cast("Tensor", self)] = gradient

    @property
    def array(self) -> Array:
        """The tensor's own memory, not a copy: a later step may change it. It leaves any GPU for this."""
        if context.trace is not None:
            raise untraceable(
                "a tensor has no numbers while its step is being compiled, so `.item()`, `.numpy()`, "
                "`float()` and NumPy functions cannot read it; use tensor ops, or an `if` on the tensor"
            )
        if isinstance(self.value, Node):
            raise untraceable("this tensor was made inside a compiled step; return it from the step")
        if isinstance(self.value, Deferred):
            with changed(context, device=None):  # so that first weights have the same bits everywhere
                self.value, self._owned = self.value.materialize(), True
        elif isinstance(self.value, Remote):
            self.value, self._owned = self.value.fetch(), False
        return self.value

    def move_into(self, memory: Array | Remote) -> None:
        """From now on this memory, which holds its numbers already, is the tensor's own."""
        self.value, self._owned = memory, True

    def _on(self, device: Device) -> Remote:
        if self.on_host:
            return device.place(self.array)
        if not device.holds(self.value):
            self.move_into(device.place(self.array))
        return cast(Remote, self.value)

    def writable_array(self) -> Array:
        """Like `array`, but aligned, and never memory that the caller lent to the constructor."""
        array = self.array
        if not self._owned:
            array = self.value = aligned_copy(array)
            self._owned = True
        return array

    @property
    def node(self) -> Node:
        """The tensor's present value in the active trace."""
        assert context.trace is not None
        return self.value if isinstance(self.value, Node) else context.trace.read(cast("Tensor", self))

    def numpy(self) -> Array:
        """A copy of the numbers."""
        return np.array(self.array)

    def item(self) -> Any:
        return self.array.item()

    def tolist(self) -> Any:
        return self.array.tolist()

    def assign(self, value: "ArrayLike | Variable | Deferred") -> Self:
        """Replace the numbers, as an optimizer does. The shape and type stay; no gradient flows."""
        if self.origin is not None:
            raise ShapeError("cannot assign to a tensor that a gradient flows through; detach it first")
        shape = value.spec.shape if isinstance(value, Variable | Deferred) else np.shape(value)
        if shape != self.shape:
            raise ShapeError(f"cannot assign {list(shape)} to a tensor of {list(self.shape)}")
        if isinstance(value, Deferred):
            self.value = Deferred(self.spec, value.elements)
        elif context.trace is not None:
            once(lambda: self._assign_node(_new(value).astype(self.dtype).node))
        elif context.device and not self.on_host and isinstance(value, Variable):
            self.move_into(_new(value).astype(self.dtype)._on(context.device).copy())
        else:
            self.value, self._owned = aligned_copy(as_array(value, self.dtype)), True
        return self

    def assign_rows(self, ids: "Tensor", rows: "Tensor") -> None:
        """Replace the rows at distinct `ids`, in a time that does not depend on the table's size."""
        op = PutRows(in_place=True)
        if (trace := context.trace) is not None:
            once(lambda: self._assign_node(trace.record(op, self.node, ids.node, rows.node)))
        elif (device := context.device) and not self.on_host:
            table = self._on(device)
            table = table if self._owned else table.copy()
            self.move_into(device.compute(op, table, ids._on(device), rows._on(device)))
        else:
            op.compute(self.writable_array(), ids.array, rows.array)

    def _assign_node(self, node: Node) -> None:
        assert context.trace is not None
        node = context.trace.where_reached(node, self.node)
        if self.traced:
            self.value = node
        else:
            context.trace.updates[cast("Tensor", self)] = node

    def apply(self, op: Op, *others: "Tensor") -> "Tensor":
        """Run a primitive on this tensor and `others`: compute it, or record it while tracing."""
        inputs = (cast("Tensor", self), *others)
        return _run(op, inputs) if context.trace is None else once(lambda: _run(op, inputs))

    @staticmethod
    def generate(op: Op) -> "Tensor":
        """Run a primitive that has no inputs."""
        return _run(op, ())

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> Array:
        return np.array(self.array, dtype)

    def __float__(self) -> float:
        return float(self.item())

    def __int__(self) -> int:
        return int(self.item())

    def __index__(self) -> int:
        return range(self.item()).stop

    def __len__(self) -> int:
        if not self.shape:
            raise TypeError("a scalar tensor has no length")
        return self.shape[0]

    def __format__(self, style: str) -> str:
        return format(self.item(), style) if style else repr(self)

    def __repr__(self) -> str:
        if context.trace is not None or not isinstance(self.value, np.ndarray):
            return f"{type(self).__name__}({self.spec})"
        prefix = f"{type(self).__name__}("
        return f"{prefix}{np.array2string(self.value, separator=', ', prefix=prefix)}, {self.dtype})"


def as_array(data: Any, dtype: DTypeLike | None = None) -> Array:
    """An array of a supported type. Python floats take the default float type."""
    array = data.array if isinstance(data, Variable) else np.asarray(data)
    if dtype is None:
        untyped = not isinstance(data, np.ndarray | np.generic | Variable)
        dtype = context.default_float if untyped and array.dtype.kind == "f" else array.dtype
    return array.astype(dtypes.supported(dtype), copy=False)


def _new(data: Any) -> "Tensor":
    from lockgrad.core.tensor import Tensor

    return data if isinstance(data, Tensor) else Tensor(data)


def _is_for_host(op: Op, inputs: tuple["Tensor", ...]) -> bool:
    looks_up_host_table = isinstance(op, Take) and inputs[0].on_host
    return looks_up_host_table or isinstance(op, ForeignCalls) or context.scope.endswith(HOST_UPDATE)


def _run(op: Op, inputs: tuple["Tensor", ...]) -> "Tensor":
    trace = context.trace
    values: list[Array] | list[Node] | list[Remote]
    if trace is None and (device := context.device) and not _is_for_host(op, inputs):
        values = remotes = [each._on(device) for each in inputs]
        result = _new(device.compute(op, *remotes))
    elif trace is None:
        op.spec(*(each.spec for each in inputs))
        values = arrays = [each.array for each in inputs]
        with np.errstate(all="ignore"):
            result = _new(op.compute(*arrays))
    else:
        values = nodes = [each.node for each in inputs]
        result = _new(trace.record(op, *nodes))
    if context.records_gradients and result.dtype.kind == "f" and any(each.requires_grad for each in inputs):
        result.requires_grad = True
        guard = trace.guard if trace else None
        result.origin = Origin(op, inputs, values, next(_creations), guard, context.scope)
    return result
