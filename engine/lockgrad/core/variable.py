"""The half of a tensor that holds its value and its history. `tensor.py` adds the arithmetic."""

import itertools
import operator
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar, Self, cast

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from lockgrad.core.context import changed, context
from lockgrad.core.sparse import Gradient
from lockgrad.core.storage import Deferred, Device, DeviceValue, aligned_copy, is_read_only_file
from lockgrad.core.tracing import once, untraceable, user_line
from lockgrad.errors import GradientError, RangeError, ShapeError
from lockgrad.ir import dtypes
from lockgrad.ir.dtypes import Array, DType, Shape, Spec
from lockgrad.ir.node import Node
from lockgrad.ir.ops.foreign import ForeignCalls
from lockgrad.ir.ops.op import Op
from lockgrad.ir.ops.rows import Scatter, Take

if TYPE_CHECKING:
    from lockgrad.core.tensor import Tensor

_creations = itertools.count()
_SUPPORTED = frozenset(dtypes.SUPPORTED)

Value = Array | Node | Deferred | DeviceValue


@dataclass(slots=True)
class GradFn:
    """How a tensor was made: all that its backward pass needs."""

    op: Op
    inputs: tuple["Tensor", ...]
    values: list[Value]
    """The inputs as they were then; a parameter may have been assigned since."""
    creation: int
    guard: Node | None
    scope: str


class Variable:
    """An array, or while tracing a node, that remembers the op that made it."""

    __slots__ = (
        "__weakref__",
        "grad_buffer",
        "is_stored",
        "lasting_grad",
        "name",
        "no_gradient",
        "on_host",
        "origin",
        "owned",
        "requires_grad",
        "spec",
        "value",
    )

    is_state: ClassVar[bool] = False
    """Whether the class is for a model's lasting state, as parameters and buffers are."""
    is_number: ClassVar[bool] = False
    """Whether the class stands for a Python float, which takes the type of the tensors that it meets."""

    def __init__(
        self,
        data: "ArrayLike | Variable | Value",
        dtype: DTypeLike | None = None,
        requires_grad: bool = False,
        name: str | None = None,
        *,
        copy: bool = True,
    ) -> None:
        """The tensor keeps the numbers that `data` has now. `copy=False` promises that they never change."""
        no_gradient: str | None = None
        if isinstance(data, Variable):
            if not (requires_grad or self.is_state):
                data._refuse_to_drop_gradient("`Tensor(...)`")
                no_gradient = data.no_gradient
            data = (data if dtype is None else cast("Tensor", data).astype(dtype)).snapshot()
            copy = False
        if isinstance(data, Node | Deferred | DeviceValue):
            self.value: Value = data
            self.spec: Spec = data.spec
        else:
            array = self.value = as_array(data, dtype, copy=copy and not is_read_only_file(data))
            self.spec = Spec(array.shape, array.dtype)
        if requires_grad and self.dtype.kind != "f":
            raise ShapeError(f"only float tensors have gradients, and this one holds {self.dtype}")
        self.requires_grad = requires_grad
        self.name = name
        self.on_host = False
        """Whether it stays in the host's memory when its step runs on a GPU."""
        self.origin: GradFn | None = None
        self.is_stored = False
        """Whether it is a `grad` or an entry of a `state_dict`, which `+=` and its kin write to."""
        self.no_gradient: str | None = no_gradient
        """Why `backward` must refuse it: it depends on a parameter in a way that its history lacks."""
        self.grad_buffer: Tensor | None = None
        """Where compiled functions leave its gradient, so that a call allocates nothing."""
        self.lasting_grad: Gradient | None = None
        """Its `grad` outside any step. While that is the `grad_buffer`, reading `grad` takes a snapshot."""
        self.owned = False
        """Whether no other tensor sees its memory, so that it may be written in place."""
        if context.python_state is not None and not self.traced:
            context.python_state.new_tensors.add(cast("Tensor", self))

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
        """What `backward` has summed up."""
        if context.gradients is not None:
            return once(self._gradient_in_step)
        if self.lasting_grad is not None and self.lasting_grad is self.grad_buffer:
            self.lasting_grad = as_gradient(_new(self.lasting_grad.snapshot()))
        return self.lasting_grad

    @grad.setter
    def grad(self, gradient: Gradient | None) -> None:
        if context.gradients is None:
            self.lasting_grad = gradient
        else:
            context.gradients[cast("Tensor", self)] = gradient

    def _gradient_in_step(self) -> Gradient | None:
        tensor, local = cast("Tensor", self), context.gradients or {}
        if tensor in local or context.trace is None:
            return local.get(tensor)
        return context.trace.first_gradient(tensor)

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
                self.value, self.owned = self.value.materialize(), True
        elif isinstance(self.value, DeviceValue):
            self.value, self.owned = self.value.fetch(), False
        return self.value

    def snapshot(self) -> Value:
        """The present value, for another tensor to hold. Whichever is written to first then makes a copy."""
        if context.trace is not None:
            return self.node
        value = self.value
        if isinstance(value, DeviceValue) and not (context.device and context.device.holds(value)):
            return value.copy()  # A compiled step on that device writes to it regardless.
        if isinstance(value, np.ndarray) and self.on_host and context.device is None:
            return value.copy()  # The same goes for the host memory that such a step reaches.
        self.owned = False
        return self.array if self.traced else value

    def move_into(self, memory: Array | DeviceValue) -> None:
        """From now on this memory, which holds its numbers already, is the tensor's own."""
        self.value, self.owned = memory, True

    def _on(self, device: Device) -> DeviceValue:
        if self.on_host:
            return device.place(self.array)
        if not device.holds(self.value):
            self.move_into(device.place(self.array))
        return cast(DeviceValue, self.value)

    def writable_array(self) -> Array:
        """Like `array`, but aligned, and shared with no other tensor."""
        array = self.array
        if not self.owned:
            array = self.value = aligned_copy(array)
            self.owned = True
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
            source = value if isinstance(value, Variable) else _new(as_array(value, self.dtype, copy=True))
            self._assign_traced(lambda: cast("Tensor", source).astype(self.dtype).node)
        elif context.device and not self.on_host and isinstance(value, Variable):
            self.move_into(_new(value).astype(self.dtype)._on(context.device).copy())
        else:
            self.value, self.owned = aligned_copy(as_array(value, self.dtype)), True
        return self

    def assign_rows(self, ids: "Tensor", rows: "Tensor") -> None:
        """Replace the rows at distinct `ids`, in a time that does not depend on the table's size."""
        op = Scatter(in_place=True)
        if (trace := context.trace) is not None:
            self._assign_traced(lambda: trace.record(op, self.node, ids.node, rows.node))
        elif (device := context.device) and not self.on_host:
            table = self._on(device)
            table = table if self.owned else table.copy()
            self.move_into(device.compute(op, table, ids._on(device), rows._on(device)))
        else:
            op.compute(self.writable_array(), ids.array, rows.array)

    def _assign_traced(self, new_value: Callable[[], Node]) -> None:
        trace = context.trace
        assert trace is not None

        def store(node: Node) -> tuple["Variable", Node]:
            if self.traced:
                self.value = node
            else:
                trace.read(cast("Tensor", self))
                trace.updates[cast("Tensor", self)] = node
            return self, node

        assigned, node = once(lambda: store(trace.where_reached(new_value(), self.node)))
        if assigned is not self:  # The function was run again for another path, and made the tensor anew.
            store(node)

    def _update(self, symbol: str, combine: Callable[[Any, Any], Any], other: Any) -> Any:
        """`+=` and its kin write to what holds state, such as a parameter. Otherwise they rebind the name."""
        if not (self.is_state or self.is_stored or (self.requires_grad and self.origin is None)):
            return NotImplemented
        result = combine(self, other)
        if result.requires_grad:
            raise GradientError(
                f"{user_line()}: no gradient can flow through `{symbol}`, which writes to this tensor; if "
                "none should, do this under `lockgrad.no_grad()`, and else give the result a name of its own"
            )
        if result.dtype.kind == "f" != self.dtype.kind:
            raise ShapeError(f"`{symbol}` gives {result.dtype}, which a tensor of {self.dtype} cannot hold")
        return self.assign(result)

    # fmt: off
    def __iadd__(self, other: Any) -> Any: return self._update("+=", operator.add, other)
    def __isub__(self, other: Any) -> Any: return self._update("-=", operator.sub, other)
    def __imul__(self, other: Any) -> Any: return self._update("*=", operator.mul, other)
    def __itruediv__(self, other: Any) -> Any: return self._update("/=", operator.truediv, other)
    def __ifloordiv__(self, other: Any) -> Any: return self._update("//=", operator.floordiv, other)
    def __imod__(self, other: Any) -> Any: return self._update("%=", operator.mod, other)
    def __ipow__(self, other: Any) -> Any: return self._update("**=", operator.pow, other)
    def __imatmul__(self, other: Any) -> Any: return self._update("@=", operator.matmul, other)
    def __iand__(self, other: Any) -> Any: return self._update("&=", operator.and_, other)
    def __ior__(self, other: Any) -> Any: return self._update("|=", operator.or_, other)
    # fmt: on

    def apply(self, op: Op, *others: "Tensor") -> "Tensor":
        """Run a primitive on this tensor and `others`: compute it, or record it while tracing."""
        inputs = (cast("Tensor", self), *others)
        return _run(op, inputs) if context.trace is None else once(lambda: _run(op, inputs))

    @staticmethod
    def generate(op: Op) -> "Tensor":
        """Run a primitive that has no inputs."""
        return _run(op, ())

    def __getstate__(self) -> object:
        """For `copy` and `pickle`: the present numbers, in memory that neither tensor will write to."""
        attributes, slots = cast(tuple[Any, dict[str, Any]], super().__getstate__())
        if context.trace is None:
            slots["lasting_grad"], _ = self.grad, self.array
        return attributes, slots | {"value": self.snapshot(), "owned": False, "grad_buffer": None}

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> Array:
        self._refuse_to_drop_gradient("NumPy, or a list given to `Tensor(...)`,")
        return np.array(self.array, dtype)

    def _refuse_to_drop_gradient(self, reader: str) -> None:
        if self.requires_grad and context.records_gradients:
            raise GradientError(
                f"{user_line()}: {reader} would cut this tensor off from its gradient; use tensor ops, such "
                "as `lockgrad.stack`, or take the numbers alone with `.numpy()`, `.item()` or `.detach()`"
            )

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


def as_array(data: Any, dtype: DTypeLike | None = None, *, copy: bool = False) -> Array:
    """An array of a supported type. Python floats take the default float type."""
    if dtype is None and type(data) is np.ndarray and data.dtype in _SUPPORTED:  # as after every eager op
        return data.copy("K") if copy else data
    array = data.array if isinstance(data, Variable) else np.asarray(data)
    if dtype is None:
        untyped = not isinstance(data, np.ndarray | np.generic | Variable)
        dtype = context.default_float if untyped and array.dtype.kind == "f" else array.dtype
    wanted = dtypes.supported(dtype)
    if array.dtype == np.uint64 and wanted.kind == "i" and array.max(initial=0) > np.iinfo(np.int64).max:
        raise RangeError(f"{array.max()} is too large for a tensor, whose widest integers are int64")
    return array.astype(wanted, copy=copy)


def as_gradient(tensor: "Tensor") -> "Tensor":
    """Mark a new tensor as a `grad`, whose own dependence on the parameters is not recorded."""
    tensor.is_stored = True
    tensor.no_gradient = (
        "it is computed from a `.grad`, and gradients of gradients are not supported; "
        "if that gradient is meant as a constant, use `.grad.detach()`"
    )
    return tensor


def _new(data: Any) -> "Tensor":
    from lockgrad.core.tensor import Tensor

    return data if isinstance(data, Tensor) else Tensor(data, copy=False)


def _is_for_host(op: Op, inputs: tuple["Tensor", ...]) -> bool:
    looks_up_host_table = isinstance(op, Take) and inputs[0].on_host
    return looks_up_host_table or isinstance(op, ForeignCalls) or context.placement == "host"


def _run(op: Op, inputs: tuple["Tensor", ...]) -> "Tensor":
    trace = context.trace
    values: list[Any]
    if trace is not None:
        values = [each.node for each in inputs]
        result = _new(trace.record(op, *values))
    else:
        if (device := context.device) and not _is_for_host(op, inputs):
            values = [each._on(device) for each in inputs]
            result = _new(device.compute(op, *values))
        else:
            op.spec(*(each.spec for each in inputs))
            values = [each.array for each in inputs]
            with np.errstate(all="ignore"):
                result = _new(op.compute(*values))
        # The result may be a view of an input, and its history keeps them all. Neither holds for the
        # table of a lookup, which a sparse update must be able to write to without a copy.
        for each in inputs[1:] if isinstance(op, Take) else inputs:
            each.owned = False
    if context.records_gradients and result.dtype.kind == "f":
        record_origin(result, op, inputs, values)
    return result


def record_origin(result: "Tensor", op: Op, inputs: tuple["Tensor", ...], values: list[Value]) -> None:
    """Let gradients flow from `result` to those of its inputs that require one."""
    for each in inputs:
        result.requires_grad |= each.requires_grad
        result.no_gradient = result.no_gradient or each.no_gradient
    if result.requires_grad:
        guard = context.trace.guard if context.trace else None
        result.origin = GradFn(op, inputs, values, next(_creations), guard, context.scope)
